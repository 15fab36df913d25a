import base64
import json
import re
from xml.etree import ElementTree

import networkx as nx
import pytest
from PIL import Image

from graphs.datasets.networks import from_networkx
from graphs.drawing import inspection
from graphs.drawing.looks import HIGHLIGHT

BOXES = [[0, 0, 20, 10], [0, 10, 40, 30]]


def line(image_id, split, subject, predicate="on", *, original=None, score=None, **fields):
    return {
        "id": image_id,
        "split": split,
        "objects": [{"label": subject, "box": BOXES[0], "original": original}, {"label": "mat", "box": BOXES[1]}],
        "relations": [{"subject": 0, "predicate": predicate, "object": 1, "score": score}],
    } | fields


def write(path, *lines):
    path.write_text("".join(json.dumps(item) + "\n" for item in lines), encoding="utf-8")
    return path


def texts_of(svg):
    return [element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]


@pytest.fixture
def data(tmp_path):
    Image.new("RGB", (40, 30), "teal").save(tmp_path / "photo.png")
    lines = line("a", "train", "cat"), line("b", "val", "cat"), line("c", "test", "dog", image="photo.png")
    return write(tmp_path / "graphs.jsonl", *lines, line("d", "test", "cat"))


@pytest.fixture
def exported(cli, tmp_path):
    """Each edge's attributes, by image and predicate."""

    def export(*arguments):
        outcome = cli("inspect", *arguments, "--out", tmp_path / "out.graphml")
        assert outcome.status == 0, outcome.err
        network = nx.read_graphml(tmp_path / "out.graphml")
        return {
            (network.nodes[node]["image_id"], edge["predicate"]): edge for node, _, edge in network.edges(data=True)
        }

    return export


def test_counts_are_those_of_the_shot_subsets(exported, data):
    found = {image_id: (edge["count"], edge["zero_shot"]) for (image_id, _), edge in exported(data).items()}

    assert found == {"a": (2, False), "b": (1, False), "c": (0, True), "d": (2, False)}


def test_a_perturbed_file_is_counted_as_it_was_before(exported, tmp_path):
    copies = line("t", "test", "dog"), line("u", "test", "cat")
    changed = line("hit", "train", "dog", original="cat"), line("miss", "train", "bus", original="cat")
    path = write(tmp_path / "perturbed.jsonl", *copies, *changed)

    found = {image_id: (edge["count"], edge["zero_shot"]) for (image_id, _), edge in exported(path).items()}

    assert found == {"hit": (0, True), "miss": (0, False), "t": (0, True), "u": (2, False)}
    assert list(exported(path, "--limit", 1)) == [("hit", "on")]


def test_predictions_take_their_split_and_counts_from_the_truth(exported, data, tmp_path):
    lines = line("a", None, "cat", score=1), line("c", None, "dog", score=0.5), line("d", None, "cat", "by", score=0.5)
    path = write(tmp_path / "predicted.jsonl", *lines, line("unknown", None, "cat", score=0.5))

    found = exported(path, "--truth", data, "--split", "test")

    assert {key: (edge["verdict"], edge["count"]) for key, edge in found.items()} == {
        ("c", "on"): ("right", 0),
        ("d", "by"): ("wrong", 0),
        ("d", "on"): ("missed", 2),
    }


def test_predictions_are_never_counted_as_training(exported, data, tmp_path):
    path = write(tmp_path / "predicted.jsonl", line("a", "train", "cat", score=0.5))

    assert "count" not in exported(path)["a", "on"]
    assert exported(path, "--counts", data)["a", "on"]["count"] == 2


def test_graphml_of_one_graph_goes_back_to_a_scene_graph(cli, tmp_path):
    path = write(tmp_path / "one.jsonl", line("é/1", "test", "<b>", "=1+1", original="a&b", score=0.25, width=40))

    cli("inspect", path, "--out", tmp_path / "one.graphml")
    graph = from_networkx(nx.read_graphml(tmp_path / "one.graphml", force_multigraph=True))

    assert graph.triplets() == [("<b>", "=1+1", "mat")]
    assert graph.vocabulary.objects[graph.original[0]] == "a&b"
    assert (graph.boxes.tolist(), graph.edge_score.tolist()) == (BOXES, [0.25])
    assert (graph.image_id, graph.split, graph.image_size.tolist()) == ("é/1", "test", [[40, 0]])


def test_a_picture_shows_the_first_graph_or_those_named(cli, data, tmp_path):
    out = tmp_path / "out.svg"

    def titles(*arguments):
        assert cli("inspect", data, "--out", out, *arguments).status == 0
        return [text for text in texts_of(out.read_bytes()) if text in ("a", "b", "c", "d")]

    assert titles() == ["a"]
    assert titles("--id", "d", "--id", "c") == ["d", "c"]
    assert out.read_bytes().count(b"<image ") == 1


def test_the_page_is_self_contained_and_escapes_names(cli, tmp_path):
    path = write(tmp_path / "odd.jsonl", line('"><i>', "train", "<b>", "<u>", original="<s>"), {"id": "empty"})

    outcome = cli("inspect", path, "--out", tmp_path / "page.html")

    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert (outcome.status, outcome.out) == (0, "")
    assert "no photo for" in outcome.err
    assert not re.search("<[bius]>", page)
    assert "&lt;b&gt;" in page
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    first, _ = re.findall(r'svg\+xml;base64,([^"]+)', page)
    assert {"<b>", "<u>", "was <s>"} <= set(texts_of(base64.b64decode(first)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "out.pdf"], ".png, .svg, .html, .graphml"),
        (["--out", "out.png", "--id", "cc"], "the id 'cc'; the nearest are 'c'"),
        (["--out", "photo.png"], "did not write it"),
        (["--out", "photo.png", "--force"], "is an input"),
        (["--out", "out.png", "--truth", "other.jsonl"], "has none of the ids"),
        (["--out", "out.png", "--counts", "other.jsonl"], "has no train split"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(cli, data, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "other.jsonl", line("z", "test", "cat"))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    outcome = cli("inspect", data, *arguments)

    assert outcome.status == 2
    assert message in outcome.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_photo_of_another_size_is_refused(cli, data, tmp_path):
    path = write(tmp_path / "resized.jsonl", line("a", "test", "cat", image="photo.png", width=80, height=60))

    assert "was the image resized?" in cli("inspect", path, "--out", tmp_path / "out.png").err


def test_what_a_file_cannot_hold_is_refused(cli, tmp_path, monkeypatch):
    many = write(tmp_path / "many.jsonl", *(line(str(number), "test", "cat") for number in range(21)))
    control = write(tmp_path / "control.jsonl", line("a", "test", "c\x01t"))
    monkeypatch.setattr(inspection, "MAX_GRAPHML_ROWS", 60)

    assert "at most 20 graphs" in cli("inspect", many, "--out", tmp_path / "out.png", "--limit", 99).err
    assert "63 objects and relations" in cli("inspect", many, "--out", tmp_path / "out.graphml").err
    assert "control character" in cli("inspect", control, "--out", tmp_path / "out.graphml").err


def test_a_prediction_that_the_truth_lacks_is_not_called_wrong(cli, data, tmp_path):
    path = write(tmp_path / "predicted.jsonl", line("d", None, "cat", "by", score=0.5))

    cli("inspect", path, "--truth", data, "--out", tmp_path / "page.html")

    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    texts = texts_of(base64.b64decode(re.findall(r'svg\+xml;base64,([^"]+)', page)[0]))
    assert ">not annotated</td>" in page
    assert {"? by", "? not annotated"} <= set(texts)
    assert "wrong" not in page + " ".join(texts)


@pytest.mark.parametrize(("unseen", "seen", "is_stressed"), [(2, 0, True), (3, 8, False), (3, 9, True)])
def test_zero_shot_relations_are_stressed_only_while_they_are_few(cli, tmp_path, unseen, seen, is_stressed):
    relations = [{"subject": 0, "predicate": name, "object": 1} for name in ["by"] * unseen + ["on"] * seen]
    path = write(tmp_path / "graphs.jsonl", line("a", "train", "cat"), line("b", "test", "cat", relations=relations))

    cli("inspect", path, "--id", "b", "--out", tmp_path / "out.svg")

    assert (HIGHLIGHT in (tmp_path / "out.svg").read_text(encoding="utf-8")) == is_stressed
