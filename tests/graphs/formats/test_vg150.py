import json

import h5py
import numpy as np
import pytest
from PIL import Image

from graphs.core.records import to_records
from graphs.datasets.loading import read_dataset
from graphs.errors import InputError

NAMES = {"idx_to_label": {"2": "mat", "1": "cat"}, "idx_to_predicate": {"31": "on"}}


@pytest.fixture
def vg150(dataset):
    """Every row has a cat and a mat, and "mat on cat" unless it is in `unrelated`. Ids start at 1591."""

    def write(codes, *, unrelated=(), names=NAMES, dtype=np.int32, suffix=""):
        count = len(codes)
        ids = range(1591, 1591 + count + sum(bad < 1591 + count + 4 for bad in (1592, 1722, 4616, 4617)))
        images = [{"image_id": number, "width": 800, "height": 600} for number in ids]
        folder = dataset({f"VG-SGG-dicts{suffix}.json": names, "image_data.json": images})
        rows = np.arange(count)
        edges = np.where(np.isin(rows, unrelated), -1, rows)
        arrays = {
            "split": codes,
            "img_to_first_box": 2 * rows,
            "img_to_last_box": 2 * rows + 1,
            "img_to_first_rel": edges,
            "img_to_last_rel": edges,
            "boxes_1024": [[100, 50, 41, 20], [1000, 700, 100, 200]] * count,
            "labels": [[1], [2]] * count,
            "relationships": np.stack([2 * rows + 1, 2 * rows], axis=1),
            "predicates": [[31]] * count,
            "attributes": [[7] + [0] * 9, [0] * 10] * count,
        }
        with h5py.File(folder / f"VG-SGG{suffix}.h5", "w") as file:
            for key, values in arrays.items():
                file[key] = np.asarray(values, dtype=dtype)
        return folder

    return write


@pytest.mark.parametrize("dtype", [np.int16, np.int64])
def test_boxes_are_truncated_scaled_and_clipped_and_rows_become_local(vg150, dtype):
    graph = read_dataset(vg150([2, 2], dtype=dtype))[1]

    assert graph.image_id == "1593"  # 1592 is corrupt, and has no row
    assert graph.boxes.tolist() == [[61.71875, 31.25, 93.75, 46.875], [742.1875, 468.75, 800, 600]]
    assert graph.edge_index.tolist() == [[1], [0]]
    assert graph.triplets() == [("mat", "on", "cat")]


def test_validation_is_the_first_5000_after_the_filter(vg150):
    graphs = read_dataset(vg150([0] * 5004 + [2, 2], unrelated=[0, 7, 5005]))

    assert graphs.split == ["val"] * 5000 + ["train"] * 2 + ["test"]
    assert graphs.image_id[-1] == str(1591 + 5004 + 4)


def test_a_small_subset_keeps_its_training_images(vg150, capsys):
    assert read_dataset(vg150([0, 0, 2])).split == ["train", "train", "test"]
    assert "too small" in capsys.readouterr().err


def test_boxes_scale_to_the_image_where_the_stored_size_is_wrong(vg150):
    folder = vg150([2, 2])
    (folder / "VG_100K_2").mkdir()
    Image.new("RGB", (512, 384)).save(folder / "VG_100K_2" / "1593.jpg")

    graphs = read_dataset(folder)

    assert graphs.image_size.tolist() == [[800, 600], [512, 384]]  # the missing image keeps its row
    assert graphs[1].boxes[0].tolist() == [39.5, 20, 60, 30]


def test_boxes_are_not_scaled_to_an_unknown_size(vg150):
    folder = vg150([2])
    (folder / "image_data.json").write_text('[{"image_id": 1, "width": null, "height": 600}]', encoding="utf-8")

    with pytest.raises(InputError, match=r"id '1': neither image_data\.json nor an image gives the size"):
        read_dataset(folder)


def test_attributes_are_kept(vg150):
    folder = vg150([2], names=NAMES | {"idx_to_attribute": {"7": "grey"}}, suffix="-with-attri")

    assert [item.get("attributes") for item in next(to_records(read_dataset(folder)))["objects"]] == [["grey"], None]


def test_an_image_list_of_another_length_is_refused(vg150):
    folder = vg150([2, 2])
    (folder / "image_data.json").write_text(json.dumps([{"image_id": 1, "width": 8, "height": 6}]), encoding="utf-8")

    with pytest.raises(InputError, match=r"lists 1 images .* has 2 rows"):
        read_dataset(folder)


def test_damaged_arrays_are_refused(vg150):
    file = vg150([2]) / "VG-SGG.h5"
    with h5py.File(file, "a") as stored:
        del stored["labels"]
    with pytest.raises(InputError, match="the key 'labels' is missing"):
        read_dataset(file.parent)

    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(InputError, match=r"VG-SGG\.h5: "):
        read_dataset(file.parent)


def test_the_real_vocabulary(vg150, real_data):
    graphs = read_dataset(vg150([2], names=json.loads((real_data / "vg150" / "VG-SGG-dicts.json").read_bytes())))

    assert (len(graphs.vocabulary.objects), len(graphs.vocabulary.predicates)) == (150, 50)
    assert graphs[0].triplets() == [("animal", "on", "airplane")]


def test_fractional_boxes_are_not_truncated(vg150):
    folder = vg150([2])
    with h5py.File(folder / "VG-SGG.h5", "a") as stored:
        del stored["boxes_1024"]
        stored["boxes_1024"] = [[128.5, 65, 65, 2.5]] * 2

    assert (read_dataset(folder).boxes[0] * 1024 / 800).tolist() == [96, 63.75, 161, 66.25]


def test_the_ids_of_visual_genome_s_corrupt_images_are_free_in_other_files(vg150):
    folder = vg150([2, 2])
    images = [{"image_id": number, "width": 800, "height": 600} for number in (1592, 1722)]
    (folder / "image_data.json").write_text(json.dumps(images), encoding="utf-8")

    assert read_dataset(folder).image_id == ["1592", "1722"]
