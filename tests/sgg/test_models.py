"""The promises that every model keeps."""

from dataclasses import replace
from math import log

import pytest
import torch
from torch_geometric.data import Batch

import sgg
from graphs import TripletCounts, from_records
from graphs.padding import Padding
from graphs.records import to_records
from sgg.features.backbone import Framing
from sgg.inputs import all_pairs, network_input
from sgg.layers.frequency import FrequencyTable
from sgg.layers.geometry import rivalry
from sgg.layers.masks import draw_masks
from sgg.layers.regions import RegionEncoder
from sgg.models import MODELS
from sgg.models.imp import GatedMessages
from sgg.models.motifs import Context

AS_PUBLISHED = {
    "refine_head": False,
    "pair_geometry": False,
    "pair_labels": False,
    "pair_rivalry": False,
    "pair_similarity": False,
    "pad_images": True,
}
EVERYTHING = {"norm": "nrm-peak", "lee": True, "spatial_masks": True, "edge_patch": 2, "frequency_bias": True}


@pytest.fixture(
    scope="module", params=[(name, form) for name in MODELS for form in ("published", "everything")], ids="-".join
)
def run(request, toy, tiny, tmp_path_factory):
    name, form = request.param
    folder = tmp_path_factory.mktemp("model") / name
    sgg.train(toy, folder, tiny.updated({"model": name, **(AS_PUBLISHED if form == "published" else EVERYTHING)}))
    return sgg.load(folder)


def beliefs(run, graphs, task, **options):
    """Labels, their scores, and the probabilities of all pairs' predicates."""
    parts = list(run.predictor.stream(graphs, task=task, **options))
    return [
        torch.cat(column) for column in zip(*((p.graphs.y, p.graphs.score, p.predicates) for p in parts), strict=True)
    ]


@pytest.mark.parametrize("task", ["predcls", "sgcls"])
def test_batch_size_and_batch_mates_change_nothing(run, toy, task):
    graphs = toy.select(range(5))

    torch.testing.assert_close(beliefs(run, graphs, task, batch_size=5), beliefs(run, graphs, task, batch_size=1))


@pytest.mark.parametrize("task", ["predcls", "sgcls"])
def test_what_the_task_must_predict_does_not_leak_in(run, toy, task):
    graphs = toy.select(range(4))
    blind = graphs.with_relations(torch.arange(0))
    blind = replace(blind, y=torch.zeros_like(blind.y)) if task == "sgcls" else blind

    torch.testing.assert_close(beliefs(run, blind, task), beliefs(run, graphs, task), atol=0, rtol=0)


def test_chunks_of_pairs_change_nothing(run, toy, monkeypatch):
    whole = beliefs(run, toy.select(range(3)), "sgcls")

    monkeypatch.setattr(run.predictor.network, "pairs_per_chunk", 7)

    torch.testing.assert_close(beliefs(run, toy.select(range(3)), "sgcls"), whole)


def test_reordering_the_objects_reorders_the_result(run, toy):
    graph = toy[0]
    boxes = graph.boxes + torch.arange(len(graph.boxes))[:, None] / 7  # distinct centres

    forward, backward = (run.predict(graph.image_path, boxes=given, top=10**4) for given in (boxes, boxes.flip(0)))

    def by_pair(predicted, pairs):
        return dict(zip(map(tuple, pairs.T.tolist()), predicted.edge_score.tolist(), strict=True))

    assert backward.labels() == forward.labels()[::-1]
    assert by_pair(backward, len(boxes) - 1 - backward.edge_index) == pytest.approx(
        by_pair(forward, forward.edge_index), abs=1e-5
    )


@pytest.mark.parametrize("objects", [0, 1, 2])
def test_zero_one_and_two_objects_are_predicted(run, toy, objects):
    predicted = run.predict(toy.image_path[0], boxes=[[5, 5, 5, 5], [-9, 3, 900, 80]][:objects])

    assert (predicted.num_nodes, predicted.num_edges) == (objects, objects * (objects - 1))
    assert predicted.edge_score.isfinite().all()


@pytest.mark.parametrize("model", ["motifs", "imp"])
def test_a_model_learns_a_few_graphs_by_heart(model, toy, tiny, tmp_path):
    few = toy.in_split("train").select(range(3))
    wider = {"node_width": 64, "hidden_width": 32, "predicate_width": 64, "dropout": 0, "flip": False}
    settings = tiny.updated({"model": model, "epochs": 80, "learning_rate": 0.01, "augment": "none", **wider})

    sgg.train(few, tmp_path / "run", settings, validate=False)

    assert sgg.load(tmp_path / "run").evaluate(few, task="sgcls", split="train")["all"]["R@20"] >= 90


@pytest.mark.parametrize("model", MODELS)
def test_graphs_with_no_object_one_object_or_no_relation_train(model, toy, tiny, tmp_path):
    lines = list(to_records(toy.in_split("train").select(range(5))))
    for line, objects in zip(lines, [0, 1, 2], strict=False):
        line.update(objects=line["objects"][:objects], relations=[])
    lines[3].update(relations=[{"subject": 0, "predicate": "on", "object": 0}])
    settings = tiny.updated({"model": model, "batch_size": 1, "epochs": 1, "augment": "graphn", **EVERYTHING})

    sgg.train(from_records(lines), tmp_path / "run", settings, validate=False)

    assert sgg.load(tmp_path / "run").evaluate(from_records(lines), split="train")["all"]["images"] == 2


def test_imp_s_messages_equal_the_equations_edge_by_edge():
    torch.manual_seed(0)
    layer, nodes, edges, pairs = GatedMessages(3), torch.randn(4, 3), torch.randn(3, 3), [(0, 1), (1, 0), (2, 1)]

    to_nodes, to_edges = layer(nodes, edges, torch.tensor(pairs).T)

    def gate(k, node, edge):
        weight = torch.cat([layer.node_gates.weight[k], layer.edge_gates.weight[k]])
        return (weight @ torch.cat([node, edge]) + layer.edge_gates.bias[k]).sigmoid()

    expected = torch.zeros(4, 3)
    for (i, j), edge, message in zip(pairs, edges, to_edges, strict=True):
        torch.testing.assert_close(message, gate(0, nodes[i], edge) * nodes[i] + gate(1, nodes[j], edge) * nodes[j])
        expected[i] += gate(2, nodes[i], edge) * edge
        expected[j] += gate(3, nodes[j], edge) * edge
    torch.testing.assert_close(to_nodes, expected)


def test_motifs_context_equals_torch_s_bidirectional_lstm_on_each_sorted_image():
    torch.manual_seed(0)
    context, plain, x = Context(3, 4, layers=1, dropout=0), torch.nn.LSTM(3, 4, bidirectional=True), torch.randn(5, 3)
    forward, backward = (lstm.state_dict() for lstm in context.layers[0])
    plain.load_state_dict(forward | {f"{name}_reverse": weight for name, weight in backward.items()})
    graph = Batch(batch=torch.tensor([0, 0, 1, 1, 1]), ptr=torch.tensor([0, 2, 5]), most_nodes=3)

    result = context(x, Padding(graph, key=torch.tensor([0.1, 0.9, 0.5, 0.2, 0.7])))

    for rows in ([1, 0], [4, 2, 3]):
        torch.testing.assert_close(result[rows], context.output(plain(x[rows])[0]))


def test_freq_worked_by_hand():
    boxes = {"cup": [0, 0, 4, 4], "table": [2, 2, 9, 9], "dog": [20, 20, 30, 30]}
    objects = [{"label": label, "box": box} for label, box in boxes.items()]
    graphs = from_records(
        [{"id": "1", "objects": objects, "relations": [{"subject": 0, "predicate": "on", "object": 1}] * 3}]
    )
    table = FrequencyTable(TripletCounts.of(graphs))
    table.fit(graphs)

    cup_table, dog_table = table(graphs.y, torch.tensor([[0, 2], [1, 1]])).tolist()

    assert cup_table == pytest.approx([log(2 / 5 + 0.001), log(3 / 5 + 0.001)])  # background: 1 + one overlap
    assert dog_table == pytest.approx([log(1.001), log(0.001)], abs=1e-6)


def test_sharing_masks_between_real_and_fake_copies_changes_nothing(toy, tiny):
    torch.manual_seed(0)
    encoder, twice = RegionEncoder(tiny.updated(EVERYTHING), channels=6).eval(), toy.select([0, 1, 0, 1])
    graph = network_input(twice, given_labels=twice.y, pairs=all_pairs(twice.node_ptr), framing=Framing(64))
    maps = torch.randn(4, 6, 8, 8)
    plain = encoder.edges(maps, graph)

    graph.copies = 2

    torch.testing.assert_close(encoder.edges(maps, graph), plain)


def test_rivalry_worked_by_hand():
    # A shirt overlaps a man by 1/2, another man by 1/4 and a coat by 4/5. The second image holds a rival to none.
    boxes = torch.tensor([[0, 0, 1, height] for height in (0.2, 0.4, 0.8, 0.25, 0.2)])
    images = {"batch": torch.tensor([0, 0, 0, 0, 1]), "ptr": torch.tensor([0, 4, 5]), "most_nodes": 4}
    graph = Batch(unit_boxes=boxes, edge_index=torch.tensor([[0], [2]]), head_logits=torch.zeros(5, 3), **images)

    shirt_and_second_man = rivalry(graph, torch.tensor([0, 1, 1, 2, 1]))[0]

    assert shirt_and_second_man.tolist() == pytest.approx([0.25 / 0.8, 0.25 / 0.5, 0.25 / 0.5, 1], abs=0.005)


def test_masks_cover_cells_in_part_and_swap_with_the_roles():
    first, second = torch.tensor([[0.0, 0, 0.1, 0.4]]), torch.tensor([[0.2, 0.2, 0.4, 0.4]])

    masks = draw_masks(first, second, 2)

    torch.testing.assert_close(masks[0], torch.tensor([[[0.5, 0], [0.5, 0]], [[0, 0], [0, 1]]]))
    assert torch.equal(draw_masks(second, first, 2), masks.flip(1))


def test_all_pairs_stay_within_their_graph():
    pairs = all_pairs(torch.tensor([0, 2, 2, 3, 6])).T.tolist()

    assert pairs == [[0, 1], [1, 0], [3, 4], [4, 3], [3, 5], [5, 3], [4, 5], [5, 4]]
