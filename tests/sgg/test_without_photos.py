"""Graphs without photos, and several datasets at once."""

import random
from dataclasses import replace
from functools import partial

import pytest
import torch

import sgg
from generator import FeatureBank, Gan
from generator.layout import paste
from graphs import GraphSet, InputError, from_records, write_graphs
from graphs.core.padding import Padding
from sgg.features.backbone import Backbone
from sgg.features.owl.detector import OpenDetector
from sgg.models import MODELS
from sgg.networks.closed_stage import ClosedTwoStage
from sgg.networks.open_stage import OpenTwoStage
from sgg.prediction.stream import stream
from sgg.training.batches.mixture import Mixture, without_held_out
from sgg.training.batches.schedule import Schedule
from sgg.training.step import JointStep


def bare(graphs):
    return replace(graphs, image_path=[""] * len(graphs))


def stacked(predicate, count, *, seed, upright):
    """A dog above a table and one beside it, of which the dataset annotates one, with no photo and no size."""
    rng, lines = random.Random(seed), []
    for number in range(count):
        x, y = rng.randrange(100), rng.randrange(100)
        boxes = [x + 10, y, x + 40, y + 50], [x + 120, y + 50, x + 150, y + 100], [x, y + 50, x + 100, y + 100]
        objects = [{"label": label, "box": box} for label, box in zip(("dog", "dog", "table"), boxes, strict=True)]
        relations = [{"subject": 0 if upright else 1, "predicate": predicate, "object": 2}]
        lines.append(
            {"id": number, "split": "train" if number >= 8 else "val", "objects": objects, "relations": relations}
        )
    return from_records(lines)


@pytest.fixture(scope="module")
def mixed(toy):
    """A third of the training graphs keep their photo."""
    return replace(
        toy,
        image_path=[
            path * (split != "train" or row % 3 == 0)
            for row, (path, split) in enumerate(zip(toy.image_path, toy.split, strict=True))
        ],
    )


@pytest.mark.parametrize("model", [name for name in MODELS if name != "egtr"])
def test_every_two_stage_model_takes_graphs_without_photos_in_the_same_batches(model, mixed, toy, for_model, tmp_path):
    sgg.train(
        mixed, tmp_path / "run", for_model(model, epochs=1, augment="graphn", norm="nrm", lee=True, spatial_masks=True)
    )
    predictor, graphs = sgg.load(tmp_path / "run").predictor, mixed.in_split("train")[:5]

    together, alone = (
        torch.cat([part.predicates for part in stream(predictor, graphs, task="predcls", batch_size=size)])
        for size in (5, 1)
    )

    assert 0 < graphs.image_path.count("") < 5
    torch.testing.assert_close(together, alone)
    assert sgg.load(tmp_path / "run").knowledge.train_counts.counts.sum() == len(toy.in_split("train").edge_type)


@pytest.mark.parametrize("change", [{"model": "egtr"}, {"model": "imp", "pair_labels": False}])
def test_a_model_that_reads_only_pixels_says_so_before_it_starts(change, mixed, tiny, tmp_path):
    with pytest.raises(InputError, match=r"names no image, .* learns from pixels alone"):
        sgg.train(mixed, tmp_path / "run", tiny.updated(change))


@pytest.mark.parametrize(("reads_labels", "paint"), [(False, True), (True, True), (True, False)])
def test_each_map_of_a_step_belongs_to_its_graph(reads_labels, paint, mixed, tiny, tmp_path, monkeypatch):
    gan = {"learned": False, "unblend": False, "paint": paint}
    settings = tiny.updated({"model": "imp", "pair_labels": reads_labels, "augment": "gan", "gan": gan})
    seen = []
    monkeypatch.setattr(FeatureBank, "forward", lambda _, labels: torch.ones(len(labels), 16, 2, 2))
    monkeypatch.setattr(Gan, "standardised", lambda _, maps: maps)
    monkeypatch.setattr(Gan, "restored", lambda _, maps: maps)
    monkeypatch.setattr(ClosedTwoStage, "losses", lambda _, __, *given: seen.extend(given) or 1 / 0)

    with pytest.raises(ZeroDivisionError):
        sgg.train(mixed, tmp_path / "run", settings.updated({"batch_size": 100}))

    (inputs, targets), training = seen, mixed.in_split("train")
    graphs, photos = len(training), len(training) - training.image_path.count("")
    assert targets.is_real.tolist() == [True] * (graphs if reads_labels else photos) + [False] * (
        graphs if paint else photos
    )
    covered = paste(torch.ones(inputs.num_nodes, 1, 2, 2), inputs.map_boxes, Padding(inputs), side=8)
    torch.testing.assert_close(inputs.feature_map[photos:, :1], covered[~targets.is_real])


def test_painted_graphs_teach_a_model_of_pixels_what_no_photo_shows(toy, tiny, tmp_path):
    more, pixels_only = stacked("guarding", 120, seed=0, upright=True), {"model": "imp", "pair_labels": False}
    settings = tiny.updated(pixels_only | {"augment": "gan", "epochs": 3, "learning_rate": 0.01})

    sgg.train(GraphSet.concatenate([toy[:8], more]), tmp_path / "run", settings, validate=False)

    (found,) = sgg.load(tmp_path / "run").predict_graphs(replace(more[:1], image_path=toy.image_path[:1]), top=1)
    assert found[0].triplets() == [("dog", "guarding", "table")]


def test_painted_graphs_do_not_teach_an_open_detector_s_names(mixed, on_owl, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(OpenTwoStage, "losses", lambda _, __, *given: seen.extend(given) or 1 / 0)

    with pytest.raises(ZeroDivisionError):
        sgg.train(mixed, tmp_path / "run", on_owl.updated({"augment": "gan", "true_label_share": 0}))

    inputs, targets = seen
    painted = targets.batch >= targets.is_real.sum() + inputs.has_photo[targets.is_real].sum()
    assert painted.any()
    assert torch.equal(targets.node_weight == 0, painted)
    assert torch.equal(inputs.y[painted], targets.y[painted])
    assert len(inputs.cell_boxes) == len(inputs.feature_map)


def test_with_no_photo_at_all_no_encoder_is_loaded_and_what_needs_one_says_why(tiny, toy, tmp_path, monkeypatch):
    monkeypatch.setattr(Backbone, "_loaded", None)
    sgg.train(bare(toy), tmp_path / "run", tiny.updated({"model": "open"}))
    run = sgg.load(tmp_path / "run")

    assert list(run.folder.history()[0]["validation"]) == ["predcls"]
    assert run.evaluate(toy) == run.evaluate(bare(toy))
    with pytest.raises(InputError, match="learned from no photo"):
        run.predict(toy.image_path[0])
    with pytest.raises(InputError, match="no training photo"):
        sgg.train(bare(toy), tmp_path / "gan", tiny.updated({"augment": "gan"}))


def test_an_open_detector_sees_for_a_run_that_had_no_photo(on_owl, toy, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(OpenDetector, "_loaded", None)
        sgg.train(bare(toy), tmp_path / "run", on_owl)
        assert sgg.load(tmp_path / "run").evaluate(toy, task="predcls")["all"]["R@100"] > 0

    assert sgg.load(tmp_path / "run").predict(toy.image_path[0]).num_nodes == 12
    with pytest.raises(InputError, match="names no image, so only predcls"):
        sgg.load(tmp_path / "run").evaluate(bare(toy), task="sgcls")
    sgg.train(toy, tmp_path / "child", start_from=tmp_path / "run")
    assert sgg.load(tmp_path / "child").description.map_shape == (18, 4, 4)


def test_missing_images_are_an_error_unless_the_user_asks(cli, toy, config_file, tmp_path):
    write_graphs(replace(toy, image_path=[f"{path}.gone" for path in toy.image_path]), tmp_path / "graphs.jsonl")
    command = "train", tmp_path / "graphs.jsonl", "--out", tmp_path / "run", "--config", config_file

    refusal = cli(*command).err
    assert "no such image" in refusal
    assert refusal.count("--without-missing-images") == 1
    assert cli(*command, "--without-missing-images").status == 0


def test_without_a_size_the_frame_is_the_boxes_far_corner():
    graphs = from_records([{"id": 1, "objects": [{"box": [100, 0, 400, 50]}, {"box": [0, 100, 200, 200]}]}, {"id": 2}])

    assert graphs.unit_boxes.tolist() == [[0.25, 0, 1, 0.25], [0, 0.5, 0.5, 1]]


def test_one_dataset_does_not_teach_that_another_s_predicates_are_false(tiny, tmp_path):
    first, second = stacked("on", 60, seed=0, upright=True), stacked("next to", 240, seed=1, upright=False)
    sgg.train(
        [first, second],
        tmp_path / "run",
        tiny.updated({"model": "open", "epochs": 6, "learning_rate": 0.005, "augment": "none"}),
    )
    run = sgg.load(tmp_path / "run")

    (found,) = run.predict_graphs(first[:1], top=2)

    assert sorted(zip(found.edge_index[0].tolist(), found[0].triplets(), strict=True)) == [
        (0, ("dog", "on", "table")),
        (1, ("dog", "next to", "table")),
    ]
    assert found.edge_score.min() > 0.7  # as background, the first dataset's share of such pairs would be a fifth
    assert run.knowledge.train_counts.counts.sum() == 52 + 232


def test_what_the_first_dataset_holds_out_is_not_trained_on_through_another(toy):
    other = replace(bare(toy), split=["train"] * len(toy), image_id=[f"other {name}" for name in toy.image_id])

    mixture = Mixture.of(toy, without_held_out(toy, [other]))

    assert len(mixture.graphs) == len(toy) + toy.split.count("train")


def test_few_photos_are_repeated_and_dealt_out_over_the_steps(toy, tiny):
    mixture = Mixture.of(toy[[toy.split.index("train")] * 2], [stacked("on", 98, seed=0, upright=True)])

    batches = Schedule(mixture.graphs, tiny.updated({"batch_size": 10}), mixture.visits(mixture.graphs)).batches(0)

    assert [(len(batch), int((batch < 2).sum())) for batch in batches] == [(10, 1)] * 10


def test_mixed_batches_resume_to_the_weights_of_an_unbroken_run(mixed, on_owl, tmp_path, monkeypatch):
    datasets, plain, calls = [mixed, stacked("on", 20, seed=0, upright=True)], JointStep.__call__, iter(range(99))
    sgg.train(datasets, tmp_path / "whole", on_owl)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            JointStep, "__call__", lambda *given, **options: 1 / 0 if next(calls) == 7 else plain(*given, **options)
        )
        sgg.train(datasets, tmp_path / "killed", on_owl)

    sgg.train(datasets, tmp_path / "killed", resume=True)

    assert sgg.load(tmp_path / "killed").digest == sgg.load(tmp_path / "whole").digest


def test_epochs_and_width_follow_the_data_unless_they_are_set():
    sizes = partial(MODELS["open"].sizes, is_child=False)
    settings = sgg.Settings(epochs=3).fitted(sizes(50_000, 400_000))

    assert (settings.epochs, settings.batch_size, settings.predicate_width) == (3, 32, 384)
    assert [sizes(graphs, 6 * graphs)["epochs"] for graphs in (50, 5000, 500_000)] == [14, 14, 4]
    assert sgg.PRESETS["paper"].fitted(sizes(50, 300)) == sgg.PRESETS["paper"]


def test_a_child_learns_slowly_from_few_relations_unless_the_rate_is_set(open_run, toy, tmp_path):
    rates = [MODELS["open"].sizes(9, relations, is_child=True)["learning_rate"] for relations in (300, 6250, 90_000)]
    settings = sgg.load(open_run).description.handed_down.updated({"epochs": 1})

    for name, changes in (("fitted", {}), ("set", {"learning_rate": 0.003})):
        sgg.train(toy, tmp_path / name, settings.updated(changes), start_from=open_run)

    assert rates == [0.0004, 0.001, 0.002]
    assert [sgg.load(tmp_path / name).settings.learning_rate for name in ("fitted", "set")] == [0.0004, 0.003]
