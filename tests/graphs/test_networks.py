import networkx as nx
import pytest

from graphs import GraphSet, InputError, from_records
from graphs.core.records import to_records
from graphs.datasets.networks import from_networkx

RECORD = {
    "id": "17",
    "width": 500,
    "height": 375,
    "split": "val",
    "camera": {"iso": 200},
    "objects": [
        {"label": "cup", "box": [40, 30, 90.5, 95], "score": 0.7, "original": "mug"},
        {"label": "table", "box": [0, 80, 500, 375], "colours": ["red"]},
        {"box": [5, 5, 5, 5]},
    ],
    "relations": [
        {"subject": 1, "predicate": "under", "object": 0, "score": 0.9},
        {"subject": 0, "predicate": "on", "object": 1, "key": "k"},
        {"subject": 1, "predicate": "near", "object": 1},
        {"subject": 0, "predicate": "on", "object": 1},
    ],
}


def record_of(graph):
    return next(to_records(GraphSet.from_graphs([graph])))


def test_nodes_and_edges_carry_names_boxes_and_scores():
    network = from_records([RECORD])[0].to_networkx()

    assert isinstance(network, nx.MultiDiGraph)
    assert network.nodes[0] == {"label": "cup", "box": [40, 30, 90.5, 95], "score": 0.7, "original": "mug"}
    assert network.nodes[2] == {"label": None, "box": [5, 5, 5, 5], "score": None}
    assert network[1][0][0] == {"predicate": "under", "score": 0.9, "row": 0}
    assert network.number_of_edges(0, 1) == 2
    assert network.graph["image_id"] == "17"


@pytest.mark.parametrize("record", [RECORD, {"id": "empty", "objects": [], "relations": []}])
def test_the_way_back_loses_nothing_and_keeps_the_order(record):
    assert record_of(from_networkx(from_records([record])[0].to_networkx())) == record


def test_a_network_built_by_hand_may_name_its_nodes_freely():
    network = nx.DiGraph()
    network.add_node("rex", label="dog", box=(0, 0, 4, 4))
    network.add_node("board", label="surfboard", box=(0, 4, 9, 5))
    network.add_edge("rex", "board", predicate="on")

    assert from_networkx(network).triplets() == [("dog", "on", "surfboard")]


@pytest.mark.parametrize(
    ("kind", "node", "message"),
    [
        (nx.Graph, {"box": [0, 0, 2, 2]}, "undirected"),
        (nx.DiGraph, {"label": "dog"}, r"objects\[0\].box"),
        (nx.DiGraph, {"box": "wide"}, "node 'rex'"),
    ],
)
def test_a_network_that_is_no_scene_graph_is_refused(kind, node, message):
    network = kind()
    network.add_node("rex", **node)

    with pytest.raises(InputError, match=message):
        from_networkx(network)
