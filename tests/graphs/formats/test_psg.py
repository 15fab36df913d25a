import json

import pytest
from PIL import Image

from graphs.datasets.loading import read_dataset
from graphs.errors import InputError

IMAGE = {
    "image_id": "77",
    "file_name": "val2017/1.jpg",
    "pan_seg_file_name": "panoptic_val2017/1.png",
    "width": 100,
    "height": 80,
    "annotations": [{"bbox": [5, 8, 45, 38], "category_id": 0}, {"bbox": [0, 30, 90, 70], "category_id": 1}],
    "segments_info": [
        {"id": 11, "category_id": 0, "isthing": 1, "iscrowd": 0, "area": 900},
        {"id": 12, "category_id": 1, "isthing": 0, "iscrowd": 0, "area": 3000},
    ],
    "relations": [[0, 1, 0]],
}
PSG = {
    "thing_classes": ["zebra"],
    "stuff_classes": ["floor"],
    "predicate_classes": ["on"],
    "test_image_ids": ["77"],
    "data": [IMAGE, IMAGE | {"image_id": "78", "relations": []}],
}


def test_stuff_follows_things_and_boxes_are_corners(dataset):
    graphs = read_dataset(dataset({"psg.json": PSG}))

    assert graphs[0].triplets() == [("zebra", "on", "floor")]
    assert graphs[0].boxes.tolist() == [[5, 8, 45, 38], [0, 30, 90, 70]]
    assert graphs.split == ["test", "train"]


def test_test_ids_that_name_no_image_are_noted(dataset, capsys):
    assert read_dataset(dataset({"psg.json": PSG | {"test_image_ids": ["077", 78]}})).split == ["train", "test"]
    assert "left out 1 test or val ids that no image has" in capsys.readouterr().err


def test_an_id_written_as_a_float_keeps_its_split(dataset):
    images = [IMAGE | {"image_id": 77.0}, IMAGE | {"image_id": 78}]

    graphs = read_dataset(dataset({"psg.json": PSG | {"data": images, "val_image_ids": [78.0]}}))

    assert (graphs.image_id, graphs.split) == (["77", "78"], ["test", "val"])


def test_a_mask_is_never_taken_for_the_photo(dataset):
    folder = dataset({"psg.json": PSG})
    (folder / "panoptic_val2017").mkdir()
    Image.new("RGB", (100, 80)).save(folder / "panoptic_val2017" / "1.png")

    assert read_dataset(folder).image_path[0] == str(folder / "val2017" / "1.jpg")


def test_boxes_in_cocos_convention_are_refused(dataset):
    image = IMAGE | {"annotations": [{"bbox": [50, 40, 10, 10], "category_id": 0}] * 2}

    with pytest.raises(InputError, match=r"data\[0\]: .* x, y, width, height"):
        read_dataset(dataset({"psg.json": PSG | {"data": [image]}}))


def test_psg_survives_a_graph_file(dataset, cli):
    folder = dataset({"psg.json": PSG})

    assert cli("convert", folder, folder / "ours.jsonl").status == 0
    assert cli("convert", folder / "ours.jsonl", folder / "again.json", "--to", "psg").status == 0

    assert json.loads((folder / "again.json").read_bytes()) == PSG | {"val_image_ids": []}


def test_bbox_mode_is_honoured(dataset):
    image = IMAGE | {"annotations": [item | {"bbox_mode": 1} for item in IMAGE["annotations"]]}

    assert read_dataset(dataset({"psg.json": PSG | {"data": [image]}})).boxes[0].tolist() == [5, 8, 50, 46]


def test_a_file_of_any_name_is_read_without_its_relations_to_missing_objects(dataset, capsys):
    image = IMAGE | {"relations": [[0, 2, 0], [0, 1, 0], [-1, 1, 0]]}
    folder = dataset({"psg_train_val.json": PSG | {"data": [image]}})

    for path in (folder, folder / "psg_train_val.json"):
        assert read_dataset(path)[0].triplets() == [("zebra", "on", "floor")]
    assert "left out 2 relations that point at a missing object" in capsys.readouterr().err
