"""The sure graph, and what a program gets from `Run.predict`."""

import copy
import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch_geometric.data import Batch

import sgg
from graphs import InputError, SceneGraph, from_records, read_graphs, write_graphs
from graphs.core.records import to_records
from graphs.drawing.figures import Drawing
from graphs.drawing.looks import object_names, relation_arrow
from graphs.drawing.marks import edges_in_order
from sgg.prediction.command.outputs import print_sure
from sgg.prediction.predicted import PredictedGraph, _Rule
from sgg.prediction.predictor import Predictor
from sgg.prediction.sure import sure_graph


def record(objects, relations, name="a"):
    return {
        "id": name,
        "objects": [dict(zip(("label", "box", "score", "track"), item, strict=False)) for item in objects],
        "relations": [
            dict(zip(("subject", "predicate", "object", "score", "note"), row, strict=False)) for row in relations
        ],
    }


def sure_lines(objects, relations, *, detected, threshold=0.1):
    graphs = sure_graph(from_records([record(objects, relations)]), threshold, detected=detected)
    return graphs[0].to_text().splitlines()


def test_a_detected_thing_has_one_name_and_given_boxes_are_never_merged():
    objects = [
        ("person", [0, 0, 50, 100], 0.5),
        ("man", [2, 2, 50, 100], 1),
        ("man", [5, 0, 40, 40], 0.4),  # his upper half
        ("hat", [10, 0, 30, 10], 0.8),
        ("horse", [0, 60, 200, 200], 0.5),
        ("dust", [300, 0, 310, 10], 0.11),
    ]
    relations = [(0, "on", 1, 0.9), (1, "wearing", 3, 0.5), (0, "riding", 4, 0.8), (1, "riding", 4, 0.3)]
    relations += [(2, "near", 1, 0.3), (5, "near", 1, 1)]

    assert sure_lines(objects, relations, detected=True) == ["man wearing hat (0.40)", "man riding horse (0.15)"]
    assert sure_lines(objects, relations, detected=False) == [
        "person on man 1 (0.45)",
        "man 1 wearing hat (0.40)",
        "person riding horse (0.20)",
        "man 1 riding horse (0.15)",
        "man 2 near man 1 (0.12)",
        "dust near man 1 (0.11)",
    ]


def test_a_suit_does_not_swallow_its_wearer_nor_does_a_second_name_repeat_him():
    objects = [("suit", [0, 25, 50, 100], 1), ("man", [0, 0, 50, 100], 0.8), ("woman", [10, 0, 50, 100], 0.5)]
    objects += [("horse", [0, 60, 200, 200], 1), ("glove", [20, 60, 30, 70], 1)]
    relations = [(1, "wearing", 0, 1), (1, "riding", 3, 0.75), (2, "riding", 3, 1), (1, "wearing", 4, 0.5)]
    relations += [(4, "of", 3, 0.15)]

    assert sure_lines(objects, relations, detected=True) == [
        "man wearing suit (0.80)",
        "man riding horse (0.60)",
        "man wearing glove (0.40)",
    ]


def test_each_relation_says_something_new():
    books = [("book", [10 * row, 0, 10 * row + 9, 9]) for row in range(3)]
    objects = [*books, ("shelf", [0, 0, 90, 20]), ("man", [0, 30, 40, 99]), ("boy", [50, 30, 90, 99])]
    relations = [(0, "on", 3, 0.9), (3, "has", 0, 0.8), (1, "on", 3, 0.7), (2, "on", 3, 0.6), (4, "holding", 0, 0.5)]
    relations += [(5, "holding", 0, 0.45), (4, "holding", 1, 0.4), (4, "near", 5, 0.25), (5, "near", 3, 0.24)]

    assert sure_lines(objects, relations, detected=False, threshold=0.25) == [
        "book 1 on shelf (0.90)",
        "book 2 on shelf (0.70)",
        "man holding book 1 (0.50)",
        "man near boy (0.25)",
    ]


def test_keys_follow_their_objects_and_relations():
    objects = [(name, [0, 0, 9, 9], 1, f"the {name}") for name in ("stray", "cup", "table")]
    lines = [record(objects, [(0, "on", 1, 0.01, "weak"), (1, "on", 2, 0.5, "strong")], name) for name in "ab"]

    found = to_records(sure_graph(from_records(line | {"camera": 7} for line in lines), 0.1, detected=False))

    assert list(found) == [record(objects[1:], [(0, "on", 1, 0.5, "strong")], name) | {"camera": 7} for name in "ab"]


@given(st.integers(0, 2**32 - 1), st.booleans())
def test_the_sure_graph_is_its_own_and_a_higher_threshold_cuts_its_end(seed, detected):
    random, lines = np.random.default_rng(seed), []
    for name in "abc":
        corners = random.integers(0, 9, (random.integers(0, 7), 2)).tolist()
        objects = [(random.choice(["a", "b"]), [x, y, x + 9, y + 9], random.random()) for x, y in corners]
        pairs = np.ndindex(len(objects), len(objects))
        lines.append(record(objects, [(i, random.choice(["on", "by"]), j, random.random()) for i, j in pairs], name))

    def sure(lines, threshold):
        return list(to_records(sure_graph(from_records(lines), threshold, detected=detected)))

    assert sure(lines, 0) == sure(sure(lines, 0), 0) == [sure([line], 0)[0] for line in lines]
    assert sure(lines, 0.2) == sure(sure(lines, 0), 0.2)


def test_a_true_graph_s_text_has_no_scores_and_a_line_for_each_lone_object():
    objects = [(name, [0, 0, 9, 9]) for name in ("dog", "dog", "red\nball")]

    assert from_records([record(objects, [(1, "near", 2)])])[0].to_text() == "dog 2 near red ball\ndog 1"


@pytest.fixture(scope="module")
def run(full_run):
    return sgg.load(full_run)


def test_terminal_drawing_text_json_and_file_show_one_graph_with_one_score(cli, run, full_run, toy, tmp_path):
    boxes = [{"box": box} for box in toy[0].boxes.tolist()]
    write_graphs(from_records([{"id": "a", "image": toy.image_path[0], "objects": boxes}]), tmp_path / "in.jsonl")
    command = "predict", full_run, tmp_path / "in.jsonl", "--threshold", 0

    printed = cli(*command, "--sure", "--out", tmp_path / "out.jsonl").out.splitlines()[2:]
    (as_json,) = cli(*command, "--sure", "--json").json["graphs"]

    graph = run.predict(toy.image_path[0], boxes=toy[0].boxes, threshold=0)
    lines, network = graph.sure().to_text().splitlines(), graph.drawing().network
    assert 1 < len(lines) < graph.num_edges
    assert [f"{' '.join(row.split()[1:])} ({row.split()[0]})" for row in printed] == lines
    assert read_graphs(tmp_path / "out.jsonl")[0].to_text().splitlines() == lines
    names, labels = (
        object_names(network),
        [(*ends, relation_arrow(row).label) for *ends, row in edges_in_order(network)],
    )
    assert [f"{names[i]} {chip.name.words} {names[j]} ({chip.remark.words})" for i, j, chip in labels] == lines
    assert as_json == json.loads(graph.sure().to_json()) | {"id": "a"}
    assert [row["triplet_score"] for row in as_json["relations"]] == graph.sure().triplet_scores().tolist()


def test_a_drawing_shows_the_product_of_the_three_scores():
    graph = from_records([record([("cup", [0, 0, 9, 9], 0.5), ("mat", [0, 9, 9, 19], 0.8)], [(0, "on", 1, 0.5)])])[0]

    assert Drawing.of(graph).network.edges[0, 1, 0]["score"] == pytest.approx(0.2)


def test_a_threshold_cuts_the_ranking_and_travels_with_the_graph(run, toy):
    known = {"boxes": toy[0].boxes, "labels": toy[0].labels(), "features": True}
    whole = run.predict(toy.image_path[0], **known)
    threshold = float(whole.triplet_scores()[1])

    graph = run.predict(toy.image_path[0], threshold=threshold, **known)

    assert (graph.triplets(), graph.num_nodes) == (whole.triplets()[:2], whole.num_nodes)
    assert whole.threshold == run.threshold("predcls")
    for same in (graph.clone(), copy.copy(graph), pickle.loads(pickle.dumps(graph)), graph.sure()):
        assert same.threshold == threshold
    sure = graph.sure()
    assert torch.equal(sure.x[sure.edge_index[:, 0]], whole.x[whole.edge_index[:, 0]])
    assert torch.equal(sure.edge_attr[0], whole.edge_attr[0])
    for bad in (-0.1, 20, float("nan")):
        with pytest.raises(InputError, match="between 0 and 1"):
            run.predict(toy.image_path[0], threshold=bad)


def test_lists_of_names_limit_the_command_and_python_alike(cli, open_run, toy, toy_vectors, tmp_path):
    known = toy_vectors.read_text(encoding="utf-8")
    (vectors := tmp_path / "vectors.txt").write_text(f"{known}forklift{' 0.5' * 12}\n", encoding="utf-8")
    run = sgg.load(open_run, vectors=str(vectors))
    names = {"classes": [run.vocabulary.objects[0], "forklift"], "predicates": list(run.vocabulary.predicates[-2:])}
    for kind, listed in names.items():
        (tmp_path / kind).write_bytes("\r\n\r\n".join(listed).encode("utf-8-sig"))
    command = (
        "predict",
        open_run,
        toy.image_path[0],
        *(part for kind in names for part in (f"--{kind}", tmp_path / kind)),
    )

    graph = run.predict(toy.image_path[0], **names)

    assert set(graph.labels()) <= set(names["classes"])
    assert set() < {predicate for _, predicate, _ in graph.triplets()} <= set(names["predicates"])
    assert cli(*command, "--vectors", vectors, "--json").json["graphs"] == [json.loads(graph.to_json())]
    assert "is an input" in cli(*command, "--out", tmp_path / "classes", "--force").err


def test_labelled_boxes_without_a_photo_are_related_and_drawn(cli, open_run, toy, tmp_path):
    write_graphs(replace(toy[:1], image_path=[""]), tmp_path / "in.jsonl")

    outcome = cli(
        "predict", open_run, tmp_path / "in.jsonl", "--out", tmp_path / "out.jsonl", "--draw", tmp_path / "to"
    )

    assert outcome.status == 0, outcome.err
    (graph,) = read_graphs(tmp_path / "out.jsonl")
    assert (graph.image_path, graph.num_edges > 0, len(list(tmp_path.glob("to/*.png")))) == ("", True, 1)


def test_predictions_batch_with_each_other_and_with_true_graphs(run, toy):
    graphs = [*run.predict([toy.image_path[0], Image.open(toy.image_path[1])]), toy[0]]

    for order in (graphs, graphs[::-1], [graphs[1].sure(), graphs[0]]):
        assert Batch.from_data_list(order).ptr.diff().tolist() == [graph.num_nodes for graph in order]
    assert isinstance(graphs[0], SceneGraph)
    assert Batch.from_data_list(graphs)._repr_png_() is None
    with pytest.raises(InputError, match="a batch keeps no threshold"):
        Batch.from_data_list(graphs)[0].sure()


def test_every_kind_of_image_gives_the_file_s_graph_and_a_list_is_batched(run, toy, tmp_path, monkeypatch):
    picture = Image.open(toy.image_path[0]).convert("RGB")
    picture.save(path := tmp_path / "a.png")
    pixels = np.array(picture)
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    kinds = [path, str(path), path.read_bytes(), picture, pixels, pixels / 255, np.array(picture.convert("RGBA"))]
    kinds += [tensor, (tensor / 255).requires_grad_(), pixels[:, :, ::-1].copy()[:, :, ::-1]]
    expected, sizes, plain = run.predict(path), [], Predictor.__call__
    monkeypatch.setattr(Predictor, "__call__", lambda *a, **k: sizes.append(len(a[1])) or plain(*a, **k))

    graphs = run.predict(kinds)

    assert sum(sizes) == 10 and min(sizes) > 1
    for graph in graphs:
        torch.testing.assert_close(graph.triplet_scores(), expected.triplet_scores(), rtol=1e-3, atol=0)
    assert run.predict([]) == []
    assert run.predict(pixels[:, :, 0]).to_json() == run.predict(tensor[:1]).to_json()
    heic = Path(__file__).parents[1] / "graphs/phone.heic"
    assert torch.equal(run.predict(heic).boxes, run.predict(heic.read_bytes()).boxes)


def test_a_list_takes_boxes_for_some_images_and_detects_in_the_others(run, toy):
    given = {"boxes": [toy[0].boxes, None, toy[2].boxes, []], "labels": [toy[0].labels(), None, None, None]}

    graphs = run.predict(toy.image_path[:4], **given)

    for row, graph in enumerate(graphs):
        alone = run.predict(toy.image_path[row], **{name: column[row] for name, column in given.items()})
        assert (graph.image_id, graph.labels()) == (alone.image_id, alone.labels())
    assert (graphs[0].labels(), graphs[3].num_nodes) == (toy[0].labels(), 0)
    with pytest.raises(InputError, match="2 images, but boxes for 1"):
        run.predict(toy.image_path[:2], boxes=[[0, 0, 9, 9]])


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.full((20, 20, 3), 200.0), "from 200 to 200; give uint8"),
        (torch.full((3, 20, 20), -0.5), "not normalised"),
        (np.full((20, 20, 3), np.nan), "from nan"),
        (np.zeros((20, 20, 3), np.int64), "int64 does not tell"),
        (np.zeros((3, 20, 3), np.uint8), "could be either"),
        (np.zeros((20, 20, 5), np.uint8), r"shape is \[20, 20, 5\]"),
        (np.zeros((0, 20), np.uint8), r"shape is \[0, 20\]"),
        (torch.zeros(2, 3, 20, 20), r"list\(batch\)"),
        (b"text", "not an image"),
        (None, "not NoneType"),
    ],
)
def test_an_ambiguous_image_is_refused_with_its_place(image, message, run, toy):
    with pytest.raises(InputError, match=rf"images\[1\]: .*{message}"):
        run.predict([toy.image_path[0], image])


def test_a_photo_from_memory_is_drawn_as_its_file_is(run, toy, tmp_path):
    picture = Image.open(toy.image_path[0])
    picture.save(tmp_path / "image.png")
    known = {"boxes": toy[0].boxes, "labels": toy[0].labels(), "threshold": 0}
    from_file, from_memory = (run.predict(image, **known) for image in (tmp_path / "image.png", picture))

    drawn = from_memory.sure().draw(tmp_path / "drawn.png")

    assert from_file._repr_png_() == (tmp_path / "drawn.png").read_bytes()
    assert drawn.size == Image.open(tmp_path / "drawn.png").size


@pytest.mark.parametrize(("threshold", "cause"), [(0.2, "at a --threshold of 0.2"), (0.02, "score below 0.12")])
def test_an_empty_sure_graph_blames_the_threshold_only_if_no_guess_reaches_it(threshold, cause, capsys):
    objects = [("cup", [0, 0, 9, 9], 0.1), ("table", [0, 9, 90, 90], 1)]
    graph = PredictedGraph.from_dict(from_records([record(objects, [(0, "on", 1, 0.5)])])[0].to_dict())
    graph._rule = _Rule(threshold, detected=True)

    print_sure(graph)

    (line,) = capsys.readouterr().out.splitlines()
    assert cause in line
    assert line.endswith("the best guess is cup on table (0.05)")
