"""The forms in which `Run.predict` takes boxes, labels and scores."""

import json
from itertools import repeat

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence
from torchvision.tv_tensors import BoundingBoxes

from graphs.errors import InputError
from sgg import load

PHOTO = Image.new("RGB", (100, 80), "grey")
BOXES = [[10, 20, 40, 30], [0, 40, 100, 80]]


@pytest.fixture(scope="module")
def run(open_run):
    return load(open_run, device="cpu")


@pytest.mark.parametrize(
    ("box_format", "box"),
    [
        ("XYXY", [10, 20, 41, 30]),
        ("XYWH", [10, 20, 31, 10]),
        ("CXCYWH", [25.5, 25, 31, 10]),
        ("XYWHR", [10.0, 30, 10, 31, 90]),  # torchvision turns anticlockwise, about the first corner
        ("CXCYWHR", [25.5, 25, 10, 31, 90]),
        ("XYXYXYXY", [10.0, 25, 25, 20, 41, 25, 25, 30]),
    ],
)
def test_torchvision_s_boxes_are_read_in_their_format(run, box_format, box):
    boxes = BoundingBoxes([box], format=box_format, canvas_size=(80, 100))

    graphs = [run.predict(PHOTO, boxes=boxes), *run.predict([PHOTO], boxes=[boxes])]

    assert [graph.boxes.tolist() for graph in graphs] == [[pytest.approx([10, 20, 41, 30])]] * 2


def test_generators_give_what_lists_give(run):
    given = {"boxes": BOXES, "labels": run.vocabulary.objects[:2], "scores": [0.5, 0.25]}
    expected = run.predict([PHOTO], **{name: [column] for name, column in given.items()})

    graphs = run.predict([PHOTO], **{name: iter([iter(column)]) for name, column in given.items()})

    assert graphs[0].to_json() == expected[0].to_json()
    assert graphs[0].score.tolist() == [0.5, 0.25]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"boxes": BoundingBoxes(BOXES, format="XYXY", canvas_size=(100, 80))}, r"canvas_size is \(100, 80\)"),
        ({"boxes": BoundingBoxes(torch.ones(2, 4), format="XYWHR", canvas_size=(80, 100))}, "5 numbers, not 4"),
        ({"boxes": set(map(tuple, BOXES))}, "boxes must be .* not a set"),
        ({"boxes": [{10, 20, 40, 30}]}, "not a set"),
        ({"boxes": BOXES[0]}, "each of the boxes must be a list"),
        ({"boxes": 4}, "boxes must be a list"),
        ({"labels": {"cup", "table"}}, "labels must be .* not a set"),
        ({"labels": {0: "cup", 1: "table"}}, "labels must be a list"),
        ({"labels": repeat("cup")}, "more than 1,000,000"),
        ({"scores": torch.tensor(0.5)}, "scores must be a list"),
        ({"scores": np.float32(0.5)}, "scores must be a list"),
    ],
)
def test_what_cannot_be_matched_with_the_image_or_the_boxes_is_refused(run, given, cause):
    with pytest.raises(InputError, match=f"the image: .*{cause}"):
        run.predict(PHOTO, **{"boxes": BOXES} | given)


@pytest.mark.parametrize("suffix", ["gif", "tif"])
def test_a_loop_over_an_animation_reads_each_frame_and_is_told_so_once(run, tmp_path, capsys, suffix):
    frames = [Image.new("RGB", (100, 80), colour) for colour in ("red", "blue")]
    frames[0].save(tmp_path / f"a.{suffix}", save_all=True, append_images=frames[1:], duration=40)

    with Image.open(tmp_path / f"a.{suffix}") as animation:
        graphs = [run.predict(frame, boxes=BOXES) for frame in ImageSequence.Iterator(animation)]

    assert [graph.photo.getpixel((0, 0)) for graph in graphs] == [(255, 0, 0), (0, 0, 255)]
    assert capsys.readouterr().err.count("several frames") == 1


def test_scores_above_1_are_refused_from_python_and_in_a_file_unless_the_boxes_go_unused(run, open_run, cli, tmp_path):
    PHOTO.save(tmp_path / "a.png")
    line = {"id": "a", "image": "a.png", "objects": [{"box": box, "score": 90} for box in BOXES]}
    (tmp_path / "graphs.jsonl").write_text(json.dumps(line), encoding="utf-8")

    with pytest.raises(InputError, match="score 80, but scores must lie between 0 and 1"):
        run.predict(PHOTO, boxes=BOXES, scores=[1, 80])
    refused = cli("predict", open_run, tmp_path / "graphs.jsonl")
    assert (refused.status, "score 90" in refused.err) == (2, True)
    assert cli("predict", open_run, tmp_path / "graphs.jsonl", "--task", "sgdet").status == 0
