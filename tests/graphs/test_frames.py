import pytest
from PIL import Image

from graphs.core.boxes import misread_boxes
from graphs.core.frames import refuse_oversized
from graphs.core.records import from_records
from graphs.datasets.graph_file import read_graphs, write_graphs
from graphs.datasets.loading import read_dataset
from graphs.errors import InputError
from graphs.images.reading import sized_images, with_image_sizes

BOXES = [[10, 10, 60, 50], [40, 30, 101, 80], [0, 50, 70, 75]]


def line(number, boxes=BOXES, *, scale=1, **keys):
    return {"id": number, "objects": [{"box": [scale * value for value in box]} for box in boxes], **keys}


def stray(box):
    return {"label": "dog", "box": box}


@pytest.fixture
def image(tmp_path):
    Image.new("L", (100, 80)).save(tmp_path / "a.png")
    return str(tmp_path / "a.png")


def test_a_few_reversed_corners_are_ordered_and_many_are_refused(image):
    few = from_records([line(1, [[60, 10, 10, 50], *BOXES, *BOXES])])
    many = from_records([line(1, [[60, 10, 10, 50], BOXES[1]], image=image)])

    assert (few.boxes[0].tolist(), misread_boxes(few.boxes)) == ([10, 10, 60, 50], None)
    assert "width, height, or have reversed corners" in misread_boxes(many.boxes)[1]
    with pytest.raises(InputError, match="end before they start"):
        with_image_sizes(many)


@pytest.mark.parametrize(("scale", "cause"), [(8, "far too large"), (2, "far too large"), (0.01, "fractions")])
def test_boxes_at_another_scale_than_their_image_are_refused(image, scale, cause):
    with pytest.raises(InputError, match=f"id '1': .*{cause}"):
        with_image_sizes(from_records([line(1, scale=scale, image=image)]))


def test_single_images_in_the_wrong_frame_are_found_among_good_ones_but_a_stray_box_passes(image):
    lines = [line(number, scale={3: 8, 5: 0.01}.get(number, 1), image=image) for number in range(20)]
    lines[7] = line(7, [*BOXES, [0, 0, 900, 900]], image=image)

    assert list(sized_images(from_records(lines))[1]) == [3, 5]


def test_stray_boxes_in_fractions_are_refused_in_a_file_however_many_objects_are_in_pixels(tmp_path):
    lines = [line(1), line(2, stray=[]), line(3, stray=[stray([0.1, 0.1, 0.6, 0.5])])]
    write_graphs(from_records(lines), tmp_path / "a.jsonl")

    with pytest.raises(InputError, match=r"line 3: stray: .* fractions of the image"):
        read_graphs(tmp_path / "a.jsonl")


def test_one_image_s_stray_boxes_in_fractions_are_found_among_good_ones(tmp_path, image):
    lines = [line(number, image=image, stray=[stray(box) for box in BOXES]) for number in range(5)]
    lines[1]["stray"].append(stray([0, 0, 0.5, 1]))  # a speck in the corner
    lines[3]["stray"] = [stray([0.1, 0.1, 0.6, 0.5])]
    write_graphs(from_records(lines), tmp_path / "a.jsonl")

    _, faults = sized_images(read_graphs(tmp_path / "a.jsonl"))

    assert list(faults) == [3]
    assert "stray: the boxes lie between 0 and 1" in faults[3]


def test_reading_refuses_many_images_that_overshoot_twice_but_not_one():
    graphs = from_records(line(number, scale=2, width=100, height=80) for number in range(11))

    assert len(refuse_oversized(graphs.select([0]))) == 1
    with pytest.raises(InputError, match="22 of 33 boxes leave their images"):
        refuse_oversized(graphs)


@pytest.mark.parametrize(
    ("name", "worst", "objects"),
    [("vrd-benchmark", "9210906893_4102aa74c8_b", 33165), ("gqa-graphs", "2414404", 93878)],
)
def test_real_data_opens_whole_and_so_does_its_worst_image(real_data, name, worst, objects):
    graphs = read_dataset(real_data / name)

    assert len(graphs.y) == objects
    assert refuse_oversized(graphs.select([graphs.image_id.index(worst)])).image_id == [worst]
