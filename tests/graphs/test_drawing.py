import base64
import io
import re
from itertools import combinations, count
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from graphs import InputError, TripletCounts, from_records, read_graphs
from graphs.drawing import draw_graph, fonts
from graphs.drawing.figures import MAX_OBJECTS, MAX_RELATIONS, Drawing
from graphs.drawing.layout import Rect, lay_out
from graphs.drawing.looks import object_names
from graphs.drawing.marks import edges_in_order, marked_network
from graphs.drawing.photo import place_tags
from graphs.support.file_names import safe_stems
from sgg.evaluation.matching import hit_ranks, ranked

LEFT, RIGHT, FAR = [0, 0, 10, 10], [20, 0, 30, 10], [50, 50, 60, 60]


def graphs_of(objects, relations=(), **fields):
    """Objects are (label, box, score, original) and relations (subject, predicate, object, score), or their starts."""
    record = {
        "id": "scene",
        "objects": [dict(zip(("label", "box", "score", "original"), item, strict=False)) for item in objects],
        "relations": [dict(zip(("subject", "predicate", "object", "score"), row, strict=False)) for row in relations],
    }
    return from_records([record | fields])


def graph_of(*parts, **fields):
    return graphs_of(*parts, **fields)[0]


def marks(network, *names):
    return [(subject, target, *(edge[name] for name in names)) for subject, target, edge in edges_in_order(network)]


def texts_of(svg):
    return [element.text for element in ElementTree.parse(svg).iterfind(".//{*}text")]


def test_a_prediction_keeps_its_best_relations_by_the_product_of_three_scores():
    objects = [("dog", LEFT, 0.5), ("ball", RIGHT), ("tree", FAR, 0.9)]
    graph = graph_of(objects, [(0, "near", 1, 0.9), (1, "under", 2, 0.6), (2, "over", 0, 0.8)])  # .45, .54, .36

    assert marks(marked_network(graph, top=2), "predicate") == [(1, 2, "under"), (0, 1, "near")]


def test_a_true_graph_keeps_every_relation():
    graph = graph_of([("dog", LEFT), ("ball", RIGHT)], [(0, "near", 1), (1, "near", 0)])

    assert Drawing.of(graph, top=1).network.size() == 2


def test_verdicts_go_by_class_and_overlap_not_by_index():
    truth = graph_of([("dog", LEFT), ("ball", RIGHT), ("tree", FAR)], [(0, "near", 1), (0, "has", 1), (1, "under", 2)])
    half, less_than_half = [0, 0, 10, 5], [0, 0, 10, 4.9]
    objects = [("ball", RIGHT), ("dog", half), ("dog", less_than_half), ("bush", FAR)]
    graph = graph_of(objects, [(1, "near", 0, 0.9), (2, "near", 0, 0.8), (0, "under", 3, 0.7), (0, "near", 1, 0.6)])

    network = marked_network(graph, truth=truth)

    assert marks(network, "predicate", "verdict") == [
        (1, 0, "near", "right"),
        (2, 0, "near", "wrong"),
        (0, 3, "under", "wrong"),
        (0, 1, "near", "wrong"),
        (1, 0, "has", "missed"),
        (0, 4, "under", "missed"),
    ]
    assert network.nodes[4] == {"label": "tree", "box": FAR, "score": None, "verdict": "missed"}


def test_the_relations_missed_are_those_that_the_scorer_misses(real_data):
    predicted = read_graphs(real_data / "scoring" / "predictions.jsonl").select(range(40))
    photos = read_graphs(real_data / "photos" / "graphs.jsonl")
    truth = photos.select([photos.image_id.index(image_id) for image_id in predicted.image_id])
    best = ranked(predicted.in_vocabulary(truth.vocabulary), constrained=False, protocol="standard")
    is_missed = hit_ranks(truth, best, protocol="standard") >= 20

    networks = [marked_network(graph, truth=true, top=20) for graph, true in zip(predicted, truth, strict=True)]

    missed = [sum(verdict == "missed" for *_, verdict in network.edges(data="verdict")) for network in networks]
    assert missed == truth.edge_graph[is_missed].bincount(minlength=40).tolist()
    assert 0 < sum(missed) < len(is_missed)


def test_an_unseen_triplet_is_zero_shot_only_if_it_is_real():
    counts = TripletCounts.of(graphs_of([("cat", LEFT), ("mat", RIGHT)], [(0, "on", 1), (0, "on", 1)]))
    test = graphs_of([("dog", LEFT), ("mat", RIGHT)], [(0, "on", 1)])
    objects = [("mat", RIGHT), ("cat", FAR), ("dog", LEFT, None, "cat"), ("bus", LEFT, None, "cat"), ("hat", FAR)]
    perturbed = graph_of(objects, [(subject, "on", 0) for subject in (1, 2, 3, 4)])
    predicted = graph_of([("dog", LEFT), ("mat", RIGHT)], [(0, "on", 1, 0.9), (1, "on", 0, 0.8)])

    def found(graph, **options):
        return [row[2:] for row in marks(marked_network(graph, counts=counts, **options), "count", "zero_shot")]

    assert found(perturbed, test_counts=TripletCounts.of(test)) == [(2, False), (0, True), (0, False), (0, True)]
    assert found(predicted) == [(0, False), (0, False)]
    assert found(predicted, truth=test[0]) == [(0, True), (0, False)]


sizes = st.tuples(st.integers(20, 150), st.integers(14, 24))


@given(st.lists(sizes, min_size=1, max_size=30), st.data())
def test_no_label_overlaps_another_and_no_line_crosses_one(objects, data):
    node = st.integers(0, len(objects) - 1)
    relations = data.draw(st.lists(st.tuples(sizes, st.tuples(node, node)), max_size=40))

    layout = lay_out(objects, [size for size, _ in relations], [pair for _, pair in relations], 400)

    rects = layout.rects
    assert sorted(rects) == list(range(len(objects) + len(relations)))
    assert all(rect.left >= -1e-6 and rect.top >= -1e-6 for rect in rects.values())
    assert not any(first.shared_area(second, margin=2) for first, second in combinations(rects.values(), 2))
    for label, (_, pair) in enumerate(relations, start=len(objects)):
        for end, node in enumerate(pair):
            points = np.array(layout.lines[label, end])
            assert Rect(*points[0], 0, 0).shared_area(rects[label], margin=0.01)
            assert Rect(*points[-1], 0, 0).shared_area(rects[node], margin=0.01)
            for stretch in (points[:2], points[1:3], points[2:]):  # each stays within the box around its two ends
                hull = Rect(*stretch.min(axis=0), *np.ptp(stretch, axis=0) + np.array([0, 0.1]))
                assert all(hull.shared_area(rect) < 1e-6 for rect in rects.values())


def test_a_short_chain_reads_from_left_to_right():
    layout = lay_out([(40, 20)] * 3, [(30, 16)] * 2, [(2, 0), (0, 1)], 400)

    assert sorted(layout.rects, key=lambda item: layout.rects[item].left) == [2, 3, 0, 4, 1]


def test_a_group_takes_the_highest_free_place():
    objects = [(70, 300), (30, 20), (20, 20)]  # with a label at its side, each makes a group about 30 wider

    rects = lay_out(objects, [(10, 16)] * 3, [(0, 0), (1, 1), (2, 2)], 100).rects

    assert [rects[node].top for node in range(3)] == pytest.approx([0, 0, 40])
    assert [rects[node].left for node in range(3)] == pytest.approx([0, 130, 130])


def test_packing_many_groups_takes_few_comparisons(monkeypatch):
    calls, shared_area = count(), Rect.shared_area

    def counted(*rects, **options):
        assert next(calls) < MAX_OBJECTS**3 / 6
        return shared_area(*rects, **options)

    monkeypatch.setattr(Rect, "shared_area", counted)
    nodes = range(MAX_OBJECTS)

    layout = lay_out([(30 + node / 3, 20) for node in nodes], [(40, 16)] * len(nodes), [(n, n) for n in nodes], 550)

    assert not any(shared_area(first, second) for first, second in combinations(layout.rects.values(), 2))


def test_a_numbered_name_is_not_another_objects_label():
    network = graph_of([(label, LEFT) for label in ("dog", "dog 1", "dog", "cat")]).to_networkx()

    assert list(object_names(network).values()) == ["dog 2", "dog 1", "dog 3", "cat"]


def test_the_tags_of_thirty_equal_boxes_do_not_overlap():
    tags = place_tags([Rect(280, 0, 20, 20)] * 30, [(60, 13)] * 30, (300, 200))

    assert not any(first.shared_area(second) for first, second in combinations(tags, 2))
    assert all(tag.left >= 0 and tag.top >= 0 and tag.right <= 300 for tag in tags)


def test_users_text_stays_text(tmp_path):
    labels = ["<b>", "$x^$", "=1+1", "a/b & é", "犬", '<image transform="x"/>']
    graph = graph_of([(label, LEFT) for label in labels] + [("nul\x00", FAR)], [(0, r"$\on$", 1)])

    draw_graph(graph, tmp_path / "graph.svg", title="$t$")
    draw_graph(graph, tmp_path / "graph.png", title="$t$")

    assert {*labels, "nul\ufffd", r"$\on$", "$t$"} <= set(texts_of(tmp_path / "graph.svg"))
    assert Image.open(tmp_path / "graph.png").format == "PNG"


def test_letters_newer_than_python_stay_and_what_xml_forbids_is_replaced(tmp_path):
    goose, ideograph = "\U0001fabf", "\U00031350"  # Unicode 15, which Python 3.11 does not know

    draw_graph(graph_of([(goose, LEFT), (ideograph, FAR)]), tmp_path / "graph.svg", title="a\x1b\ud800\uffff")

    assert {goose, ideograph, "a\ufffd\ufffd\ufffd"} <= set(texts_of(tmp_path / "graph.svg"))


@pytest.mark.parametrize(
    ("label", "kind", "is_noted"),
    [("собака كلب", "png", False), ("\U0010fffd", "png", True), ("\U0010fffd", "svg", False)],
)
def test_a_letter_without_a_font_gets_a_note_that_names_the_font_list(tmp_path, capsys, label, kind, is_noted):
    fonts._note_once.cache_clear()

    draw_graph(graph_of([(label, LEFT)]), tmp_path / f"graph.{kind}")

    assert (f"fontlist-*.json in {matplotlib.get_cachedir()}" in capsys.readouterr().err) == is_noted


def test_the_photo_is_drawn_in_both_kinds_of_file(tmp_path):
    Image.new("RGB", (64, 48), (255, 0, 255)).save(tmp_path / "photo.png")
    graph = graph_of([("dog", LEFT)], image=str(tmp_path / "photo.png"))

    draw_graph(graph, tmp_path / "graph.png")
    draw_graph(graph, tmp_path / "graph.svg")

    pixels = np.asarray(Image.open(tmp_path / "graph.png").convert("RGB"))
    assert (pixels == (255, 0, 255)).all(axis=2).mean() > 0.3
    (embedded,) = re.findall(rb'data:image/\w+;base64,([^"]+)', (tmp_path / "graph.svg").read_bytes())
    assert Image.open(io.BytesIO(base64.b64decode(embedded))).getpixel((9, 9)) == pytest.approx((255, 0, 255), abs=3)


@pytest.mark.parametrize(
    ("objects", "relations", "expected"),
    [
        ([], [], "0 objects · 0 relations"),
        ([(None, [5, 5, 5, 5])], [], "?"),
        ([("dog", [9, 9, -3, 2]), ("dog", FAR)], [(0, "near", 0), (0, "near", 1), (0, "near", 1)], "dog 2"),
        ([("dog", LEFT, None, "cat")], [], "was cat"),
    ],
)
def test_odd_graphs_are_drawn_with_or_without_a_truth(tmp_path, objects, relations, expected):
    graph = graph_of(objects, relations, image="absent.jpg")

    draw_graph(graph, tmp_path / "alone.svg")
    draw_graph(graph, tmp_path / "marked.svg", truth=graph_of([("cat", LEFT), ("mat", RIGHT)], [(0, "on", 1)]))
    draw_graph(graph, tmp_path / "no truth.svg", truth=graph_of([]))

    assert expected in texts_of(tmp_path / "alone.svg")
    assert any(text.endswith("0 of 1 true relations found") for text in texts_of(tmp_path / "marked.svg"))


def test_a_huge_graph_is_cut_and_says_so():
    graph = graph_of([("dot", LEFT)] * 400, [(row % 100, "near", 0) for row in range(200)])

    drawing = Drawing.of(graph)

    assert (len(drawing.network), drawing.network.size()) == (MAX_OBJECTS, MAX_RELATIONS)
    assert drawing.summary == "150 of 400 objects · 200 relations · 50 not drawn"


def test_a_drawing_that_fails_leaves_the_old_file(tmp_path):
    (tmp_path / "broken.jpg").write_text("no image", encoding="utf-8")
    (tmp_path / "graph.png").write_bytes(b"old")

    with pytest.raises(InputError, match="not an image"):
        draw_graph(graph_of([], image=str(tmp_path / "broken.jpg")), tmp_path / "graph.png")
    with pytest.raises(InputError, match=r"\.png or \.svg"):
        draw_graph(graph_of([]), tmp_path / "graph.pdf")

    assert (tmp_path / "graph.png").read_bytes() == b"old"
    assert len(list(tmp_path.iterdir())) == 2


def test_names_worked_by_hand():
    ids = ["a/b", "a_b", "Cat", "cat", "cat-2", "../up", "..", "NUL", "犬 é", "17.jpg"]

    assert safe_stems(ids) == ["a_b-2", "a_b", "Cat", "cat-3", "cat-2", "_up", "_", "_NUL", "犬_é", "17.jpg"]


@given(st.lists(st.text("aA/\\.-2 _:é\u0301ß", max_size=4) | st.text(max_size=300)))
def test_names_are_safe_and_distinct_whatever_the_case(ids):
    names = safe_stems(ids)

    assert len({name.casefold() for name in names}) == len(ids)
    assert all(re.fullmatch(r'[^.\-/\\][^/\\:*?"<>|\x00-\x20]*', name) and len(name.encode()) < 120 for name in names)
