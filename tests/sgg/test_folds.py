import csv
from dataclasses import replace

import pytest

import sgg
from graphs import write_graphs

STUDY = """folds = 2
seeds = [0]
[variants]
base = {}
reweighted = { reweight = 3 }
[evaluations]
all = { task = "predcls", measure = "ngR@20" }
zero = { task = "predcls", measure = "ngR@20", subset = "zero_shot" }
"""


@pytest.fixture
def experiment(cli, config_file, toy_folder, tmp_path):
    def call(text, *options, data=toy_folder):
        (tmp_path / "study.toml").write_text(text, encoding="utf-8")
        places = ["--data", data, "--out", tmp_path / "out", "--config", config_file]
        return cli("experiment", tmp_path / "study.toml", *places, *options)

    return call


def test_folds_equal_training_without_each_fold_and_never_read_test(experiment, toy, tiny, tmp_path):
    unreadable = [
        tmp_path / "gone.png" if split == "test" else path
        for split, path in zip(toy.split, toy.image_path, strict=True)
    ]
    write_graphs(replace(toy, image_path=unreadable), tmp_path / "graphs.jsonl")
    seen, totals, images = toy.in_split("train", "val"), {"all": 0, "zero_shot": 0}, {"all": 0, "zero_shot": 0}
    for fold in range(2):
        graphs = replace(seen, split=["val" if row % 2 == fold else "train" for row in range(len(seen))])
        sgg.train(graphs, tmp_path / f"fold-{fold}", tiny.updated({"model": "open"}), validate=False)
        scores = sgg.load(tmp_path / f"fold-{fold}").evaluate(graphs, task="predcls", split="val")
        for subset in totals:
            totals[subset] += scores[subset]["ngR@20"] * scores[subset]["images"]
            images[subset] += scores[subset]["images"]

    outcome = experiment(STUDY, data=tmp_path / "graphs.jsonl")

    assert (outcome.status, outcome.err.count("Training base")) == (0, 2), outcome.err
    rows = list(csv.DictReader((tmp_path / "out/study-2-folds.csv").read_text(encoding="utf-8").splitlines()))
    means = [float(row["mean"]) for row in rows]
    assert means[:2] == pytest.approx([totals[subset] / images[subset] for subset in totals], abs=1e-3)
    assert float(rows[2]["difference"]) == pytest.approx(means[2] - means[0], abs=1e-3)
    assert f"the {len(seen)} images of the train and val" in (tmp_path / "out/study-2-folds.md").read_text("utf-8")


def test_a_split_on_the_command_line_replaces_the_file_s_folds(experiment, tmp_path):
    assert experiment(STUDY, "--split", "val").err.count("Training base") == 1
    assert (tmp_path / "out/study-val.md").is_file()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (f"split = 'test'\n{STUDY}", [], "study.toml: give `split` or `folds`"),
        (STUDY, ["--split", "val", "--folds", 3], "--split or --folds"),
        (STUDY.replace("folds = 2", "folds = 1"), [], "folds"),
        (STUDY.replace("reweight = 3", "augment = 'oracle'"), [], "variant 'reweighted': Oracle-ZS reads the test"),
    ],
)
def test_folds_are_refused_with_the_cause_before_anything_trains(text, options, message, experiment, tmp_path):
    outcome = experiment(text, *options)

    assert (outcome.status, message in outcome.err, (tmp_path / "out/runs").exists()) == (2, True, False), outcome.err


def test_more_folds_than_graphs_are_refused(experiment, toy, tmp_path):
    write_graphs(toy.in_split("train").select([0, 1]), tmp_path / "two.jsonl")

    assert "3 folds need as many" in experiment(STUDY, "--folds", 3, data=tmp_path / "two.jsonl").err
