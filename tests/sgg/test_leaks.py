"""A test never scores what the run has learned from."""

import shutil
from dataclasses import replace

import pytest
from PIL import Image

import sgg
from graphs import GraphSet, InputError, write_graphs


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
