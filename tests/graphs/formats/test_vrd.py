import pytest
from PIL import Image

from graphs.datasets.loading import dataset_files, read_dataset
from graphs.errors import InputError

CAT, MAT = {"category": 0, "bbox": [8, 38, 5, 45]}, {"category": 1, "bbox": [30, 70, 0, 90]}
NAMES = {"objects.json": ["cat", "mat", "unused"], "predicates.json": ["on", "under"]}
ROWS = [{"predicate": 0, "subject": CAT, "object": MAT}, {"predicate": 1, "subject": MAT, "object": CAT}]


def test_boxes_are_reordered_and_equal_objects_merged(dataset):
    graphs = read_dataset(dataset(NAMES | {"annotations_train.json": {"a.jpg": ROWS, "empty.jpg": []}}))

    assert graphs[0].boxes.tolist() == [[5, 8, 45, 38], [0, 30, 90, 70]]
    assert graphs[0].triplets() == [("cat", "on", "mat"), ("mat", "under", "cat")]
    assert (graphs.image_id, graphs.split, graphs[1].num_nodes) == (["a", "empty"], ["train", "train"], 0)
    assert graphs.vocabulary.objects == ("cat", "mat", "unused")


def test_a_byte_order_mark_changes_nothing(dataset):
    folder = dataset(NAMES | {"annotations_train.json": {"a.jpg": ROWS}})
    clean = read_dataset(folder).digest()
    for file in folder.iterdir():
        file.write_text(file.read_text(encoding="utf-8"), encoding="utf-8-sig")

    assert read_dataset(folder).digest() == clean


def test_an_image_that_is_a_gif_on_disk_is_found_and_gives_the_size(dataset):
    folder = dataset(NAMES | {"annotations_test.json": {"a.jpg": ROWS}})
    gif = folder / "sg_dataset" / "sg_test_images" / "a.gif"
    gif.parent.mkdir(parents=True)
    Image.new("P", (100, 80)).save(gif)

    graphs = read_dataset(folder)

    assert (graphs.image_path, graphs.image_size.tolist()) == ([str(gif)], [[100, 80]])


def test_one_annotation_file_is_its_split(dataset):
    folder = dataset(NAMES | {"annotations_train.json": {"a.jpg": ROWS}, "annotations_test.json": {"b.jpg": ROWS}})

    assert read_dataset(folder).split == ["train", "test"]
    assert read_dataset(folder / "annotations_test.json").image_id == ["b"]
    assert set(dataset_files(folder)) == set(folder.iterdir())


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"predicate": -1, "subject": CAT, "object": MAT}, "no predicate has the id -1"),
        ({"predicate": 0, "subject": CAT}, "the key 'object' is missing"),
        ("on", "not laid out as this format is"),
    ],
)
def test_a_bad_entry_is_named(dataset, row, cause):
    with pytest.raises(InputError, match=f"annotations_test.json, image 'a.jpg': {cause}"):
        read_dataset(dataset(NAMES | {"annotations_test.json": {"a.jpg": [row]}}))


def test_a_download_that_was_cut_short_is_refused(dataset):
    folder = dataset(NAMES | {"annotations_test.json": {"a.jpg": ROWS, "b.jpg": ROWS}})
    file = folder / "annotations_test.json"
    file.write_bytes(file.read_bytes()[:-30])

    with pytest.raises(InputError, match=r"annotations_test\.json: not valid JSON, or cut short"):
        read_dataset(folder)


def test_a_split_that_is_a_list_is_refused_rather_than_read_as_empty(dataset):
    folder = dataset(NAMES | {"annotations_train.json": [{"a.jpg": ROWS}], "annotations_test.json": {"b.jpg": ROWS}})

    with pytest.raises(InputError, match=r"annotations_train\.json: .* one JSON object"):
        read_dataset(folder)


def test_the_files_that_are_missing_are_named(dataset):
    with pytest.raises(InputError, match=r"not its objects\.json or predicates\.json"):
        read_dataset(dataset({"annotations_test.json": {}}))


def test_the_real_photos_are_found_and_hold_their_boxes(real_data):
    graphs = read_dataset(real_data / "vrd" / "annotations_test.json")
    found = graphs.select(graphs.image_size[:, 0].nonzero().flatten())

    assert len(found) == 60
    assert (found.boxes[:, 2:] <= found.image_size[found.node_graph] + 1).all()
