import pytest
from PIL import ExifTags, Image

from graphs.datasets.loading import read_dataset
from graphs.errors import InputError

FILE = "_annotations.coco.json"
ROW = {"id": 0, "image_id": 1, "subject_id": 11, "object_id": 10, "predicate_id": 1}
MAT = {"id": 10, "image_id": 1, "category_id": 2, "bbox": [0, 30, 90, 40]}
COCO = {
    "images": [{"id": 1, "file_name": "a.jpg", "width": 100, "height": 80}],
    "categories": [{"id": 0, "name": "cat"}, {"id": 2, "name": "mat"}],
    "rel_categories": [{"id": 0, "name": "__background__"}, {"id": 1, "name": "on"}],
    "annotations": [MAT, {"id": 11, "image_id": 1, "category_id": 0, "bbox": [5, 8, 40, 30]}],
    "rel_annotations": [ROW, ROW | {"predicate_id": 0}],
}


def test_relations_name_annotation_ids_and_background_is_known_by_name(dataset):
    folder = dataset({f"valid/{FILE}": COCO})

    [graph] = read_dataset(folder)

    assert graph.triplets() == [("cat", "on", "mat")]
    assert graph.boxes.tolist() == [[0, 30, 90, 70], [5, 8, 45, 38]]
    assert (graph.image_id, graph.split, graph.image_path) == ("1", "val", str(folder / "valid" / "a.jpg"))


def test_plain_predicate_names_are_numbered_from_one(dataset):
    [graph] = read_dataset(dataset({FILE: COCO | {"rel_categories": ["on", "by"], "rel_annotations": [ROW]}}))

    assert (graph.triplets(), graph.split) == ([("cat", "on", "mat")], "")


def test_ids_that_restart_in_each_split_are_told_apart(dataset):
    folder = dataset({f"train/{FILE}": COCO, f"test/{FILE}": COCO})

    assert read_dataset(folder).image_id == ["test-1", "train-1"]
    assert read_dataset(folder / "test").split == read_dataset(folder / "test" / FILE).split == ["test"]


def test_a_word_of_a_folder_s_name_gives_its_split(dataset):
    splits = {"Train2017": "train", "my_test": "test", "val2017": "val", "contest": "", "train_val": ""}
    folder = dataset({f"{name}/{FILE}": COCO for name in splits})

    assert {name: read_dataset(folder / name).split[0] for name in splits} == splits


def test_linked_splits_keep_their_names_and_their_own_images(dataset, tmp_path):
    store = dataset({f"{split}/data/{FILE}": COCO for split in ("test", "train", "val")})
    (tmp_path / "links").mkdir()
    for split in ("test", "train", "val"):
        (tmp_path / "links" / split).symlink_to(store / split / "data")
    for split in ("train", "val"):
        (store / split / "data" / "a.jpg").touch()

    graphs = read_dataset(tmp_path / "links")

    assert graphs.image_id == ["test-1", "train-1", "val-1"]
    assert graphs.image_path == [str(store / split / "data" / "a.jpg") for split in ("test", "train", "val")]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rel_annotations": [ROW | {"subject_id": 0}] * 11}, "11 relations that point .* ids and positions"),
        ({"rel_annotations": [ROW | {"predicate_id": 5}]}, "no predicate has the id 5"),
        ({"annotations": [MAT | {"image_id": 4}]}, r"annotations\[0\]: no image has the id 4"),
        ({"annotations": [MAT, MAT]}, r"annotations\[1\]: repeats the id 10"),
        ({"categories": [*COCO["categories"], {"id": 0, "name": "dog"}]}, "category id 0 names both 'cat' and 'dog'"),
        ({"images": COCO["images"] * 2}, r"images\[1\] repeats the id 1"),
        ({"annotations": [MAT | {"bbox_mode": 4}]}, r"annotations\[0\]: bbox_mode is 4"),
        ({"annotations": [MAT | {"bbox": [5, 5, 9, 9, 30]}]}, "rotated boxes"),
        ({"annotations": [MAT | {"attributes": {"rotation": 12.5}}], "rel_annotations": []}, "rotation is 12.5"),
    ],
)
def test_broken_references_are_named(dataset, change, cause):
    with pytest.raises(InputError, match=cause):
        read_dataset(dataset({FILE: COCO | change}))


def test_plain_coco_gives_boxes_but_relations_under_another_key_are_not_dropped(dataset):
    plain = {key: COCO[key] for key in ("images", "categories", "annotations")}

    assert repr(read_dataset(dataset({FILE: plain}))) == "GraphSet(1 graphs, 2 objects, 0 relations)"
    with pytest.raises(InputError, match="it has 'relationships'"):
        read_dataset(dataset({FILE: plain | {"relationships": [ROW]}}))


def test_a_relation_to_a_missing_object_is_left_out_and_counted(dataset, capsys):
    [graph] = read_dataset(dataset({FILE: COCO | {"rel_annotations": [ROW | {"subject_id": 0}, ROW]}}))

    assert graph.triplets() == [("cat", "on", "mat")]
    assert "left out 1 relations that point at a missing object" in capsys.readouterr().err


def test_files_of_any_name_are_known_by_their_keys_and_give_their_split(dataset):
    long = COCO | {"images": [{"id": number, "file_name": f"{number}.jpg"} for number in range(1, 2000)]}
    folder = dataset({"annotations_train.json": long, "annotations/Val2017.JSON": COCO, "notes.json": {"images": 2}})

    assert read_dataset(folder).image_id[-2:] == ["train-1999", "val-1"]
    assert read_dataset(folder / "annotations_train.json")[0].triplets() == [("cat", "on", "mat")]
    with pytest.raises(InputError, match=r"several datasets: .*'train_v2\.json'"):
        read_dataset(dataset({"train_v2.json": COCO}))


def test_bbox_mode_is_honoured(dataset):
    items = [MAT | {"bbox_mode": 0}, MAT | {"id": 11, "bbox_mode": 1}]

    assert read_dataset(dataset({FILE: COCO | {"annotations": items}})).boxes.tolist() == [
        [0, 30, 90, 40],
        [0, 30, 90, 70],
    ]


@pytest.mark.parametrize(
    ("size", "orientation", "cause"), [((100, 80), 6, "upright frame"), ((200, 160), 1, "resized")]
)
def test_boxes_for_another_size_than_the_photo_shows_are_refused(dataset, size, orientation, cause):
    folder, exif = dataset({FILE: COCO}), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.new("L", size).save(folder / "a.jpg", exif=exif)

    with pytest.raises(InputError, match=f"the size given is 100×80, .*{cause}"):
        read_dataset(folder)
