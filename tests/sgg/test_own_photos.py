"""`predict` on images, and starting from another run."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import sgg
from graphs import InputError, Vocabulary, from_records, read_graphs, write_graphs
from graphs.core.records import to_records
from sgg.features import photos
from sgg.layers import naming
from sgg.layers.regions import RegionEncoder
from sgg.models.hiker.hierarchy import Hierarchy
from sgg.models.vctree.model import ClassPairPrior
from sgg.prediction.stream import stream
from sgg.training.loop import Loop


def test_a_folder_s_bad_images_are_named_and_the_others_kept(cli, full_run, toy, tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    Image.open(toy.image_path[0]).save(folder / "good.JPG")
    Image.open(toy.image_path[1]).save(folder / "good.png")
    Image.open(toy.image_path[1]).save(folder / "animated.jpg", "GIF")
    (folder / "half.jpg").write_bytes((folder / "good.JPG").read_bytes()[:1500])
    for name in ("empty.jpg", "._good.JPG", "notes.txt", *["caf\udce9.png"] * (sys.platform == "linux")):
        (folder / name).touch()

    outcome = cli("predict", full_run, folder, "--out", tmp_path / "out.jsonl", "--draw", tmp_path / "drawn")

    assert outcome.status == 2
    assert [name in outcome.err for name in ("half.jpg: unreadable", "empty.jpg: not an", "._good")] == [
        True,
        True,
        False,
    ]
    predicted = read_graphs(tmp_path / "out.jsonl")
    assert predicted.image_id == ["animated", "good.JPG", "good.png"]
    assert predicted.node_ptr.diff().min() > 0
    assert len(list((tmp_path / "drawn").glob("*.png"))) == 3
    assert "is an input" in cli("predict", full_run, folder / "good.png", "--draw", folder).err


def test_with_no_readable_image_nothing_is_written(cli, full_run, tmp_path):
    (tmp_path / "a.jpg").touch()
    (tmp_path / "out.jsonl").write_bytes(b"earlier")

    assert cli("predict", full_run, tmp_path / "a.jpg", "--out", tmp_path / "out.jsonl").status == 2
    assert (tmp_path / "out.jsonl").read_bytes() == b"earlier"
    assert "b.jpg: no such file" in cli("predict", full_run, tmp_path / "b.jpg").err


@pytest.mark.parametrize("task", ["sgcls", "predcls"])
def test_a_task_that_needs_boxes_is_refused_for_a_bare_photo(task, cli, full_run, toy):
    outcome = cli("predict", full_run, toy.image_path[0], "--task", task)

    assert (outcome.status, "has no boxes" in outcome.err) == (2, True)


def test_a_phone_photo_s_boxes_and_drawing_share_the_upright_frame(cli, full_run, toy, tmp_path):
    upright, exif = Image.open(toy.image_path[0]).crop((0, 0, 200, 120)), Image.Exif()
    exif[274] = 6
    for name, picture, tags in (("a", upright, b""), ("b", upright.transpose(Image.Transpose.ROTATE_90), exif)):
        (tmp_path / name).mkdir()
        picture.save(tmp_path / name / "photo.png", exif=tags)
        cli(
            "predict",
            full_run,
            tmp_path / name,
            "--out",
            tmp_path / name / "out.jsonl",
            "--draw",
            tmp_path / f"{name}-drawn",
        )
    run, boxes = sgg.load(full_run), [[150, 10, 199, 100], [0, 0, 100, 119]]

    assert (tmp_path / "a/out.jsonl").read_bytes() == (tmp_path / "b/out.jsonl").read_bytes()
    assert (tmp_path / "a-drawn/photo.png").read_bytes() == (tmp_path / "b-drawn/photo.png").read_bytes()
    assert torch.equal(*(run.predict(tmp_path / name / "photo.png", boxes=boxes).edge_score for name in "ab"))


def test_the_features_file_is_row_aligned_with_the_graph_file_and_python(cli, full_run, toy, tmp_path):
    write_graphs(toy.select([1, 2]), tmp_path / "boxes.jsonl")
    files = ["--out", tmp_path / "out.jsonl", "--features", tmp_path / "out.npz"]

    outcome = cli("predict", full_run, toy.image_path[0], tmp_path / "boxes.jsonl", "--top", 7, *files)

    assert outcome.status == 0, outcome.err
    graphs, stored, run = read_graphs(tmp_path / "out.jsonl"), np.load(tmp_path / "out.npz"), sgg.load(full_run)
    assert stored["id"].tolist() == graphs.image_id
    assert stored["edge_index"].tolist() == graphs.edge_index.tolist()
    for row, given in ((0, {}), (2, {"boxes": toy[2].boxes, "labels": toy[2].labels()})):
        graph = run.predict(toy.image_path[row], top=7, features=True, **given)
        assert graph.triplets() == graphs[row].triplets()
        for name, ptr in (("x", "node_ptr"), ("edge_attr", "edge_ptr")):
            assert stored[name][slice(*stored[ptr][row : row + 2])] == pytest.approx(graph[name].numpy(), abs=1e-4)
    assert ".npz" in cli("predict", full_run, toy.image_path[0], "--features", tmp_path / "out.pt").err


def test_reweighting_divides_by_frequency_and_leaves_no_relation_alone(full_run, toy):
    plain, weighted = (
        next(stream(sgg.load(full_run, reweight=x).predictor, toy, task="predcls")).predicates for x in (0, 2)
    )
    train = toy.in_split("train").in_vocabulary(sgg.load(full_run).vocabulary)
    frequency = 1 + 18 * torch.bincount(train.edge_type, minlength=plain.size(1)) / len(train.edge_type)

    divided = plain / frequency**2

    torch.testing.assert_close(weighted, divided / (1 - plain.sum(1) + divided.sum(1))[:, None])


def test_with_the_summed_head_tde_depends_on_neither_the_union_features_nor_freq(toy, for_model, tmp_path):
    sgg.train(toy, tmp_path / "run", for_model("vtranse", frequency_bias=True, epochs=1))
    predictor = sgg.load(tmp_path / "run", debias="tde").predictor
    before = next(stream(predictor, toy, task="sgcls")).predicates

    for weight in (*predictor.network.regions.edge_head.parameters(), predictor.network.model.frequency.logits):
        weight.data += torch.randn_like(weight) / 10

    torch.testing.assert_close(next(stream(predictor, toy, task="sgcls")).predicates, before)


def test_the_stored_averages_are_exact_means_over_the_training_objects(toy, for_model, tmp_path):
    sgg.train(toy, tmp_path / "run", for_model("vtranse"))
    run = sgg.load(tmp_path / "run")

    x = torch.cat([part.features[0] for part in run.predictions(toy.in_split("train"), task="sgcls", features=True)])

    torch.testing.assert_close(run.predictor.network.model.object_average.mean[: x.size(1)], x.mean(dim=0))


def untrained_child(parent, dataset, folder, monkeypatch, **changes):
    """The network that `train` hands to its first step."""
    networks = []
    monkeypatch.setattr(Loop, "run", lambda loop: networks.append(loop.predictor))
    sgg.train(dataset, folder, sgg.load(parent).settings.updated(changes), start_from=parent)
    return networks[0]


@pytest.mark.parametrize("model", ["motifs", "vtranse", "dpl", "egtr"])
def test_a_run_under_another_order_of_names_starts_with_its_parent_s_predictions(
    model, toy, for_model, tmp_path, monkeypatch
):
    sgg.train(toy, tmp_path / "parent", for_model(model, epochs=1))
    backwards = toy.in_vocabulary(Vocabulary(toy.vocabulary.objects[::-1], toy.vocabulary.predicates[::-1]))

    child = untrained_child(tmp_path / "parent", backwards, tmp_path / "child", monkeypatch)

    parent = sgg.load(tmp_path / "parent").predictor
    before, after = (next(stream(one, toy.select([0]), task=one.tasks[0])) for one in (parent, child))
    assert after.graphs[0].labels() == before.graphs[0].labels()
    torch.testing.assert_close(after.predicates, before.predicates.flip(1))


def test_new_names_need_the_parent_s_word_vectors_and_start_from_their_nearest(
    full_run, toy, tiny, tmp_path, monkeypatch
):
    lines = list(to_records(toy))
    for item in (item for line in lines for item in line["objects"] if item["label"] == "dog"):
        item["label"] = "hound"
    rows = Path(tiny.vectors).read_text(encoding="utf-8").splitlines()
    (tmp_path / "more.txt").write_text(
        "\n".join([*rows, *(f"hound{row[3:]}" for row in rows if row[:4] == "dog ")]), "utf-8"
    )
    (tmp_path / "other.txt").write_text("\n".join(row.replace("0.", "1.") for row in rows), "utf-8")

    with pytest.raises(InputError, match="new names need --vectors"):
        untrained_child(full_run, from_records(lines), tmp_path / "a", monkeypatch)
    with pytest.raises(InputError, match="is not the word vectors of"):
        untrained_child(full_run, from_records(lines), tmp_path / "a", monkeypatch, vectors=str(tmp_path / "other.txt"))
    child = untrained_child(
        full_run, from_records(lines), tmp_path / "a", monkeypatch, vectors=str(tmp_path / "more.txt")
    )

    parent = sgg.load(full_run).predictor
    new, old = child.knowledge.vocabulary.objects.index("hound"), parent.knowledge.vocabulary.objects.index("dog")
    assert torch.equal(child.network.object_head.weight[new], parent.network.object_head.weight[old])


def test_a_fine_tuning_killed_before_its_first_checkpoint_resumes_without_its_parent(
    full_run, toy, tmp_path, monkeypatch
):
    parent = shutil.copytree(full_run, tmp_path / "parent")
    sgg.train(toy, tmp_path / "whole", start_from=parent)
    with monkeypatch.context() as patch:
        untrained_child(parent, toy, tmp_path / "killed", patch)
    shutil.rmtree(parent)

    sgg.train(toy, tmp_path / "killed", resume=True)

    assert sgg.load(tmp_path / "killed").digest == sgg.load(tmp_path / "whole").digest
    assert not (tmp_path / "killed/start.safetensors").exists()


def test_a_child_counts_what_its_parent_saw_and_owes_it_no_means(full_run, toy, tiny, tmp_path, monkeypatch):
    few = toy.select([toy.split.index("train"), toy.split.index("val")])
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny.backbone, Path(tiny.detector).name)  # a namesake of the detector, which must not be taken

    child = untrained_child(full_run, few, tmp_path / "child", monkeypatch, backbone=tiny.backbone)

    parent = sgg.load(full_run)
    assert child.knowledge.seen_counts.of_relations(few).tolist() == parent.counts().of_relations(few).tolist()
    assert child.source.encoder.detector.revision == parent.predictor.encoder.detector.revision
    with pytest.raises(InputError, match="needs the means"):
        replace(child, debias="tde")


def test_a_child_keeps_its_parent_s_shape_and_its_taint(toy, tiny, tmp_path):
    sgg.train(toy, tmp_path / "oracle", tiny.updated({"augment": "oracle", "perturbed_boxes": "test", "epochs": 1}))
    settings = sgg.load(tmp_path / "oracle").settings.updated({"augment": "none", "perturbed_boxes": "kept"})

    with pytest.raises(InputError, match="has hidden_width = 16"):
        sgg.train(toy, tmp_path / "child", settings.updated({"hidden_width": 8}), start_from=tmp_path / "oracle")
    sgg.train(replace(toy, source="again"), tmp_path / "child", settings, start_from=tmp_path / "oracle")

    assert "upper_bound" in sgg.load(tmp_path / "child").evaluate(toy)


def test_a_new_photo_is_decoded_pooled_and_suppressed_once_and_never_stored(cli, full_run, toy, tmp_path, monkeypatch):
    monkeypatch.setenv("SGG_CACHE", str(tmp_path / "cache"))
    calls = []
    for owner, name in ((photos, "read_image"), (RegionEncoder, "nodes"), (naming, "distinct_labels")):
        plain = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, name=name, plain=plain: calls.append(name) or plain(*given))

    assert cli("predict", full_run, toy.image_path[0]).status == 0

    assert calls == ["read_image", "nodes", "distinct_labels"]
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("model", ["vctree", "hiker"])
def test_a_child_with_the_same_names_takes_its_parent_s_prior_and_hierarchy(
    model, toy, for_model, tmp_path, monkeypatch
):
    sgg.train(toy, tmp_path / "parent", for_model(model, epochs=1))
    for layer in (ClassPairPrior, Hierarchy):
        monkeypatch.setattr(layer, "fit", None)

    child = untrained_child(tmp_path / "parent", toy[toy.split.index("train") + 1 :], tmp_path / "child", monkeypatch)

    name = "model.scorer.prior.table" if model == "vctree" else "model.object_tree.within"
    assert torch.equal(
        child.network.state_dict()[name], sgg.load(tmp_path / "parent").predictor.network.state_dict()[name]
    )
