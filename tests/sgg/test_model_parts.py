"""What is particular to each model."""

from math import log

import pytest
import torch
from torch.nn.functional import normalize
from torch_geometric.data import Batch

import sgg
from graphs import TripletCounts, from_records
from graphs.core.padding import Padding
from sgg.data.inputs import Inputs
from sgg.data.knowledge import Knowledge
from sgg.data.pairs import all_pairs
from sgg.data.targets import Targets
from sgg.layers.frequency import FrequencyTable
from sgg.layers.masks import SpatialMasks, draw_masks
from sgg.layers.predicate_head import PredicateHead
from sgg.layers.regions import RegionEncoder
from sgg.models.dpl import PrototypeHead
from sgg.models.egtr.model import GatedPairs
from sgg.models.egtr.set_losses import Scene, match_queries, set_losses
from sgg.models.hiker.hierarchy import Hierarchy, hierarchies
from sgg.models.hiker.model import Refinement
from sgg.models.imp import GatedMessages
from sgg.models.motifs import Context
from sgg.models.vctree.trees import TreeContext, Trees


@pytest.fixture(scope="module")
def knowledge(toy):
    names = len(toy.vocabulary.objects) + len(toy.vocabulary.predicates)
    return Knowledge.of(toy, normalize(torch.randn(names, 12, generator=torch.Generator().manual_seed(0))))


def images_of(*sizes):
    sizes = torch.tensor(sizes)
    ptr = torch.cat([torch.zeros(1, dtype=torch.long), sizes.cumsum(0)])
    return Batch(batch=torch.repeat_interleave(sizes), ptr=ptr, most_nodes=int(sizes.max()))


@pytest.mark.parametrize(("ratio", "background"), [(0, 0), (3, 3 / 4), (1024, 25 / 26)])
def test_a_predicate_classifier_starts_at_the_training_frequencies(ratio, background, knowledge):
    head = PredicateHead(sgg.Settings(model="imp", background_ratio=ratio), knowledge, 8)
    with_freq = PredicateHead(sgg.Settings(model="imp", frequency_bias=True), knowledge, 8)

    expected = torch.cat([torch.tensor([background]), (1 - background) * knowledge.predicate_shares])
    torch.testing.assert_close(head.classifier.bias.softmax(dim=0), expected, atol=2e-3, rtol=0)
    assert with_freq.classifier.bias.abs().max() < 0.1


def test_after_a_short_training_masks_are_encoded_as_they_were_in_it():
    torch.manual_seed(0)
    masks, corners = SpatialMasks(8, 1), torch.rand(2, 500, 2) / 2
    boxes = torch.cat([corners, corners + torch.rand(2, 500, 2) / 2], dim=2)

    for _ in range(150):
        in_training = masks(*boxes)

    torch.testing.assert_close(masks.eval()(*boxes), in_training, atol=0.02, rtol=0.02)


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


def inputs_of(graphs):
    maps, extent = torch.randn(len(graphs), 6, 8, 8), torch.ones(len(graphs), 2)
    return Inputs.of(
        graphs.with_pairs(pairs := all_pairs(graphs.node_ptr), pairs[0]), extent, labels=graphs.y
    ).with_maps(maps, maps[:, :0])


def test_inputs_and_targets_unbatch_and_batch_again(toy):
    for batch in (inputs_of(toy[:3]), Targets.of(toy[:3])):
        parts = batch.to_data_list()
        again = Batch.from_data_list(parts)

        assert [part.num_nodes for part in parts] == toy.node_ptr[:4].diff().tolist()
        assert isinstance(batch, type(parts[0]))
        assert parts[2].edge_index.max() < parts[2].num_nodes
        torch.testing.assert_close(again.to_dict(), batch.to_dict(), equal_nan=True)
    torch.testing.assert_close(Batch.from_data_list(inputs_of(toy[:3]).to_data_list()).plan, inputs_of(toy[:3]).plan)


def test_sharing_masks_between_real_and_fake_copies_changes_nothing(toy):
    torch.manual_seed(0)
    sizes = {"patches": (2, 2), "widths": (4, 4), "dropouts": (0, 0), "layers": 2}
    encoder, graph = RegionEncoder(6, **sizes, reads_boxes=False, masks=True).eval(), inputs_of(toy[[0, 1, 0, 1]])
    alone = [Batch.from_data_list([part]) for part in graph.to_data_list()]

    assert 2 * graph.plan.layout_index.size(1) == graph.num_edges
    plain = torch.cat([encoder.edges(part.feature_map, part) for part in alone])
    torch.testing.assert_close(encoder.edges(graph.feature_map, graph), plain)


def test_masks_cover_cells_in_part_and_swap_with_the_roles():
    first, second = torch.tensor([[0.0, 0, 0.1, 0.4]]), torch.tensor([[0.2, 0.2, 0.4, 0.4]])

    masks = draw_masks(first, second, 2)

    torch.testing.assert_close(masks[0], torch.tensor([[[0.5, 0], [0.5, 0]], [[0, 0], [0, 1]]]))
    assert torch.equal(draw_masks(second, first, 2), masks.flip(1))


def test_all_pairs_stay_within_their_graph():
    pairs = all_pairs(torch.tensor([0, 2, 2, 3, 6])).T.tolist()

    assert pairs == [[0, 1], [1, 0], [3, 4], [4, 3], [3, 5], [5, 3], [4, 5], [5, 4]]


def plain_tree(logits):
    """Prim's algorithm on one image: each node's [left, right] children in the binary tree, and the root."""
    inside = [int(logits.double().sigmoid().mean(dim=1).argmax())]
    children, last_child = {node: [None, None] for node in range(len(logits))}, {}
    while outside := [node for node in children if node not in inside]:
        _, parent, node = max((logits[source, node], source, node) for source in inside for node in outside)
        children[last_child.get(parent, parent)][parent in last_child] = node
        last_child[parent] = node
        inside.append(node)
    return children, inside[0]


@pytest.mark.parametrize("seed", range(4))
def test_vctree_s_trees_and_lstms_equal_plain_recursion(seed):
    torch.manual_seed(seed)
    graph, logits, x = images_of(7, 1, 0, 4), torch.randn(4, 7, 7), torch.randn(12, 3)
    context = TreeContext(3, 5, dropout=0)

    trees = Trees.grow(logits, graph)
    result = context(x, trees)

    assert (trees.parent < 7).sum(dim=1).tolist() == [6, 0, 0, 3]  # n − 1 edges
    for image, start, size in ((0, 0, 7), (1, 7, 1), (3, 8, 4)):
        children, root = plain_tree(logits[image, :size, :size])
        torch.testing.assert_close(result[start : start + size], plain_context(context, x[start:], children, root))


def plain_context(context, x, children, root):
    up_inputs, down_inputs = context.input(x)[:, None].tensor_split([context.up.input_width], dim=2)
    up, down = {None: (torch.zeros(1, 2),) * 2}, {}

    def visit(node, from_parent):
        if node is not None:
            down[node] = context.down(down_inputs[node], *from_parent)
            for child in children[node]:
                visit(child, down[node])
            from_children = zip(*(up[child] for child in children[node]), strict=True)
            up[node] = context.up(up_inputs[node], *(torch.cat(parts, dim=1) for parts in from_children))

    visit(root, (torch.zeros(1, 3),) * 2)
    return torch.cat([torch.cat([up[node][0], down[node][0]], dim=1) for node in children])


def test_in_vtranse_a_third_object_leaves_a_pair_as_it_is(toy, for_model, tmp_path):
    sgg.train(toy, tmp_path / "run", for_model("vtranse", pair_rivalry=False, lee=True, epochs=1))
    run, boxes = sgg.load(tmp_path / "run"), [[5, 5, 90, 90], [40, 30, 200, 180], [20, 20, 100, 100]]

    two, three = (run.predict(toy.image_path[0], boxes=boxes[:count]) for count in (2, 3))

    torch.testing.assert_close(three.edge_score[(three.edge_index < 2).all(dim=0)], two.edge_score)


def test_with_one_spread_for_all_dpl_predicts_with_its_training_logits(toy, tiny, knowledge):
    torch.manual_seed(0)
    plain = dict.fromkeys(["pair_geometry", "pair_labels", "pair_rivalry", "pair_similarity"], False)
    head, features = PrototypeHead(tiny.updated(plain), knowledge, 6), torch.randn(3, 6)
    graph = images_of(3).update({"edge_index": torch.tensor([[0, 1, 2], [1, 2, 0]])})
    trained, z = head(features, graph, toy.y[:3])

    assert not torch.allclose(head.eval()(features, graph, toy.y[:3])[0], trained, atol=0.01)
    torch.nn.init.zeros_(head.log_spread.weight)
    torch.nn.init.constant_(head.log_spread.bias, 0.7)
    torch.testing.assert_close(head(features, graph, toy.y[:3])[0], trained)
    torch.testing.assert_close(trained, -15 * torch.cdist(z, normalize(head.prototypes.weight)))


def test_in_hiker_s_hierarchies_classes_sum_to_one_and_children_to_their_parent(knowledge):
    for tree in hierarchies(knowledge):
        tree.fit()
        scores = 30 * torch.randn(5, len(tree.parent), generator=torch.Generator().manual_seed(0))
        probabilities = tree.log_probabilities(scores).exp()

        of_children = torch.zeros(5, len(tree.parent) + 1).index_add(1, tree.parent, probabilities)

        torch.testing.assert_close(probabilities[:, : tree.classes].sum(dim=1), torch.ones(5))
        torch.testing.assert_close(of_children[:, tree.classes : -1], probabilities[:, tree.classes :])
        logits = scores[:, : tree.classes] / 10
        torch.testing.assert_close(
            tree.log_probabilities(tree.scores_of(logits))[:, : tree.classes], logits.log_softmax(1)
        )


def test_a_hierarchy_groups_like_classes_and_splits_large_groups():
    vectors = normalize(torch.tensor([[0, 0, 0], [1, 0, 0], [1, 0.1, 0], [1, 0.6, 0], [0, 0, 1], [0, 0.1, 1]]))

    tree = Hierarchy(vectors, torch.zeros(2, 6, 1), groups=2, largest=2, apart=1)
    tree.fit()

    # The first class hangs from the root (10). Group 6 has the subgroups 7 and 8; group 9 is small enough.
    assert tree.parent.tolist() == [10, 7, 7, 8, 9, 9, 10, 6, 6, 10]


def test_hiker_s_refinement_worked_by_hand():
    refinement = Refinement(3)
    refinement.count(torch.tensor([[9.0, 0, 1], [0, 1, 0], [0, 1, 0]]), torch.tensor([1, 1, 0]))

    refinement.update()

    torch.testing.assert_close(refinement.matrix, torch.tensor([[1, 0, 0], [0, 0.975, 0.025], [0, 0, 1]]))


def test_egtr_s_gated_sum_equals_the_equations_and_follows_a_permutation_of_the_queries():
    torch.manual_seed(0)
    layer, queries, keys, order = (
        GatedPairs(3, 4, 5),
        torch.randn(2, 6, 3, 4),
        torch.randn(2, 6, 3, 4),
        torch.randperm(6),
    )
    total = 0
    for source, (of_queries, of_keys) in enumerate(zip(layer.of_queries, layer.of_keys, strict=True)):
        halves = of_queries(queries[:, :, None, source]), of_keys(keys[:, None, :, source])
        joined = torch.cat(torch.broadcast_tensors(*halves), dim=3)
        total = total + layer.gate(joined).sigmoid() * joined

    torch.testing.assert_close(layer(queries, keys), layer.first(total))
    torch.testing.assert_close(layer(queries[:, order], keys[:, order]), layer.first(total)[:, order][:, :, order])


def test_in_egtr_a_worse_match_gives_a_lower_target():
    true = torch.tensor([[0.1, 0.1, 0.4, 0.4], [0.5, 0.5, 0.9, 0.9]])
    relation = {"edge_index": torch.tensor([[0], [1]]), "predicates": torch.tensor([1])}
    graph = images_of(2).update({"unit_boxes": true, "y": torch.tensor([0, 1]), **relation})

    def target(shift):
        boxes = torch.stack([true[1] + shift, torch.tensor([0, 0.9, 0.1, 1]), true[0]])[None]
        predicates = torch.zeros(1, 3, 3, 1, requires_grad=True)
        scene = Scene(boxes, 30 * torch.eye(3)[[1, 2, 0]][None], predicates, torch.zeros(1, 3, 3), None, None)
        assert match_queries(scene, graph).query.tolist() == [2, 0]
        set_losses(scene, graph)["predicates"].backward()
        return 0.5 - predicates.grad[0, 2, 0].item() * 9 / 15  # the loss is 15 × the mean BCE of all 9 entries

    assert target(0) == pytest.approx(0.99**2, abs=1e-4)
    assert target(0) > target(0.05) > target(0.15)
