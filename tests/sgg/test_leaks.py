"""A test never scores what the run has learned from."""

import shutil
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from PIL import Image

import sgg
from graphs import GraphSet, InputError, read_graphs, write_graphs
from graphs.datasets.fingerprints import Fingerprints
from graphs.datasets.fingerprints.photos import ReducedPhoto
from graphs.datasets.splits import TEST_SHARE, id_fraction
from graphs.images.reading import with_image_sizes
from perturb import Corruption
from sgg.evaluation.leaks import marked_ids
from sgg.evaluation.marking import Marker
from sgg.prediction.stream import stream


@pytest.fixture
def leaky(toy, tmp_path):
    """The test split, and under new names a training photo saved again and a validation photo."""
    seen = toy[[toy.split.index("train"), toy.split.index("val")]]
    Image.open(seen.image_path[0]).save(tmp_path / "a.jpg", quality=90)
    paths = [str(tmp_path / "a.jpg"), str(shutil.copy(seen.image_path[1], tmp_path / "b.jpg"))]
    copies = replace(seen, image_id=["a", "b"], image_path=paths, split=["test"] * 2)
    write_graphs(GraphSet.concatenate([toy, copies]), tmp_path / "graphs.jsonl")
    write_graphs(copies, tmp_path / "copies.jsonl")
    return tmp_path


def test_evaluate_score_and_robustness_leave_out_and_count_what_training_saw(cli, full_run, toy_folder, leaky):
    clean = cli("evaluate", full_run, toy_folder, "--json").json
    cli("predict", full_run, leaky, "--task", "sgcls", "--split", "test", "--out", leaky / "out.jsonl")

    evaluated = cli("evaluate", full_run, leaky, "--json").json
    scored = cli("score", leaky, leaky / "out.jsonl", "--json").json
    studied = cli("robustness", leaky, full_run, "--corruption", "fog", "--out", leaky / "study", "--json").json

    assert [scores["seen_in_training"] for scores in (clean, evaluated, scored, studied)] == [0, 2, 2, 2]
    assert evaluated["all"] == clean["all"] == studied["runs"][0]["clean"]["sgcls"]
    assert (scored["task"], scored["all"]["images"]) == ("sgcls", clean["all"]["images"])
    assert "none is left to score" in cli("evaluate", full_run, leaky / "copies.jsonl").err


def test_a_child_knows_what_its_parent_saw(full_run, toy, tmp_path):
    sgg.train(
        replace(toy.in_split("test")[:2], split=["train"] * 2), tmp_path / "child", start_from=full_run, validate=False
    )
    child = sgg.load(tmp_path / "child")

    assert child.evaluate(toy)["seen_in_training"] == 2
    with pytest.raises(InputError, match=r"or its parents has seen all 3 .* none is left"):
        child.evaluate(replace(toy.in_split("train")[:3], split=["test"] * 3))


def test_an_experiment_scores_no_test_image_that_its_training_split_holds(leaky, cli, config_file):
    (leaky / "study.toml").write_text("seeds = [0]\n[evaluations.x]\n[variants]\nonly = {}", encoding="utf-8")

    outcome = cli("experiment", leaky / "study.toml", "--data", leaky, "--out", leaky / "out", "--config", config_file)

    assert "left out 2 of 10 test images" in outcome.err
    assert "the 8 images of the test split" in (leaky / "out/study.md").read_text(encoding="utf-8")
    assert "SGCls R@50, standard protocol, in percent" in " ".join(outcome.out.split())


def left_out(outcome):
    """The note that names the images."""
    assert outcome.status == 0, outcome.err
    return [line for line in outcome.err.splitlines() if line.startswith("left out")]


@pytest.mark.parametrize("given", ["graphs.jsonl", "images"])
def test_score_leaves_out_what_evaluate_does_without_splits_and_for_a_folder(given, cli, full_run, toy, tmp_path):
    hashed_to_test = (name for name in map(str, count()) if id_fraction(name) >= 1 - TEST_SHARE)
    graphs = GraphSet.concatenate([toy.in_split("train")[:2], toy.in_split("test")[:2]])
    ids = list(islice(hashed_to_test, len(graphs)))
    (tmp_path / "images").mkdir()
    paths = [str(shutil.copy(path, tmp_path / f"images/{ids[row]}.png")) for row, path in enumerate(graphs.image_path)]
    write_graphs(replace(graphs, image_id=ids, image_path=paths, split=[""] * len(ids)), tmp_path / "graphs.jsonl")
    cli("predict", full_run, tmp_path / given, "--out", tmp_path / "out.jsonl")

    evaluated = left_out(cli("evaluate", full_run, tmp_path))
    shutil.rmtree(tmp_path / "images")

    assert evaluated[0].startswith("left out 2 of 4")
    assert left_out(cli("score", tmp_path, tmp_path / "out.jsonl")) == evaluated


def test_score_knows_the_photos_of_graphs_learned_without_them(cli, full_run, tiny, toy, tmp_path, monkeypatch):
    learned = toy.in_split("test")[:2]
    without_photos = replace(learned, split=["train"] * 2, image_path=[""] * 2)
    sgg.train(without_photos, tmp_path / "child", tiny, start_from=full_run, validate=False)
    write_graphs(toy, tmp_path / "graphs.jsonl")
    cli("predict", tmp_path / "child", *toy.in_split("test").image_path, "--out", tmp_path / "out.jsonl")

    evaluated = left_out(cli("evaluate", tmp_path / "child", tmp_path))

    assert evaluated[0].startswith("left out 2 of")
    assert left_out(cli("score", tmp_path, tmp_path / "out.jsonl")) == evaluated
    monkeypatch.setenv("SGG_CACHE", str(tmp_path / "another machine"))
    assert "this test may hold them" in cli("score", tmp_path, tmp_path / "out.jsonl").err


def test_train_and_val_are_still_scored_and_another_run_s_marks_go(cli, full_run, toy_folder, toy, tmp_path):
    cli("predict", full_run, toy_folder, "--out", tmp_path / "out.jsonl")
    predicted = read_graphs(tmp_path / "out.jsonl")

    assert marked_ids(predicted) == set(toy.in_split("train", "val").image_id)
    assert not marked_ids(Marker(Fingerprints.of(toy[:0]), predicted).graphs)
    for split in ("train", "val"):
        scores = cli("score", toy_folder, tmp_path / "out.jsonl", "--split", split, "--json").json
        assert (scores["seen_in_training"], scores["all"]["images"]) == (0, toy.split.count(split))


def test_predict_reads_a_photo_again_only_if_it_may_be_a_training_photo(full_run, toy, tmp_path):
    Image.open(toy.in_split("train").image_path[0]).resize((1600, 1200)).save(tmp_path / "seen.png")
    Image.new("RGB", (1600, 1200), "purple").save(tmp_path / "new.png")
    run = sgg.load(full_run)

    with patch.object(ReducedPhoto, "of", wraps=ReducedPhoto.of) as reduce:
        graphs = run.predict([tmp_path / "seen.png", tmp_path / "new.png"])

    assert [graph.to_record().get("seen_in_training") for graph in graphs] == [True, None]
    assert reduce.call_count == 1


def test_marked_predictions_are_made_from_the_corrupted_photos(full_run, toy):
    run = sgg.load(full_run)
    graphs = with_image_sizes(toy.in_split("train")[:2])
    noise = Corruption("gaussian_noise", 5)

    (marked,) = run.predictions(graphs, task="sgcls", corruption=noise)

    (expected,) = stream(run.predictor, graphs, task="sgcls", corruption=noise)
    torch.testing.assert_close(marked.predicates, expected.predicates)
    assert marked_ids(marked.graphs) == set(graphs.image_id)


def test_a_run_without_its_fingerprints_predicts_and_its_scores_are_doubted(cli, full_run, toy_folder, tmp_path):
    run = shutil.copytree(full_run, tmp_path / "run")
    (run / "fingerprints.safetensors").unlink()

    predicted = cli("predict", run, toy_folder, "--split", "test", "--out", tmp_path / "out.jsonl")

    assert predicted.status == 0, predicted.err
    assert "this test may hold them" in cli("score", toy_folder, tmp_path / "out.jsonl").err
    assert "fingerprints.safetensors is missing" in cli("evaluate", run, toy_folder).err


def test_evaluate_leaves_out_the_corrupted_copy_of_a_training_photo(cli, full_run, leaky):
    cli("corrupt", leaky, leaky / "noisy", "--corruption", "gaussian_noise")

    assert cli("evaluate", full_run, leaky / "noisy", "--json").json["seen_in_training"] == 2


def test_a_grandchild_of_a_version_1_run_warns_whenever_it_is_scored(cli, full_run, toy_folder, tmp_path):
    stored = Path(__file__).parents[1] / "stored" / "version-1"
    data = stored / "graphs.jsonl"
    cli("train", data, "--from", stored / "run", "--epochs", 1, "--out", tmp_path / "child")
    cli("train", data, "--from", tmp_path / "child", "--epochs", 1, "--out", tmp_path / "grandchild")
    cli("predict", tmp_path / "grandchild", data, "--out", tmp_path / "out.jsonl")

    assert "format version 1" in cli("evaluate", tmp_path / "grandchild", data).err
    assert "format version 1" in cli("score", data, tmp_path / "out.jsonl").err
    assert "format version 1" not in cli("evaluate", full_run, toy_folder).err
