import csv
import json
from statistics import fmean

import pytest


@pytest.fixture
def real(tmp_path):
    scenes = [("train", "cup"), ("train", "cat"), ("train", "<b>"), ("test", "cup"), ("test", "=1+1")]
    lines = [
        {
            "id": f"<i>{number}",
            "split": split,
            "objects": [{"label": label, "box": [0, 0, 5, 5]} for label in (subject, "table")],
            "relations": [{"subject": 0, "predicate": "on", "object": 1}],
        }
        for number, (split, subject) in enumerate(scenes)
    ]
    path = tmp_path / "real.jsonl"
    path.write_text("\n".join(map(json.dumps, [*lines, {"id": "empty", "split": "val"}])), encoding="utf-8")
    return path


def test_datasets_are_compared_on_the_perturbed_split(cli, real, tiny_bert, tmp_path):
    rand = tmp_path / "rand.jsonl"
    cli("perturb", real, rand, "--method", "rand")

    def graphs(*arguments):
        return [
            row["graphs"] for row in cli("plausibility", *arguments, "--model", tiny_bert, "--json").json["datasets"]
        ]

    assert graphs(real) == [5]
    assert graphs(real, rand) == [3, 3]
    assert graphs(real, rand, "--split", "test") == [2, 2]
    assert graphs(real, rand, "--limit", 1) == [1, 1]


def test_the_report_agrees_with_the_json_and_keeps_labels_as_text(cli, real, tiny_bert, tmp_path):
    result = cli("plausibility", real, "--model", tiny_bert, "--all-nodes", "--out", tmp_path / "out", "--json").json

    (dataset,) = result["datasets"]
    with (tmp_path / "out" / "scores.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["dataset"] == dataset["name"]]
    assert fmean(float(row["score"]) for row in rows) == pytest.approx(dataset["mean"], abs=1e-3)
    assert {row["label"] for row in rows} == {"cup", "cat", "table", "<b>", "'=1+1"}
    assert rows[0]["query"] == "the [MASK] on the table."
    assert [subset["graphs"] for subset in result["subsets"].values()] == [1, 1, 0]
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "{:.2f} to {:.2f}".format(*dataset["interval"]) in page
    assert "&lt;b&gt;" in page and "<b>" not in page and "<i>" not in page


def test_the_table_names_each_set(cli, real, tiny_bert):
    outcome = cli("plausibility", real, "--model", tiny_bert)
    assert outcome.status == 0 and "95% interval" in outcome.out and "real test, zero-shot" in outcome.out


def test_bad_input_gives_one_message(cli, real, tiny_bert, tmp_path):
    for options, message in [
        (["--model", tiny_bert, "--split", "val"], "no relation to score in: val"),
        (["--model", tiny_bert, "--out", real], "is a file"),
        (["--model", tmp_path], "cannot load the model"),
    ]:
        outcome = cli("plausibility", real, *options)
        assert outcome.status == 2 and message in outcome.err
