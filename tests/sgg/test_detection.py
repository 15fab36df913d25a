import json
import shutil
from dataclasses import replace

import pytest
import torch
from PIL import Image
from torch_geometric.data import Batch
from transformers import (
    AutoModelForObjectDetection,
    DetrImageProcessor,
    YolosConfig,
    YolosForObjectDetection,
    YolosImageProcessor,
)

import sgg
from graphs import InputError, from_records
from perturb import Corruption
from sgg.data.pairs import sample_pairs
from sgg.data.proposals import match_proposals
from sgg.evaluation.recall import Recall
from sgg.features.detector import Detector
from sgg.layers.naming import distinct_labels, surviving_boxes
from sgg.runs.folder import RunFolder

CPU = torch.device("cpu")
CUP, TABLE, DOG = [0, 0, 10, 10], [0, 10, 40, 30], [50, 50, 60, 60]


def graph_of(objects, relations=()):
    objects = [{"label": label, "box": box, "score": 0.5} for label, box in objects]
    relations = [{"subject": subject, "predicate": "on", "object": target} for subject, target in relations]
    return from_records([{"id": "1", "width": 100, "height": 100, "objects": objects, "relations": relations}])


def proposals_of(folder, image):
    detector = Detector(str(folder), side=64)
    return detector([detector.prepare(image)], CPU)[0]["proposals"]


TRUTH = graph_of([("cup", CUP), ("table", TABLE), ("dog", DOG)], [(0, 1), (2, 1)])
PROPOSALS = graph_of([(None, box) for box in ([80, 0, 99, 9], [0, 0, 10, 6], TABLE, CUP)])


def test_proposals_take_the_classes_that_they_cover_and_missed_boxes_join_them():
    graphs, related = match_proposals(TRUTH, PROPOSALS, torch.Generator().manual_seed(0))

    assert graphs[0].labels() == [None, "cup", "table", "cup", "dog"]
    assert graphs.score.isnan().tolist() == [False] * 4 + [True]
    assert sorted(related.T.tolist()) == [[1, 2], [3, 2], [4, 2]]
    assert graphs[0].triplets() == TRUTH[0].triplets()
    sampled = sample_pairs(graphs, budget=99, background_ratio=99, generator=torch.Generator(), also_related=related)
    assert (sampled.edge_type < 0).sum() == 4 * 3 - 3  # never the detection of nothing, nor the cup that was not drawn


def test_a_relation_s_pair_is_drawn_by_the_product_of_its_overlaps():
    generator = torch.Generator().manual_seed(0)

    subjects = [int(match_proposals(TRUTH, PROPOSALS, generator)[0].edge_index[0, 0]) for _ in range(300)]

    assert subjects.count(1) / 300 == pytest.approx(0.6 / 1.6, abs=0.07)


def test_coverage_worked_by_hand():
    recall = Recall(TRUTH)
    assert recall.coverage() == {}

    recall.update(replace(PROPOSALS, y=torch.zeros(4, dtype=torch.long), vocabulary=TRUTH.vocabulary), detected=True)

    assert recall.coverage() == {"coverage": {"boxes": pytest.approx(200 / 3), "pairs": 50}}


def test_per_class_nms_worked_by_hand():
    boxes, batch = (
        torch.tensor([CUP, [0, 0, 10, 6], [0, 0, 10, 8], DOG, TABLE, CUP]).float(),
        torch.tensor([0] * 5 + [1]),
    )
    scores = torch.tensor([[0.9, 0], [0.8, 0], [0.7, 0.2], [0.3, 0], [0.005, 0], [0.1, 0]])

    # The second loses its one class, the third survives by another, the fifth is too weak, the last stands alone.
    assert surviving_boxes(scores, boxes, batch, most=9).tolist() == [True, False, True, True, False, True]
    assert surviving_boxes(scores, boxes, batch, most=2).tolist() == [True, False, False, True, False, True]


def test_the_second_pass_gives_overlapping_boxes_different_labels():
    boxes = torch.tensor([[0, 0, 10, 8], CUP, DOG, CUP, CUP]) / 100
    graph = Batch(unit_boxes=boxes, batch=torch.tensor([0, 0, 0, 0, 1]), ptr=torch.tensor([0, 4, 5]), most_nodes=4)
    scores = torch.tensor([[0.7, 0.2, 0], [0.9, 0.1, 0], [0.6, 0.4, 0], [0.5, 0.1, 0], [0.2, 0.1, 0]])

    assert distinct_labels(scores, graph).tolist() == [1, 0, 0, 2, 0]


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (200, 100)])
def test_the_detector_gives_distinct_boxes_within_any_image(size, tiny_detector):
    found = proposals_of(tiny_detector, Image.new("RGB", size, "teal"))

    assert 1 <= len(found) <= 12
    assert found.min() >= 0
    assert found.max() <= 1
    assert found[:, 4].tolist() == sorted(found[:, 4].tolist(), reverse=True)


def test_detections_are_cached_and_the_detector_sees_the_corrupted_image(full_run, toy, tmp_path, monkeypatch):
    monkeypatch.setenv("SGG_CACHE", str(tmp_path))
    seen, detect, few = [], Detector.prepare, toy.in_split("test").select([0])
    monkeypatch.setattr(Detector, "prepare", lambda self, image: seen.append(image) or detect(self, image))

    for corruption in (None, Corruption("fog"), None, Corruption("fog")):
        scores = sgg.load(full_run).evaluate(few, task="sgdet", corruption=corruption)

    assert len(seen) == 2
    assert seen[1].tobytes() == Corruption("fog")(seen[0], few.image_id[0]).tobytes()
    assert set(scores["coverage"]) == {"boxes", "pairs"}


def test_fine_tuning_on_detections_is_short_keeps_the_first_settings_and_learns_objectness(
    cli, full_run, toy_folder, tmp_path
):
    outcome = cli("train", toy_folder, "--task", "sgdet", "--from", full_run, "--out", tmp_path / "run")

    assert outcome.status == 0, outcome.err
    before, after = sgg.load(full_run), sgg.load(tmp_path / "run")
    assert (after.settings.augment, after.settings.learning_rate) == ("none", before.settings.learning_rate / 10)
    assert after.description.handed_down == before.settings
    assert list(after.folder.history()[-1]["validation"]) == ["sgdet"]
    assert after.predictor.network.objectness.weight.any()
    assert not before.predictor.network.objectness.weight.any()
    assert "--from" in cli("train", toy_folder, "--task", "sgdet", "--out", tmp_path / "other").err


def test_train_detector_learns_the_dataset_s_classes_and_serves_runs(
    cli, toy, toy_folder, tiny_detector, full_run, config_file, tmp_path
):
    out, options = tmp_path / "detector", ["--detector", tiny_detector, "--epochs", 3, "--learning-rate", 0.002]
    outcome = cli("train-detector", toy_folder, "--out", out, *options)

    assert outcome.status == 0, outcome.err
    history = [json.loads(line) for line in (out / "metrics.jsonl").read_bytes().splitlines()]
    assert history[-1]["loss"] < history[1]["loss"]
    before, after = (AutoModelForObjectDetection.from_pretrained(path) for path in (tiny_detector, out))
    assert tuple(after.config.id2label.values()) == toy.in_split("train", "val").used_vocabulary().objects
    torch.testing.assert_close(after.model.backbone.state_dict(), before.model.backbone.state_dict())
    assert "not an empty folder" in cli("train-detector", toy_folder, "--out", out, *options).err

    own, tuned = (sgg.load(full_run, detector=name).predict(toy.image_path[0]).boxes for name in (None, out))
    assert own.tolist() != tuned.tolist()
    one_stage = ["--model", "egtr", "--backbone", tiny_detector, "--detector", out, "--epochs", 1]
    assert cli("train", toy_folder, "--out", tmp_path / "egtr", "--config", config_file, *one_stage).status == 0
    shutil.rmtree(out)
    assert cli("evaluate", tmp_path / "egtr", toy_folder, "--json").json["task"] == "sgdet"
    assert RunFolder(tmp_path / "egtr").description().settings.backbone == "local:detector"


def test_another_kind_of_detector_trains_and_detects(toy, full_run, tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    YolosForObjectDetection(YolosConfig(**sizes, image_size=[64, 64], num_detection_tokens=6)).save_pretrained(
        tmp_path / "a"
    )
    YolosImageProcessor().save_pretrained(tmp_path / "a")
    few = replace(toy.select(range(4)), split=["train"] * 3 + ["val"])

    sgg.train_detector(few, tmp_path / "b", detector=str(tmp_path / "a"), epochs=1, side=64)

    before, after = (AutoModelForObjectDetection.from_pretrained(tmp_path / name).vit for name in "ab")
    changed = [
        name for name, weight in after.state_dict().items() if not torch.equal(weight, before.state_dict()[name])
    ]
    assert changed == ["embeddings.detection_tokens"]
    assert 1 <= len(proposals_of(tmp_path / "b", Image.new("RGB", (90, 70)))) <= 6


def test_a_model_that_is_no_detector_is_refused_by_name(full_run, tiny_backbone, toy):
    with pytest.raises(InputError, match="cannot load the model"):
        sgg.load(full_run, detector=tiny_backbone).predict(toy.image_path[0])


def test_a_processor_that_pads_gives_boxes_in_the_image_s_frame(tiny_detector, toy, tmp_path):
    padding, image = shutil.copytree(tiny_detector, tmp_path / "padding"), Image.open(toy.image_path[0])
    DetrImageProcessor.from_pretrained(padding, pad_size={"height": 256, "width": 256}).save_pretrained(padding)

    torch.testing.assert_close(proposals_of(padding, image), proposals_of(tiny_detector, image), atol=0, rtol=0)
