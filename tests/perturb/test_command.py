import json

import pytest


def line(number, split, subject):
    return {
        "id": str(number),
        "image": f"images/{number}.jpg",
        "split": split,
        "objects": [{"label": subject, "box": [0, 0, 5, 5], "colour": "red"}, {"label": "table", "box": [0, 5, 9, 9]}],
        "relations": [{"subject": 0, "predicate": "on", "object": 1}],
        "camera": number,
    }


LINES = [line(0, "train", "cup"), line(1, "test", "=1+1"), line(2, "train", "cat"), line(3, "val", "cup")]


def write(path, lines):
    path.write_text("".join(json.dumps(item) + "\n" for item in lines), encoding="utf-8")
    return path


def read(path):
    return [json.loads(text) for text in path.read_text(encoding="utf-8").splitlines()]


@pytest.fixture
def data(tmp_path):
    return write(tmp_path / "graphs.jsonl", LINES)


@pytest.fixture
def vectors(tmp_path):
    (tmp_path / "vectors.txt").write_text("cup 1 0\ncat 1 1\ntable 0 1\n", encoding="utf-8")
    return tmp_path / "vectors.txt"


def test_one_split_changes_and_all_else_is_kept(cli, data, tmp_path):
    outcome = cli("perturb", data, tmp_path / "out.jsonl", "--method", "oracle", "--json")

    expected = json.loads(json.dumps(LINES))
    for item in expected[0], expected[2]:
        item["objects"][0] |= {"label": "=1+1", "original": item["objects"][0]["label"]}
        item["perturbation"] = {"method": "oracle", "fraction": 0.2, "seed": 0}
    assert read(tmp_path / "out.jsonl") == expected
    assert [outcome.json[key] for key in ("graphs", "nodes_changed", "triplets_changed")] == [2, 2, 2]
    assert outcome.json["hit_rate"] == {"zero_shot": 100, "10_shot": 0, "100_shot": 0, "all": 100}
    assert "upper bound" in outcome.err


def test_graphn_reports_its_empty_draws_and_records_its_settings(cli, data, vectors, tmp_path):
    outcome = cli("perturb", data, tmp_path / "out.jsonl", "--vectors", vectors, "--alpha", 3, "--seed", 7)

    assert "100% of its draws found no candidate" in outcome.out
    recorded = read(tmp_path / "out.jsonl")[0]["perturbation"]
    assert recorded == {"method": "graphn", "fraction": 0.2, "top_k": 5, "alpha": 3, "seed": 7}


def test_a_lone_test_split_takes_its_counts_from_another_dataset(cli, data, tmp_path):
    lone = write(tmp_path / "lone.jsonl", [line(7, "test", "fox"), line(8, "test", "cup")])
    arguments = "perturb", lone, tmp_path / "out.jsonl", "--split", "test", "--method", "oracle", "--json"

    assert "has no train split" in cli(*arguments).err
    assert cli(*arguments, "--counts", data).json["nodes_changed"] == 1
    assert [item["objects"][0]["label"] for item in read(tmp_path / "out.jsonl")] == ["fox", "fox"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--fraction", 0], "above 0 and at most 1"),
        (["--fraction", "nan"], "above 0 and at most 1"),
        (["--alpha", -1], "alpha must be"),
        (["--method", "neigh", "--top-k", 0], "top-k of at least 1"),
    ],
)
def test_bad_settings_write_nothing(cli, data, vectors, tmp_path, options, message):
    outcome = cli("perturb", data, tmp_path / "out.jsonl", "--vectors", vectors, *options)
    assert outcome.status == 2 and message in outcome.err
    assert not (tmp_path / "out.jsonl").exists()


def test_the_input_is_never_overwritten(cli, data):
    outcome = cli("perturb", data.parent, data, "--method", "rand")
    assert outcome.status == 2 and "is an input" in outcome.err
    assert read(data) == LINES
