import json
from pathlib import Path
from unittest.mock import patch

import pytest
from PIL import Image

from graphs.core.records import to_records
from graphs.datasets.loading import read_dataset


def line(image_id, split, labels, rows):
    return {
        "id": image_id,
        "image": f"{split}/{image_id[0]}/photo.png",
        "width": 100,
        "height": 80,
        "split": split,
        "source": "phone",
        "objects": [{"label": label, "box": [0.1, 2, 30.7, 40 + row], "row": row} for row, label in enumerate(labels)],
        "relations": [{"subject": subject, "predicate": kind, "object": target} for subject, kind, target in rows],
    }


LINES = [
    line("a/b", "train", ["猫", "cup", "table"], [(0, "near", 1), (0, "near", 2), (0, "near", 0), (1, "on", 2)]),
    line("007", "train", ["table", "cup"], [(1, "on", 0), (1, "on", 0), (0, "=1+1", 1)]),
    line("my photo", "val", [], []),
    line("d", "test", ["cup"], []),
]


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "data"
    for number, record in enumerate(LINES):
        (folder / record["image"]).parent.mkdir(parents=True)
        Image.new("L", (100, 80), number).save(folder / record["image"])
    (folder / "graphs.jsonl").write_text("\n".join(map(json.dumps, LINES)), encoding="utf-8")
    return folder


def by_id(path):
    """The records of a dataset, with each image's bytes for its path."""
    return {row["id"]: row | {"image": Path(row["image"]).read_bytes()} for row in to_records(read_dataset(path))}


@pytest.mark.parametrize("to", ["jsonl", "coco", "psg"])
def test_a_conversion_loses_nothing_and_still_finds_its_images(cli, data, tmp_path, to):
    assert cli("convert", data, tmp_path / "far" / "away", "--to", to).status == 0

    assert by_id(tmp_path / "far" / "away") == by_id(data)


@pytest.mark.parametrize("to", ["coco", "psg"])
def test_scores_empty_lists_and_keys_that_the_format_itself_uses_survive(cli, data, tmp_path, to):
    keys = {"image_id": "mine", "annotations": 3, "file_name": "x", "tags": [], "graph_keys": 1, "bbox_mode": 0}
    record = LINES[0] | keys
    for part in ("objects", "relations"):
        record[part] = [row | keys | {"id": 9, "score": 0.5, "iscrowd": 0, "segment": 2} for row in record[part]]
    (data / "graphs.jsonl").write_text(json.dumps(record), encoding="utf-8")

    assert cli("convert", data, tmp_path / "out", "--to", to).status == 0

    assert by_id(tmp_path / "out") == by_id(data)


def test_coco_output_is_as_other_tools_expect(cli, data, tmp_path):
    cli("convert", data, tmp_path / "out", "--to", "coco")

    content = json.loads((tmp_path / "out" / "test" / "_annotations.coco.json").read_bytes())

    assert content["images"] == [
        {"id": 4, "graph_id": "d", "file_name": "photo.png", "width": 100, "height": 80, "source": "phone"}
    ]
    assert content["annotations"] == [
        {
            "id": 1,
            "image_id": 4,
            "category_id": 1,
            "bbox": [0.1, 2, 30.6, 38],
            "area": 30.6 * 38,
            "iscrowd": 0,
            "row": 0,
        }
    ]
    assert content["categories"][0] == {"id": 1, "name": "cup"}
    assert (tmp_path / "out" / "test" / "photo.png").is_file()


@pytest.mark.parametrize(
    "text",
    [
        "d train\nmy photo\n007\tTest\n",
        "id;split;\nd;train;\nmy photo;;\n;;\n007;test;\n",
        '"id","split"\n"d","train"\n"my photo",""\n"007","test"\n',
        '"d",train\n"my photo"\n007,"test"\n',
        "\ufeffid,split\r\n# chosen\r\nd,train\r\n\r\nmy photo\r\n007, test",
    ],
)
def test_only_picks_ids_and_gives_splits(cli, data, tmp_path, text):
    (tmp_path / "ids").write_bytes(text.encode())

    assert cli("convert", data, tmp_path / "out.jsonl", "--only", tmp_path / "ids").status == 0

    graphs = read_dataset(tmp_path / "out.jsonl")
    assert (graphs.image_id, graphs.split) == (["d", "my photo", "007"], ["train", "val", "test"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [("d\n7\n", "has no id '7'"), ("d tset", "has no id 'd tset'"), ("d\nd val", "line 2"), ("\n", "lists no id")],
)
def test_a_bad_list_is_refused(cli, data, tmp_path, text, cause):
    (tmp_path / "ids").write_text(text, encoding="utf-8")

    outcome = cli("convert", data, tmp_path / "out.jsonl", "--only", tmp_path / "ids")

    assert (outcome.status, cause in outcome.err, (tmp_path / "out.jsonl").exists()) == (2, True, False)


def test_a_list_cannot_leave_some_graphs_without_a_split(cli, tmp_path):
    (tmp_path / "graphs.jsonl").write_text('{"id": "a"}\n{"id": "b"}', encoding="utf-8")
    (tmp_path / "ids").write_text("a train\nb", encoding="utf-8")

    outcome = cli("convert", tmp_path, tmp_path / "out.jsonl", "--only", tmp_path / "ids")

    assert (outcome.status, (tmp_path / "out.jsonl").exists()) == (2, False)
    assert "no split for 'b'" in outcome.err


def test_a_file_that_is_no_list_gets_a_short_message(cli, data, tmp_path):
    (tmp_path / "ids").write_text(json.dumps(LINES * 100), encoding="utf-8")

    outcome = cli("convert", data, tmp_path / "out.jsonl", "--only", tmp_path / "ids")

    assert (outcome.status, len(outcome.err) < 1000) == (2, True)


def test_predicates_are_counted_among_the_classes_that_stay(cli, data, tmp_path):
    cli("convert", data, tmp_path / "out", "--top-classes", 2, "--top-predicates", 1)

    graphs = read_dataset(tmp_path / "out")

    assert [graph.triplets() for graph in graphs] == [[("cup", "on", "table")], [("cup", "on", "table")] * 2, [], []]
    assert [item["row"] for item in next(to_records(graphs))["objects"]] == [1, 2]


@pytest.mark.parametrize(
    ("out", "to"), [("", "jsonl"), ("graphs.jsonl", "psg"), ("", "coco"), ("test/d/photo.png", "jsonl")]
)
def test_no_input_is_overwritten(cli, data, out, to):
    before = by_id(data)

    assert cli("convert", data, data / out, "--to", to).status == 2
    assert by_id(data) == before


def test_a_folder_appears_whole_or_not_at_all(cli, data, tmp_path):
    with patch("shutil.copyfile", side_effect=OSError("No space left on device")):
        assert cli("convert", data, tmp_path / "out", "--to", "coco").status == 2

    assert list(tmp_path.iterdir()) == [data]


def test_the_photos_are_rebuilt_from_gqa200(cli, real_data, tmp_path):
    photos = read_dataset(real_data / "photos")
    listed = map(" ".join, zip(photos.image_id, photos.split, strict=True))
    (tmp_path / "ids").write_text("\n".join(listed), encoding="utf-8")
    images = real_data / "photos" / "images"

    cli("convert", real_data / "gqa200", tmp_path / "out", "--only", tmp_path / "ids", "--images", images)

    assert list(to_records(read_dataset(tmp_path / "out"))) == list(to_records(photos))
