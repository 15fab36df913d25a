"""The parts of the default model, on cases that can be worked by hand."""

import math

import pytest
import torch

from sgg.layers.geometry import relative_overlaps
from sgg.models.open.attention import HEADS, MESSAGE_WIDTH, PairAttention
from sgg.models.open.confusions import PredicateConfusions
from sgg.models.open.context import ObjectContext
from sgg.models.open.layout import LAYOUT_WIDTH, SceneGeometry
from sgg.models.open.predicates import PredicateClassifier
from sgg.models.open.relatedness import Relatedness


def pairs_among(num_nodes):
    return (1 - torch.eye(num_nodes)).nonzero().T


def test_a_pair_s_overlap_is_a_share_of_the_best_among_similar_pairs():
    # A shirt overlaps a man by 1/2, a second man by 1/4 and a coat by 4/5. The last man is in another image.
    boxes = torch.tensor([[0, 0, 1, height] for height in (0.2, 0.4, 0.8, 0.25, 0.2)])
    shirt, man, coat = range(3)

    overlaps = relative_overlaps(boxes, torch.tensor([shirt, man, man, coat, man]), pairs_among(4), num_classes=3)

    shirt_and_second_man = overlaps[1]
    assert shirt_and_second_man.tolist() == pytest.approx([0.25 / 0.8, 0.25 / 0.5, 0.25 / 0.5, 1], abs=0.005)


def test_edges_compete_for_a_node_s_attention_and_none_need_win():
    edge_index = torch.tensor([[1, 2, 0], [0, 0, 1]])
    scores = torch.tensor([math.log(1), math.log(2), -30])[:, None].expand(-1, HEADS)
    messages = torch.tensor([4.0, 10, 100])[:, None].expand(-1, MESSAGE_WIDTH)

    sums, attention = PairAttention()(messages, scores, edge_index, 3)

    assert attention[:, 0].tolist() == pytest.approx([1 / 4, 2 / 4, 0], abs=1e-6)
    assert sums[:, 0].tolist() == pytest.approx([4 / 4 + 10 / 2, 0, 0], abs=1e-6)


def test_the_context_reads_the_neighbours_names_and_not_the_object_s_own():
    torch.manual_seed(0)
    context = ObjectContext(8)
    embeddings = torch.randn(3, 8)
    geometry = SceneGeometry.of(torch.tensor([[0, 0, 0.5, 0.5], [0.2, 0.2, 1, 1]]), pairs_among(2))

    before = context(torch.eye(3)[[0, 1]], embeddings, geometry)
    first_renamed = context(torch.eye(3)[[2, 1]], embeddings, geometry)

    torch.testing.assert_close(first_renamed[0], before[0])
    assert not first_renamed[1].allclose(before[1])


def test_a_pair_s_relatedness_is_the_same_whichever_others_are_classified():
    torch.manual_seed(0)
    relatedness = Relatedness(8, 4).eval()
    features = torch.randn(6, 4)
    scene = torch.randn(3, 8), torch.randn(6, LAYOUT_WIDTH), pairs_among(3)
    some = torch.tensor([4, 1])

    of_all = relatedness(features, *scene, torch.arange(6))

    torch.testing.assert_close(relatedness(features[some], *scene, some), of_all[some])


def test_training_starts_from_the_predicates_frequencies():
    frequencies = torch.tensor([0.7, 0.2, 0.1])

    logits = PredicateClassifier(torch.eye(3), frequencies, 4)(torch.ones(1, 4))

    torch.testing.assert_close(logits.softmax(dim=1)[0], frequencies)


def test_a_predicate_s_substitutes_are_what_the_model_says_in_its_place():
    of, on, near = range(3)
    confusions = PredicateConfusions(torch.tensor([0.2, 0.5, 0.3]))
    probabilities = torch.tensor([[0.6, 0.3, 0.1], [0.1, 0.1, 0.8]])

    confusions.count(probabilities.log(), torch.tensor([of, -1]))

    predicates, shares = confusions.substitutes()
    assert predicates.tolist() == [on, near, of]
    torch.testing.assert_close(shares, torch.tensor([[0, 0, 0], [0, 0, 0], [0.75, 0.25, 0]]))
