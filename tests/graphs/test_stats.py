import json

import pytest

from graphs.core.records import from_records
from graphs.datasets.stats import dataset_statistics


def line(image_id, split, rows):
    boxes = {"cup": [1, 1, 5, 5], "[red]": [0, 4, 11, 9], "dot": [3, 3, 3, 8]}
    return {
        "id": image_id,
        "split": split,
        "width": 10,
        "height": 10,
        "objects": [{"label": label, "box": box} for label, box in boxes.items()],
        "relations": [{"subject": subject, "predicate": kind, "object": target} for subject, kind, target in rows],
    }


LINES = [
    line("a", "train", [(0, "on", 1)] * 10 + [(1, "on", 0)]),
    line("b", "val", [(0, "on", 1)]),
    line("c", "test", [(0, "on", 1), (1, "on", 0), (2, "near", 2), (0, "near", 1)]),
    line("d", "test", []),
]


def test_a_case_worked_by_hand():
    statistics = dataset_statistics(from_records(LINES))

    assert statistics["splits"]["train"] == {"graphs": 1, "objects": 3, "relations": 11, "triplets": 2}
    assert statistics["shots"] == {
        "zero_shot": {"images": 1, "relations": 2},
        "10_shot": {"images": 1, "relations": 1},
        "100_shot": {"images": 1, "relations": 1},  # ten in train and one in val
    }
    assert statistics["long_tail"]["triplets"] == {
        "distinct": 4,
        "top_10_share": 100,
        "make_up_half": 1,
        "rare": 3,
        "seen_once": 2,
    }
    assert list(statistics["flaws"].values()) == [1, 9, 4, 4, 0, 1]
    assert statistics["not_in_train"] == {"classes": [], "predicates": ["near"]}
    assert list(statistics["predicates"].items()) == [("on", 14), ("near", 2)]


def test_shots_are_null_until_counts_are_given(cli, tmp_path):
    for name, lines in (("train.jsonl", LINES[:1]), ("test.jsonl", LINES[2:])):
        (tmp_path / name).write_text("\n".join(map(json.dumps, lines)), encoding="utf-8")

    assert cli("stats", tmp_path / "test.jsonl", "--json").json["shots"]["zero_shot"] is None
    counted = cli("stats", tmp_path / "test.jsonl", "--counts", tmp_path / "train.jsonl", "--json").json
    assert counted["shots"]["10_shot"] == {"images": 1, "relations": 2}
    assert "[red] (2)" in cli("stats", tmp_path / "test.jsonl").out


@pytest.mark.parametrize("objects", [[], [{"box": [0, 0, 4, 4]}]])
def test_empty_and_unlabelled_graphs(cli, tmp_path, objects):
    (tmp_path / "graphs.jsonl").write_text(json.dumps({"id": 1, "objects": objects}), encoding="utf-8")

    statistics = cli("stats", tmp_path, "--json").json

    assert statistics["flaws"]["objects_without_a_label"] == len(objects)
    assert statistics["long_tail"]["classes"]["top_10_share"] is None
    assert cli("stats", tmp_path).status == 0


def sizes(statistics):
    return {split: tuple(row.values()) for split, row in statistics["splits"].items()}


def test_vrd_has_its_published_counts(cli, real_data):
    statistics = cli("stats", real_data / "vrd", "--json").json

    assert sizes(statistics) == {"train": (4000, 26430, 30355, 6672), "test": (1000, 6735, 7638, 2747)}
    assert statistics["shots"]["zero_shot"]["relations"] == 1169


def test_gqa_and_gqa200_have_their_counts_and_flaws(cli, real_data):
    statistics = cli("stats", real_data / "gqa200", "--json").json

    assert sizes(statistics)["test"][:3] == (8209, 121140, 38151)
    assert list(statistics["flaws"].values())[:4] == [207, 28, 64, 1193]
    assert sizes(cli("stats", real_data / "gqa", "--json").json)["test"][:3] == (245, 4301, 14541)


def test_the_photos_have_their_shot_subsets(cli, real_data):
    statistics = cli("stats", real_data / "photos", "--json").json

    assert [row[:3] for row in sizes(statistics).values()] == [(596, 9465, 3485), (60, 957, 346), (186, 2975, 1256)]
    assert [row["relations"] for row in statistics["shots"].values()] == [644, 457, 155]
    assert len(statistics["not_in_train"]["predicates"]) == 5
