import copy
import json
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric import transforms
from torch_geometric.data import Batch

from graphs import GraphSet, InputError, from_networkx, from_records, read_graphs, write_graphs
from graphs.core.records import to_records

AWKWARD_KEYS = ["index", "x", "y", "batch", "edge_index", "num_nodes", "keys", "row", "_row", "image_id", "", "ä\n"]
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=3),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(st.text(max_size=2), values, max_size=2),
    max_leaves=3,
)
OTHER_KEYS = st.dictionaries(st.sampled_from(AWKWARD_KEYS), JSON_VALUES, max_size=2)


def thing(label, **keys):
    return {"label": label, "box": [0, 0, 9, 9], **keys}


def relation(subject, predicate, target, **keys):
    return {"subject": subject, "predicate": predicate, "object": target, **keys}


@st.composite
def records(draw):
    lines = []
    for number in range(draw(st.integers(1, 3))):
        objects = [thing("cup") | draw(OTHER_KEYS) for _ in range(draw(st.integers(1, 3)))]
        ends = st.integers(0, len(objects) - 1)
        holds = st.sampled_from([{}, {"holds": False}, {"holds": True}, {"holds": None}])
        relations = [
            relation(draw(ends), "on", draw(ends)) | draw(OTHER_KEYS) | draw(holds)
            for _ in range(draw(st.integers(0, 3)))
        ]
        lines.append({"id": str(number), "objects": objects, "relations": relations} | draw(OTHER_KEYS))
    return lines


def exactly(value):
    """As text, in which 1, 1.0 and true differ."""
    return json.dumps(value, sort_keys=True)


# As many objects as relations, so that a column's length does not tell to which it belongs.
BIRD, CUP, TABLE = thing("bird", track_id=7), thing("cup", x="left", index=[1]), thing("table", **{"not": ["desk"]})
LOOP, UNDER, ON = relation(1, "near", 1, y=1), relation(2, "under", 1, holds=False), relation(1, "on", 2, by="Ann")
LINE = {"id": "a", "width": 20, "height": 10, "objects": [BIRD, CUP, TABLE], "relations": [LOOP, UNDER, ON]}
WITHOUT_BIRD = LINE | {
    "objects": [CUP, TABLE],
    "relations": [row | {"subject": row["subject"] - 1, "object": row["object"] - 1} for row in LINE["relations"]],
}


@settings(max_examples=40, deadline=None)
@given(records())
def test_any_key_comes_back_exactly_by_every_way(tmp_path_factory, lines):
    graphs = from_records(lines)
    path = tmp_path_factory.getbasetemp() / "columns.jsonl"
    write_graphs(graphs, path)
    singles = [from_records([line]) for line in lines]

    ways = [
        read_graphs(path),
        graphs[::-1][::-1],
        GraphSet.concatenate(singles),
        GraphSet.from_graphs(Batch.from_data_list([single[0] for single in singles]).to("cpu").to_data_list()),
        GraphSet.from_graphs([from_networkx(graph.to_networkx()) for graph in graphs]),
        GraphSet.from_graphs([pickle.loads(pickle.dumps(graph.clone())) for graph in graphs]),
    ]

    assert [exactly(list(to_records(way))) for way in ways] == [exactly(lines)] * len(ways)


def test_keys_follow_the_objects_and_relations_that_are_kept():
    graphs = from_records([LINE])

    assert graphs.with_objects(torch.tensor([False, True, True]))[0].to_record() == WITHOUT_BIRD
    assert graphs.with_relations(torch.tensor([2, 1]))[0].to_record() == LINE | {"relations": [ON, UNDER]}


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (transforms.RemoveSelfLoops(), LINE | {"relations": [UNDER, ON]}),
        (transforms.RemoveDuplicatedEdges(), LINE | {"relations": [LOOP, ON, UNDER]}),
        (transforms.RemoveIsolatedNodes(), WITHOUT_BIRD),
        (
            transforms.Compose([transforms.RemoveSelfLoops(), transforms.RemoveIsolatedNodes()]),
            WITHOUT_BIRD | {"relations": WITHOUT_BIRD["relations"][1:]},
        ),
        (lambda graph: graph.subgraph(torch.tensor([False, True, True])), WITHOUT_BIRD),
        (lambda graph: graph.edge_subgraph(torch.tensor([2, 0])), LINE | {"relations": [ON, LOOP]}),
    ],
)
def test_columns_follow_pygs_transforms(transform, expected):
    columns = {"objects": {"track": torch.tensor([4, 5, 6])}, "relations": {"weight_kg": torch.tensor([0.5, 1.5, 2.5])}}
    graph = from_records([LINE]).with_columns(**columns)[0]
    before = graph.to_record()

    record = transform(graph).to_record()

    tracks = {item["label"]: item.pop("track") for item in record["objects"]}
    weights = {row["predicate"]: row.pop("weight_kg") for row in record["relations"]}
    assert record == expected
    assert tracks.items() <= {"bird": 4, "cup": 5, "table": 6}.items()
    assert weights.items() <= {"near": 0.5, "under": 1.5, "on": 2.5}.items()
    assert graph.to_record() == before


def test_an_undirected_graph_has_each_relations_keys_in_both_directions():
    graph = transforms.ToUndirected()(from_records([LINE | {"relations": [ON, relation(0, "near", 1)]}])[0])

    rows = [relation(0, "near", 1), relation(1, "near", 0), ON, ON | {"subject": 2, "object": 1}]
    assert graph.to_record() == LINE | {"relations": rows}


@pytest.mark.parametrize("transform", [transforms.ToUndirected(), transforms.AddSelfLoops()])
def test_edges_that_were_added_or_merged_are_not_given_a_wrong_predicate(transform):
    graph = transform(from_records([LINE])[0])

    assert len(graph.edge_type) == graph.num_edges
    with pytest.raises(InputError, match="id 'a': some edges have no predicate of their own"):
        graph.to_record()


def test_a_column_that_a_transform_has_moved_itself_is_not_moved_again():
    rows = [relation(row, "on", row + 1, written_row=row) for row in range(10)]
    graphs = from_records([{"id": "a", "objects": [CUP] * 11, "relations": rows}])
    graph = graphs.with_columns(relations={"attached_row": torch.arange(10)})[0]

    for part in transforms.RandomLinkSplit(num_val=3, num_test=3, add_negative_train_samples=False)(graph):
        for row in part.to_record()["relations"]:
            assert row["subject"] == row["written_row"] == row.get("attached_row")


def test_a_batch_drops_its_false_relations():
    batch = Batch.from_data_list(list(from_records([LINE, LINE | {"id": "b"}])))

    assert batch.without_false_relations().edge_index.tolist() == [[1, 1, 4, 4], [1, 2, 4, 5]]


def test_the_size_of_an_image_is_no_column_of_its_one_object_or_relation():
    lonely = from_records([LINE | {"objects": [BIRD], "relations": []}])[0]
    related = from_records([LINE | {"relations": [ON]}])[0]

    assert transforms.RemoveIsolatedNodes()(lonely).to_record() == LINE | {"objects": [], "relations": []}
    assert related.edge_subgraph(torch.tensor([False])).to_record() == LINE | {"relations": []}


def test_code_may_choose_relations_column_by_column_and_is_told_which_it_forgot():
    graph = copy.copy(from_records([LINE])[0])
    kept = torch.tensor([False, True, True])

    graph.edge_index = graph.edge_index[:, kept]
    graph.edge_type = graph.edge_type[kept]

    with pytest.raises(InputError, match="edge_score has 3 rows where 2 are needed"):
        graph.to_record()


def test_graphs_with_different_tensor_columns_join_and_gain_no_keys():
    plain = from_records([LINE])
    features = torch.arange(6.0).view(3, 2)
    probabilities = {"probability": torch.tensor([0.1, torch.nan, 1])}
    rich = plain.with_columns(objects={"x": features, "track": torch.tensor([3, -1, 0])}, relations=probabilities)

    joined = GraphSet.from_graphs([plain[0], rich[0]])

    first, second = to_records(joined)
    assert first == LINE
    assert second["objects"] == [BIRD | {"track": 3}, CUP, TABLE | {"track": 0}]
    assert second["relations"] == [LOOP | {"probability": 0.1}, UNDER, ON | {"probability": 1}]
    assert joined[0].x.isnan().all()
    assert torch.equal(joined[1].x, features)
    assert joined[1].edge_probability[2] == 1


def test_a_tensor_column_replaces_the_files_key_of_its_name():
    graphs = from_records([LINE]).with_columns(objects={"track_id": torch.tensor([-1, 2, -1])})

    assert [item.get("track_id") for item in graphs[0].to_record()["objects"]] == [None, 2, None]


@pytest.mark.parametrize(
    ("name", "rows", "message"),
    [("y", 3, "cannot be called 'y'"), ("frame_index", 3, "cannot be called"), ("track", 2, "must have 3 rows")],
)
def test_a_column_that_could_not_follow_its_rows_is_refused(name, rows, message):
    with pytest.raises(InputError, match=message):
        from_records([LINE]).with_columns(objects={name: torch.zeros(rows)})


def test_new_relations_and_objects_inherit_nothing():
    graphs = from_records([LINE | {"stray": [thing("dog")], "note": 1}])

    paired = graphs.with_pairs(graphs.edge_index, graphs.edge_type)[0].to_record()
    detected = graphs.with_new_objects(torch.tensor([3]), graphs.boxes, score=graphs.score)[0].to_record()

    assert paired["relations"] == [relation(1, "near", 1), relation(2, "under", 1), relation(1, "on", 2)]
    assert paired["stray"] == [thing("dog")]
    assert detected == LINE | {"objects": [{"box": [0, 0, 9, 9]}] * 3, "relations": [], "note": 1}


def test_stray_boxes_move_with_the_objects_boxes():
    graphs = from_records([LINE, LINE | {"id": "b", "stray": [thing("dog", by="Ann")]}])
    scales = torch.tensor([2, 0.5])

    moved = graphs.with_moved_boxes(lambda boxes, graph: boxes * scales[graph, None])

    assert moved.boxes[:, 2].tolist() == [18] * 3 + [4.5] * 3
    assert moved[1].to_record()["stray"] == [{"label": "dog", "box": [0, 0, 4.5, 4.5], "by": "Ann"}]
