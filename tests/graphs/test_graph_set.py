import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import RemoveSelfLoops

from graphs import load_dataset, write_graphs
from graphs.core.graph_set import GraphSet
from graphs.core.records import from_records, to_records
from graphs.core.scene_graph import SceneGraph
from graphs.core.vocabulary import Vocabulary
from graphs.errors import InputError


def line(image_id, split, labels, rows, **more):
    return {
        "id": image_id,
        "split": split,
        "objects": [{"label": label, "box": [row, 0, 9, 9.5]} for row, label in enumerate(labels)],
        "relations": [{"subject": subject, "predicate": kind, "object": target} for subject, kind, target in rows],
        **more,
    }


LINES = [
    line("a", "train", ["table", "cup"], [(1, "on", 0), (0, "under", 1)], width=20, height=10, note="x"),
    line("empty", "val", [], []),
    line("one", "train", ["dog"], [(0, "near", 0)]),
    line("d", "test", ["cup", "dog", "cup"], [(2, "near", 1)]),
]
GRAPHS = from_records(LINES)
ROWS = st.lists(st.integers(0, 3), max_size=6)


def test_a_graph_has_local_indices_and_names():
    graph = GRAPHS[-1]

    assert graph.edge_index.tolist() == [[2], [1]]
    assert (graph.labels(), graph.triplets()) == (["cup", "dog", "cup"], [("cup", "near", "dog")])
    assert GRAPHS[1].boxes.shape == (0, 4)
    assert [graph.image_id for graph in GRAPHS] == ["a", "empty", "one", "d"]


def test_flat_views():
    assert GRAPHS.vocabulary == Vocabulary(("cup", "dog", "table"), ("near", "on", "under"))
    assert (GRAPHS.node_graph.tolist(), GRAPHS.edge_graph.tolist()) == ([0, 0, 2, 3, 3, 3], [0, 0, 2, 3])
    assert GRAPHS.triplets.tolist() == [[0, 1, 2], [2, 2, 0], [1, 0, 1], [0, 0, 1]]


@given(ROWS)
def test_selecting_equals_picking_records(rows):
    assert list(to_records(GRAPHS.select(rows))) == [LINES[row] for row in rows]


@given(ROWS.filter(len))
def test_batching_and_unbatching_are_exact(rows):
    batch, flat = Batch.from_data_list([GRAPHS[row] for row in rows]), GRAPHS.select(rows)

    assert torch.equal(batch.edge_index, flat.edge_index)
    assert torch.equal(batch.batch, flat.node_graph)
    assert torch.equal(batch.image_size, flat.image_size)
    graphs = batch.to_data_list()
    assert all(isinstance(graph, SceneGraph) for graph in graphs)
    assert [graph.num_nodes for graph in graphs] == flat.node_ptr.diff().tolist()
    assert list(to_records(GraphSet.from_graphs(graphs))) == [LINES[row] for row in rows]


def test_pygs_loader_takes_a_set():
    assert [batch.image_id for batch in DataLoader(GRAPHS, batch_size=3)] == [["a", "empty", "one"], ["d"]]


def test_sets_with_different_vocabularies_join():
    assert list(to_records(GraphSet.concatenate([from_records([record]) for record in LINES]))) == LINES


def test_another_vocabulary_changes_numbers_but_no_names():
    perturbed = from_records(
        [LINES[0] | {"objects": [{"box": [0, 0, 2, 2], "original": "dog"}, LINES[0]["objects"][1]]}]
    )

    moved = perturbed.in_vocabulary(Vocabulary(("zebra", "cup"), ("under",)))

    assert moved.vocabulary == Vocabulary(("zebra", "cup", "dog"), ("under", "on"))
    assert (moved.y.tolist(), moved.original.tolist(), moved.edge_type.tolist()) == ([-1, 1], [2, -1], [1, 0])


def test_splits_and_chunks():
    assert GRAPHS.in_split("train", "test").image_id == ["a", "one", "d"]
    assert GRAPHS.in_split("test").used_vocabulary() == Vocabulary(("cup", "dog"), ("near",))
    assert [chunk.image_id for chunk in GRAPHS.chunks(3)] == [["a", "empty", "one"], ["d"]]


def test_what_is_required_is_named():
    with pytest.raises(InputError, match="has no val split; it has: test, train"):
        GRAPHS.in_split("train", "test").require_split("val")
    with pytest.raises(InputError, match=r"id 'x': objects\[1\] has no label"):
        from_records([*LINES, line("x", "test", ["cup", None], [])]).require_labels()


def test_a_set_is_sliced_shuffled_transformed_and_loaded_as_a_pyg_dataset_is(tmp_path):
    loop, objects = {"subject": 0, "predicate": "on", "object": 0}, [{"label": "cup", "box": [0, 0, 9, 9]}]
    write_graphs(
        from_records({"id": n, "objects": objects, "relations": [loop]} for n in range(9)), tmp_path / "a.jsonl"
    )
    plain, dataset = (load_dataset(tmp_path / "a.jsonl", transform=change) for change in (None, RemoveSelfLoops()))
    torch.manual_seed(0)

    assert dataset[:2].image_id == dataset[[0, -8]].image_id == dataset[torch.arange(9) < 2].image_id == ["0", "1"]
    assert (dataset[::-4].image_id, len(dataset[[]]), dataset[torch.tensor(3)].image_id) == (["8", "4", "0"], 0, "3")
    assert sorted(shuffled := dataset.shuffle().image_id) == dataset.image_id != shuffled
    assert (plain[0].num_edges, dataset[1:][0].num_edges, dataset.num_classes) == (1, 0, 1)
    batches = list(DataLoader(plain.shuffle(), batch_size=4))
    assert [batch.edge_index[0].tolist() for batch in batches] == [[0, 1, 2, 3], [0, 1, 2, 3], [0]]
    assert batches[0].to_data_list()[2].triplets() == [("cup", "on", "cup")]
