import json
import math
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphs.core.records import from_records, to_records
from graphs.datasets import graph_file
from graphs.datasets.graph_file import read_graphs, write_graphs
from graphs.errors import InputError

CUP, TABLE = {"label": "café cup", "box": [40, 30, 90.5, 95]}, {"label": "机", "box": [0, 80, 500, 375]}
ON = {"subject": 0, "predicate": "on", "object": 1}
LINE = {"id": "17", "image": "images/17.jpg", "split": "val", "objects": [CUP, TABLE], "relations": [ON]}
LINES = [LINE, LINE | {"id": "18"}]


def text_of(lines):
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)


def rewritten(folder, content):
    """The lines that come out when `content` is read and written."""
    (folder / "in.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
    write_graphs(read_graphs(folder / "in.jsonl"), folder / "out.jsonl")
    return [json.loads(line) for line in (folder / "out.jsonl").read_bytes().splitlines()]


def test_flaws_scores_and_unknown_keys_survive(tmp_path):
    objects = [CUP | {"score": 0.1, "original": "mug", "mask": [1, {"a": None}]}, {"box": [-3, 5, -3, 900]}]
    relations = [ON, ON, ON | {"object": 0, "score": 1e-07, "by": "hand"}]
    lines = [
        LINE | {"objects": objects, "relations": relations, "width": 500, "height": 375, "perturbation": {"k": 5}},
        {"id": "empty", "objects": [], "relations": []},
    ]

    assert rewritten(tmp_path, text_of(lines)) == lines


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + text_of(LINES),
        text_of(LINES).replace("\n", "\r\n"),
        "\n" + text_of(LINES).replace("\n", "\n  \n"),
        text_of(LINES).rstrip(),
        "\ufeff\n" + json.dumps(LINES, indent=2),
        json.dumps(LINES),
        text_of([LINE | {"id": 17, "split": "Validation"}, LINE | {"id": 18, "image": "images\\17.jpg"}]),
        text_of([LINE, LINES[1] | {"objects": [CUP | {"label": " Cafe\u0301 Cup "}, TABLE], "width": None}]),
        text_of([LINE, LINES[1] | {"relations": [{"subject": "0", "predicate": "ON", "object": 1.0}]}]),
    ],
)
def test_files_as_people_save_them_give_the_clean_result(tmp_path, text):
    assert rewritten(tmp_path, text) == LINES


def test_a_whole_number_is_one_id_however_it_is_written():
    assert from_records({"id": value} for value in (17.0, 18, 1.5, "19.0")).image_id == ["17", "18", "1.5", "19.0"]


def test_a_graph_may_hold_only_stray_boxes(tmp_path):
    line = {"id": "1", "stray": [{"label": "cup", "box": [0, 0, 9, 9]}]}
    (tmp_path / "graphs.jsonl").write_text(json.dumps(line), encoding="utf-8")

    assert list(to_records(read_graphs(tmp_path / "graphs.jsonl"))) == [line | {"objects": [], "relations": []}]


def test_one_indented_graph_is_a_file(tmp_path):
    assert rewritten(tmp_path, json.dumps(LINE, indent=2)) == [LINE]


def test_a_file_written_elsewhere_still_finds_its_images(tmp_path):
    rewritten(tmp_path, text_of(LINES))
    (tmp_path / "deep" / "er").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "deep" / "er")

    write_graphs(read_graphs(tmp_path / "in.jsonl").chunks(1), tmp_path / "link" / "moved.jsonl")

    assert read_graphs(tmp_path / "link" / "moved.jsonl").image_path == [str(tmp_path / "images" / "17.jpg")] * 2


def test_a_failed_write_keeps_the_former_file(tmp_path):
    def failing():
        yield from_records(LINES)
        raise KeyboardInterrupt

    (tmp_path / "out.jsonl").write_bytes(b"former")
    with pytest.raises(KeyboardInterrupt):
        write_graphs(failing(), tmp_path / "out.jsonl")

    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"former"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": 17}, "the id '17' is already used by line 1"),
        ({"id": " "}, "id: String should have at least 1 character"),
        ({"split": "holdout"}, "split is 'holdout'; it must be train, val or test"),
        ({"width": 0}, "width: Input should be greater than 0"),
        ({"objects": [CUP | {"box": [0, 0, math.nan, 1]}]}, "objects[0].box[2]: Input should be a finite number"),
        ({"objects": [CUP | {"box": [0, 0, 1]}]}, "objects[0].box: List should have at least 4 items"),
        ({"objects": [{"label": "cup"}]}, "objects[0].box: Field required"),
        ({"objects": [CUP | {"label": ""}]}, "objects[0].label: String should have"),
        ({"relations": [ON | {"score": math.nan}]}, "relations[0].score: Input should be a finite number"),
        ({"relations": [ON | {"object": 2}]}, "relations[0].object is 2, but there are 2 objects, numbered from 0"),
        ({"relations": [ON | {"subject": -1}]}, "relations[0].subject is -1"),
        ({"relations": [ON | {"subject": "cup"}]}, "relations[0].subject: Input should be a valid integer"),
        ({"objects": [CUP | {"box": [50, 60, 20, 20]}] * 2}, "2 of 4 boxes end before they start"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(tmp_path, change, message):
    with pytest.raises(InputError) as error:
        rewritten(tmp_path, text_of([LINE, LINES[1] | change]))

    assert str(error.value).startswith(f"{tmp_path / 'in.jsonl'}, line 2: {message}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text_of(LINES)[:-9], "line 2: not valid JSON"),
        (text_of(LINES).encode("utf-16"), "is not UTF-8 text"),
        (json.dumps([LINE, 5]), "entry 2: Input should be a valid dictionary"),
        ('{"images": [], "annotations": []}', "line 1: not a graph"),
        ('{"id": 1, "deep": ' + "[" * 5000, "line 1: not valid JSON: recursion limit"),
        (text_of([{"id": 1, "objects": [{"box": [0.1, 0.1, 0.5, 1]}]}]), "line 1: the boxes lie between 0 and 1"),
        (text_of([{"id": 1, "objects": [{"box": [-0.01, 0.1, 1.002, 1]}]}]), "line 1: .* fractions of the image"),
        (text_of([{"id": 1, "image": "a.jpg", "boxes": [[1, 2, 3, 4]]}]), "line 1: not a graph.*'boxes'"),
        (text_of([{"id": 1, "bbox": [1, 2, 3, 4]}]), "line 1: not a graph.*'bbox'"),
        (text_of([{"id": 1, "objects": [CUP, TABLE], "relationships": [ON]}]), "not a graph.*'relationships'"),
        (text_of([LINE | {"objects": [CUP, TABLE | {"rotation": 30}]}]), r"objects\[1\]: rotation is 30"),
        (text_of([LINE | {"box_format": "cxcywh"}]), "line 1: box_format is 'cxcywh'"),
        (text_of([LINE | {"width": 62, "height": 47}]), "id '17': .* too large for an image of 62×47"),
    ],
    ids=range(13),
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        rewritten(tmp_path, content)


def test_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(graph_file, "MAX_LINE_LENGTH", 100)
    with pytest.raises(InputError, match="line 1: longer than the limit of 100 characters"):
        rewritten(tmp_path, text_of(LINES))
    assert rewritten(tmp_path, json.dumps(LINES)) == LINES

    monkeypatch.setattr(graph_file, "MAX_ARRAY_LENGTH", 200)
    with pytest.raises(InputError, match="an array longer than the limit of 200 characters"):
        rewritten(tmp_path, json.dumps(LINES))


NAMES = st.sampled_from(["cup", "<b>", "=1+1", "a/b", "été", "猫", "two\nlines", "a\u2028b"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=5,
)
SCORES = st.integers(0, 1000).map(lambda number: number / 1000)


@st.composite
def lines(draw):
    pairs = st.lists(st.integers(20, 99999).map(lambda number: number / 10), min_size=4, max_size=4).map(sorted)
    node = st.fixed_dictionaries({"box": pairs}, optional={"label": NAMES, "score": SCORES, "note": JSON})
    drawn = []
    for number in range(draw(st.integers(1, 3))):
        objects = draw(st.lists(node, max_size=3))
        index = st.integers(0, max(0, len(objects) - 1))
        edge = st.fixed_dictionaries({"subject": index, "predicate": NAMES, "object": index}, optional={"note": JSON})
        relations = draw(st.lists(edge, max_size=3)) if objects else []
        drawn.append({"id": str(number), "objects": objects, "relations": relations, "note": draw(JSON)})
    return drawn


@settings(max_examples=20)
@given(lines())
def test_any_file_survives_a_round_trip(drawn):
    with tempfile.TemporaryDirectory() as folder:
        assert rewritten(Path(folder), text_of(drawn)) == drawn


@given(st.sampled_from([*LINE, "width", "height"]), JSON)
def test_any_value_is_read_consistently_or_refused_with_a_message(key, value):
    with suppress(InputError):
        records = list(to_records(from_records([LINE | {key: value}])))
        assert list(to_records(from_records(records))) == records
