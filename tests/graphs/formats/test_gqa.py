import pytest
from PIL import Image

from graphs.core.records import to_records
from graphs.datasets.loading import read_dataset
from graphs.errors import InputError


def scene(target="6"):
    cat = {"name": "cat", "x": 5, "y": 8, "w": 40, "h": 30, "attributes": ["grey"]}
    mat = {"name": "mat", "x": 0, "y": 30, "w": 90, "h": 40, "attributes": [], "relations": []}
    objects = {"5": cat | {"relations": [{"name": "on", "object": target}]}, "6": mat}
    return {"width": 100, "height": 80, "weather": "sunny", "objects": objects}


def test_a_scene_keeps_all_that_it_holds(dataset):
    folder = dataset({"train_sceneGraphs.json": {"77": scene()}})

    assert list(to_records(read_dataset(folder))) == [
        {
            "id": "77",
            "image": str(folder / "images" / "77.jpg"),
            "width": 100,
            "height": 80,
            "split": "train",
            "weather": "sunny",
            "objects": [
                {"label": "cat", "box": [5, 8, 45, 38], "attributes": ["grey"]},
                {"label": "mat", "box": [0, 30, 90, 70]},
            ],
            "relations": [{"subject": 0, "predicate": "on", "object": 1}],
        }
    ]


def test_the_validation_file_is_the_test_split(dataset):
    assert read_dataset(dataset({"val_sceneGraphs.json": {"77": scene()}})).split == ["test"]


def test_a_relation_to_nothing_is_left_out_with_a_note(dataset, capsys):
    assert read_dataset(dataset({"val_sceneGraphs.json": {"77": scene("9")}}))[0].triplets() == []
    assert "left out 1 relations that point at a missing object" in capsys.readouterr().err


def test_the_image_is_trusted_over_the_stored_size(dataset, tmp_path, capsys):
    Image.new("RGB", (120, 90)).save(tmp_path / "77.png")

    graphs = read_dataset(dataset({"val_sceneGraphs.json": {"77": scene(), "78": scene()}}), images=tmp_path)

    assert graphs.image_size.tolist() == [[120, 90], [100, 80]]
    assert "replaces the stored one for '77'" in capsys.readouterr().err


GQA200_NAMES = {"ind_to_classes": ["__background__", "mat", "cat"], "ind_to_predicates": ["__background__", "on"]}
GQA200 = {
    "filenames_all": ["77.jpg"],
    "img_info_all": [{"width": 100, "height": 80}],
    "gt_boxes_all": [[[5, 8, 45, 38], [0, 0, 0, 0]]],
    "gt_classes_all": [[2, 1]],
    "relationships_all": [[[0, 1, 1], [0, 1, 1], [1, 1, 1]]],
}


def test_gqa200_keeps_its_flaws_and_has_no_background(dataset):
    graphs = read_dataset(dataset({"GQA_200_ID_Info.json": GQA200_NAMES, "GQA_200_Train.json": GQA200}))

    assert graphs[0].triplets() == [("cat", "on", "mat"), ("cat", "on", "mat"), ("mat", "on", "mat")]
    assert graphs.boxes.tolist() == [[5, 8, 45, 38], [0, 0, 0, 0]]
    assert (graphs.image_id, graphs.split, graphs.vocabulary.objects) == (["77"], ["train"], ("cat", "mat"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"filenames_all": []}, "differ in length"),
        ({"gt_classes_all": [[2]]}, "image '77.jpg': 2 boxes, but 1 classes"),
        ({"gt_classes_all": [[2, 0]]}, "no class has the id 0"),
        ({"relationships_all": [[[0, 2, 1]] * 11]}, "11 relations that point at a missing object"),
    ],
)
def test_gqa200_lists_that_disagree_are_refused(dataset, change, cause):
    with pytest.raises(InputError, match=cause):
        read_dataset(dataset({"GQA_200_ID_Info.json": GQA200_NAMES, "GQA_200_Test.json": GQA200 | change}))
