"""At which rank a prediction first hits each true relation. All images are matched at once."""

import torch
from torch import Tensor

from graphs.core.boxes import MIN_IOU, iou
from graphs.core.graph_set import GraphSet
from graphs.core.segments import best_in_groups, join, order_in_groups, rank_in_group
from graphs.core.triplets import triplet_scores
from sgg.settings.choices import Protocol

KS = (20, 50, 100)
MISSED = max(KS)


def ranked(predicted: GraphSet, *, constrained: bool, protocol: Protocol) -> GraphSet:
    """Each graph's best relations that hold, best first. Ties keep the order of the file.

    Args:
        constrained: Keep only the best predicate of each ordered pair.
    """
    predicted = predicted.without_false_relations()
    scores = triplet_scores(predicted.score, predicted.edge_index, predicted.edge_score)
    rows = order_in_groups(predicted.edge_graph, scores)
    if constrained or protocol == "strict":
        rows = rows[_first_of_each(_row_keys(predicted, with_predicate=not constrained)[rows])]
    return predicted.with_relations(rows[rank_in_group(predicted.edge_graph[rows]) < MISSED])


def has_rival_predicates(graphs: GraphSet) -> bool:
    """Whether any pair has two different predicates that hold."""
    graphs = graphs.without_false_relations()
    return len(_row_keys(graphs, with_predicate=True).unique()) > len(_row_keys(graphs, with_predicate=False).unique())


def without_repeats(graphs: GraphSet) -> GraphSet:
    return graphs.with_relations(_first_of_each(_row_keys(graphs, with_predicate=True)))


def hit_ranks(truth: GraphSet, predicted: GraphSet, *, protocol: Protocol) -> Tensor:
    """[E] for each true relation, the rank from 0 of the first prediction that hits it, or `MISSED`.

    Graph g of `predicted` is the ranked prediction for graph g of `truth`, and equal names have equal numbers.
    """
    relation, row = hits(truth, predicted, protocol=protocol)
    return torch.full_like(truth.edge_type, MISSED).scatter_reduce(
        0, row, rank_in_group(predicted.edge_graph)[relation], "amin"
    )


def hits(truth: GraphSet, predicted: GraphSet, *, protocol: Protocol) -> tuple[Tensor, Tensor]:
    """All (predicted, true) relations of which the first hits the second."""
    guess, true = _matching_objects(truth, predicted, best_only=protocol == "strict")
    # Follow each predicted relation to the true relations that start at a match of its subject...
    relation, match = join(predicted.edge_index[0], guess)
    predicates = len(predicted.vocabulary.predicates)
    keys, by_key = (truth.edge_index[0] * predicates + truth.edge_type).sort()
    candidate, row = join(true[match] * predicates + predicted.edge_type[relation], keys)
    relation, row = relation[candidate], by_key[row]
    # ...and keep those that also end at a match of its object.
    nodes = len(truth.y)
    is_hit = torch.isin(predicted.edge_index[1, relation] * nodes + truth.edge_index[1, row], guess * nodes + true)
    relation, row = relation[is_hit], row[is_hit]
    if protocol == "vrd":
        ends = zip(predicted.edge_index[:, relation], truth.edge_index[:, row], strict=True)
        lesser = torch.minimum(
            *(iou(predicted.boxes[ours].double(), truth.boxes[theirs].double()) for ours, theirs in ends)
        )
        relation, row = _one_to_one(relation, row, lesser)
    return relation, row


def _one_to_one(relation: Tensor, row: Tensor, overlap: Tensor) -> tuple[Tensor, Tensor]:
    """In rank order, each predicted relation takes the free true row that it overlaps most."""
    taken: dict[int, int] = {}
    order, last = order_in_groups(relation, overlap), None
    for guess, true in zip(relation[order].tolist(), row[order].tolist(), strict=True):
        if guess != last and true not in taken:
            taken[true] = last = guess
    return relation.new_tensor(list(taken.values())), row.new_tensor(list(taken))


def _matching_objects(truth: GraphSet, predicted: GraphSet, *, best_only: bool) -> tuple[Tensor, Tensor]:
    """The (predicted, true) objects of one image and class that overlap enough, sorted by the predicted one."""
    classes = len(predicted.vocabulary.objects)
    keys, by_key = (truth.node_graph * classes + truth.y).sort(stable=True)
    guess, true = join(predicted.node_graph * classes + predicted.y, keys)
    true = by_key[true]
    overlap = iou(predicted.boxes[guess].double(), truth.boxes[true].double())
    rows = (overlap >= MIN_IOU).nonzero()[:, 0]
    if best_only:
        rows = rows[best_in_groups(guess[rows], overlap[rows])]
    return guess[rows], true[rows]


def _row_keys(graphs: GraphSet, *, with_predicate: bool) -> Tensor:
    pairs = graphs.edge_index[0] * len(graphs.y) + graphs.edge_index[1]
    return pairs * len(graphs.vocabulary.predicates) + graphs.edge_type if with_predicate else pairs


def _first_of_each(keys: Tensor) -> Tensor:
    """The rows, in order, at which a key occurs for the first time."""
    in_order, rows = keys.sort(stable=True)
    is_first = torch.ones_like(keys, dtype=torch.bool)
    is_first[rows[1:]] = in_order[1:] != in_order[:-1]
    return is_first.nonzero()[:, 0]
