import json

import pytest
from PIL import Image

from graphs.datasets.loading import is_dataset, read_dataset
from graphs.errors import InputError

VOC = '<?xml version="1.0"?>\n<annotation verified="yes"><filename>a.jpg</filename></annotation>'
HICO = json.dumps({"annotation": [{"boxes_h": [[1, 1, 5, 9]]}], "objects": ["cup"]})
HICO_BY_IMAGE = json.dumps([{"file_name": "a.jpg", "annotations": [], "hoi_annotation": []}])
JSON_MIN = json.dumps([{"image": "a.jpg", "id": 1, "objects": [{"x": 5, "rectanglelabels": ["cup"]}]}])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xml", VOC, "Pascal VOC.*as a graph file"),
        ("Annotations/a.xml", VOC, "Pascal VOC"),
        ("instances_test2015.json", HICO, "HICO-DET.*as a graph file"),
        ("annotations/trainval_hico.json", HICO_BY_IMAGE, "HICO-DET"),
        ("export.json", JSON_MIN, "JSON-MIN.*export the project as JSON"),
    ],
    ids=lambda value: value[:24],
)
def test_a_format_without_a_reader_is_named_for_its_file_and_its_folder(tmp_path, name, content, cause):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(content, encoding="utf-8")

    for path in (tmp_path, tmp_path / name):
        assert is_dataset(path)
        with pytest.raises(InputError, match=cause):
            read_dataset(path)


def test_predict_does_not_pass_over_voc_s_boxes(cli, tmp_path):
    Image.new("L", (8, 8)).save(tmp_path / "a.jpg")
    (tmp_path / "a.xml").write_text(VOC, encoding="utf-8")

    outcome = cli("predict", "starter", tmp_path)

    assert outcome.status == 2
    assert "VOC" in outcome.err


def test_other_files_do_not_make_a_dataset_and_a_readable_one_comes_first(tmp_path):
    (tmp_path / "camera.xml").write_text("<settings/>", encoding="utf-8")
    assert not is_dataset(tmp_path)

    graph = {"id": "a", "objects": [{"box": [1, 1, 5, 9], "original_width": 4}], "hoi_annotation": []}
    (tmp_path / "a.xml").write_text(VOC, encoding="utf-8")
    (tmp_path / "graphs.jsonl").write_text(json.dumps(graph), encoding="utf-8")
    (tmp_path / "array.json").write_text(json.dumps([graph]), encoding="utf-8")
    assert read_dataset(tmp_path).image_id == read_dataset(tmp_path / "array.json").image_id == ["a"]


def test_a_video_is_not_taken_for_a_graph_file(tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"\0\0\0\x18ftypmp42\xff\xff")

    with pytest.raises(InputError, match="is a video"):
        read_dataset(tmp_path / "a.mp4")


def test_predict_tells_of_the_videos_in_a_folder(cli, tmp_path):
    (tmp_path / "gate.MOV").write_bytes(b"\0\0\0\x14ftypqt  ")

    outcome = cli("predict", "starter", tmp_path)

    assert "gate.MOV" in outcome.err
    assert "video" in outcome.err.replace(str(tmp_path), "")
