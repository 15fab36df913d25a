import json
from xml.etree import ElementTree

import pytest
from PIL import Image

from graphs import from_records, write_graphs
from graphs.core.records import to_records
from graphs.datasets.loading import read_dataset
from graphs.errors import InputError
from graphs.formats import label_studio


def box(name, x, y, width, height, **value):
    value = {"x": x, "y": y, "width": width, "height": height, "rotation": 0, "rectanglelabels": [name]} | value
    return {"id": name, "type": "rectanglelabels", "original_width": 200, "original_height": 120, "value": value}


CUP, TABLE = box("cup", 10, 25, 20.25, 100 / 3), box("table", 0, 50, 100, 50)
ON = {"type": "relation", "from_id": "cup", "to_id": "table", "direction": "right", "labels": ["on"]}


def task(*results, image="/data/upload/1/a.jpg", **keys):
    return {"id": 7, "data": {"image": image}, "annotations": [{"result": list(results)}]} | keys


@pytest.mark.parametrize(
    ("change", "triplets"),
    [
        ({}, [("cup", "on", "table")]),
        ({"direction": "left"}, [("table", "on", "cup")]),
        ({"direction": "bi"}, [("cup", "on", "table"), ("table", "on", "cup")]),
        ({"labels": ["on", "near"]}, [("cup", "on", "table"), ("cup", "near", "table")]),
        ({"labels": []}, []),
        ({"to_id": "deleted"}, []),
    ],
)
def test_per_cent_become_pixels_and_arrows_are_followed(dataset, capsys, change, triplets):
    [graph] = read_dataset(dataset({"export.json": [task(ON | change, CUP, TABLE)]}) / "export.json")

    assert graph.boxes.tolist() == [[20, 30, 60.5, 70], [0, 60, 200, 120]]
    assert (graph.image_id, graph.triplets()) == ("7", triplets)
    assert ("left out 1 relations" in capsys.readouterr().err) == (not triplets)


def test_a_separate_labels_tag_names_its_rectangle(dataset, capsys):
    drawn = box("cup", 10, 10, 20, 20, rectanglelabels=None) | {"type": "rectangle"}
    named = {"id": "cup", "type": "labels", "value": {"labels": ["mug"]}}

    [graph] = read_dataset(dataset({"export.json": [task(drawn, named, TABLE, ON, {"type": "polygonlabels"})]}))

    assert graph.triplets() == [("mug", "on", "table")]
    assert "1 results of the type 'polygonlabels'" in capsys.readouterr().err


def test_the_ground_truth_or_the_latest_annotation_is_read_and_never_a_prediction(dataset, capsys):
    old, new = {"result": [CUP], "updated_at": "2024-01-01"}, {"result": [TABLE], "updated_at": "2024-02-01"}
    cancelled = new | {"was_cancelled": True}
    given = [[new, old], [new, old | {"ground_truth": True}], [old, cancelled], [cancelled], []]
    tasks = [task(id=number, annotations=items, predictions=[new]) for number, items in enumerate(given)]

    graphs = read_dataset(dataset({"export.json": tasks}))

    assert [row["objects"][0]["label"] for row in to_records(graphs)] == ["table", "cup", "cup"]
    notes = capsys.readouterr().err
    assert "2 repeated annotations" in notes
    assert "2 tasks that were skipped" in notes


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("/data/upload/3/0a1b2c3d-my_cup_1.jpg", "photos/my cup (1).jpg"),
        ("/data/upload/3/0a1b2c3d-cup.jpg", "media/0a1b2c3d-cup.jpg"),
        ("/data/local-files/?d=Users%5Cme%5Cmy%20cup.jpg", "my cup.jpg"),
        ("s3://bucket/day%201/cup.jpg?signed=1", "cup.jpg"),
    ],
)
def test_the_photo_is_found_from_its_address_and_gives_the_size(dataset, address, name):
    folder = dataset({"export.json": [task(TABLE, data={"photo": address, "note": "sunny"})]})
    (folder / name).parent.mkdir(exist_ok=True)
    Image.new("L", (100, 60)).save(folder / name)

    [graph] = read_dataset(folder)

    assert (graph.image_path, graph.boxes.tolist()) == (str(folder / name), [[0, 30, 100, 60]])


@pytest.mark.parametrize(
    ("results", "cause"),
    [
        ([box("cup", 5, 5, 9, 9, rotation=30) | {"original_width": None}], "'cup' is turned, so it needs"),
        ([CUP, TABLE | {"id": "cup", "from_name": "state"}], "the same id"),
        ([CUP, TABLE, ON | {"direction": "up"}], "direction is 'up'"),
        ([CUP, TABLE | {"to_name": "second"}], "several images"),
        ([CUP, CUP], "the same id"),
    ],
)
def test_a_bad_task_is_named(dataset, results, cause):
    with pytest.raises(InputError, match=rf"export\.json, task 7: .*{cause}"):
        read_dataset(dataset({"export.json": [task(*results)]}))


def test_an_export_without_boxes_is_refused(dataset):
    with pytest.raises(InputError, match="only rectangles are read"):
        read_dataset(dataset({"export.json": [task({"type": "polygonlabels"})]}))


def test_predictions_go_to_the_tool_and_come_back_as_truth(cli, tmp_path):
    (tmp_path / "photos").mkdir()
    Image.new("L", (4032, 30)).save(tmp_path / "photos" / "a&b.png")
    objects = [{"label": '<"café">', "box": [0.1, 2, 4000.37, 29], "track": 4}, {"label": "b", "box": [7, 0, 99, 30]}]
    rows = [{"subject": 0, "predicate": name, "object": 1} for name in ("on", "next to")]
    truth = {"id": "x", "image": str(tmp_path / "photos" / "a&b.png"), "width": 4032, "height": 30, "split": "val"}
    truth |= {"objects": objects, "relations": rows, "camera": "door"}
    predicted = truth | {part: [row | {"score": 0.5} for row in truth[part]] for part in ("objects", "relations")}
    write_graphs(from_records([predicted]), tmp_path / "predicted.jsonl")
    out = tmp_path / "review"

    for _ in range(2):  # both files are its own
        assert cli("convert", tmp_path / "predicted.jsonl", out, "--to", "label-studio").status == 0

    [written], view = json.loads((out / "tasks.json").read_bytes()), ElementTree.parse(out / "tasks.config.xml")
    assert written["data"]["image"] == "/data/local-files/?d=photos/a%26b.png"
    assert [row.get("labels") for row in written["predictions"][0]["result"]] == [None, None, ["on", "next to"]]
    assert [tag.get("value") for tag in view.iterfind("*/*")] == ['<"café">', "b", "next to", "on"]
    assert list(to_records(read_dataset(out))) == [predicted]
    exported = written | {"id": 1, "annotations": written["predictions"], "predictions": [1]}
    (out / "export.json").write_text(json.dumps([exported]), encoding="utf-8-sig")
    assert list(to_records(read_dataset(out))) == [truth]


@pytest.mark.parametrize(
    ("degrees", "expected"),
    [
        (90, [70, 30, 100, 70]),
        (-90, [100, -10, 130, 30]),
        (180, [60, 0, 100, 30]),
        (30, [85, 30, 134.64, 75.98]),
        (0.17, [99.91, 30, 140, 60.12]),
    ],
)
def test_a_turned_box_gives_the_upright_box_around_it(dataset, degrees, expected):
    turned = box("cup", 50, 25, 20, 25, rotation=degrees)  # 40 by 30 pixels, turned about the pixel 100, 30

    [graph] = read_dataset(dataset({"export.json": [task(turned)]}))

    assert graph.boxes.tolist() == [pytest.approx(expected)]


def test_the_class_comes_from_one_group_of_labels_whichever_was_clicked_first(dataset):
    full = CUP | {"from_name": "state", "value": CUP["value"] | {"rectanglelabels": ["full"]}}
    tasks = [task(full, CUP, TABLE, ON), task(CUP, full, TABLE, ON, id=8)]

    graphs = read_dataset(dataset({"export.json": tasks}))

    assert [graph.triplets() for graph in graphs] == [[("cup", "on", "table")]] * 2
    assert [row["objects"][0]["other_names"] for row in to_records(graphs)] == [["full"]] * 2


def test_an_export_whose_first_task_is_crowded_is_recognised(dataset):
    boxes = [CUP | {"id": f"cup{number}", "from_name": "label"} for number in range(300)]

    [graph] = read_dataset(dataset({"export.json": [{"annotations": [{"result": boxes}], "data": {"image": "a.jpg"}}]}))

    assert graph.num_nodes == 300


@pytest.fixture
def written(tmp_path):
    """Writes a graph of a 200 by 100 photo for Label Studio, and returns the whole record and its task."""

    def write(**keys):
        Image.new("L", (200, 100)).save(tmp_path / "a.png")
        record = {"id": "a", "image": str(tmp_path / "a.png"), "width": 200, "height": 100} | keys
        label_studio.write(from_records([record]), tmp_path / "tasks.json")
        return record, json.loads((tmp_path / "tasks.json").read_bytes())[0]

    return write


def exported(folder, task, results):
    (folder / "export.json").write_text(json.dumps([task | {"annotations": [{"result": results}]}]), encoding="utf-8")
    return next(to_records(read_dataset(folder / "export.json")))


def test_a_box_that_overshoots_is_written_within_its_image(written):
    _, task = written(objects=[{"label": "sky", "box": box} for box in ([-4, -1, 203, 50], [202, 90, 210, 104])])

    values = [result["value"] for result in task["predictions"][0]["result"]]
    places = [[value[key] for key in ("x", "y", "width", "height")] for value in values]
    assert places == [[0, 0, 100, 50], [100, 90, 0, 10]]


@pytest.fixture
def judged(written):
    return written(
        objects=[
            {"label": "man", "box": [0, 0, 50, 90]},
            {"label": "hat", "box": [9, 0, 30, 20], "not": ["cap", "cup"]},
        ],
        relations=[
            {"subject": 0, "predicate": "holding", "object": 1},
            {"subject": 0, "predicate": "wearing", "object": 1, "holds": False, "judge": 3},
            {"subject": 1, "predicate": "on", "object": 0, "holds": False},
        ],
        stray=[{"label": "dog", "box": [100, 10, 150, 60]}],
    )


def test_what_is_known_to_be_false_is_not_drawn_and_comes_back(judged, tmp_path):
    record, task = judged
    results = task["predictions"][0]["result"]

    assert [result.get("labels") for result in results] == [None, None, ["holding"]]
    assert list(to_records(read_dataset(tmp_path / "tasks.json"))) == [record]
    assert exported(tmp_path, task, results) == record


def test_the_annotator_overrules_what_was_known_to_be_false(judged, tmp_path):
    _, task = judged
    man, hat, arrow = task["predictions"][0]["result"]
    hat["value"]["rectanglelabels"] = ["cap"]

    record = exported(tmp_path, task, [hat, man, arrow | {"labels": ["wearing"]}])

    assert record["objects"][0]["not"] == ["cup"]
    assert record["relations"] == [
        {"subject": 1, "predicate": "wearing", "object": 0, "judge": 3},
        {"subject": 0, "predicate": "on", "object": 1, "holds": False},
    ]
    assert exported(tmp_path, task, [man])["relations"] == []


def test_deleting_a_box_with_many_false_relations_is_no_fault(written, tmp_path, capsys):
    false = [{"subject": 0, "predicate": f"claim {number}", "object": 1, "holds": False} for number in range(11)]
    _, task = written(objects=[{"label": "man", "box": [0, 0, 50, 90]}] * 2, relations=false)

    assert exported(tmp_path, task, task["predictions"][0]["result"][:1])["relations"] == []
    assert "missing object" not in capsys.readouterr().err
