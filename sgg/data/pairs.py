"""The pairs of objects that a network classifies: all of them in prediction, and a sample in training."""

import torch
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.segments import order_in_groups, rank_in_group
from graphs.core.vocabulary import UNLABELLED

NO_PREDICATE = -1  # the `edge_type` of a background pair, which is a sampled pair without an annotated relation
_ANNOTATED_SHARE = 0.25  # the most of a batch's budget of pairs that annotated ones may fill


def all_pairs(node_ptr: Tensor) -> Tensor:
    """[2, Σ n(n − 1)] every ordered pair of two objects in one graph.

    The pairs stand graph by graph, with (j, i) right after (i, j). Three objects give (0, 1), (1, 0), (0, 2), (2, 0),
    (1, 2), (2, 1).
    """
    graph_end = node_ptr[1:][torch.repeat_interleave(node_ptr.diff())]  # [N] where each object's graph ends
    nodes = torch.arange(graph_end.size(0), device=node_ptr.device)
    partners = graph_end - nodes - 1  # [N] how many objects follow each one in its graph
    first = torch.repeat_interleave(partners)
    # An object's last pair ends at its graph's last object, and the pairs before it count down from there.
    offset = graph_end - partners.cumsum(0)  # [N] from a pair's row to its second object
    second = torch.arange(first.size(0), device=node_ptr.device) + offset[first]
    one_way = torch.stack([first, second])
    return torch.stack([one_way, one_way.flip(0)], dim=2).flatten(1)


def sample_pairs(
    graphs: GraphSet,
    *,
    budget: int,
    background_ratio: float,
    generator: torch.Generator,
    also_related: Tensor | None = None,
) -> GraphSet:
    """The same graphs, whose relations are now a random sample of annotated pairs and of background pairs.

    A background pair has the `edge_type` `NO_PREDICATE`. The limits hold for the whole batch, not for each graph.

    Args:
        budget: The batch gets at most so many pairs, times its number of graphs.
        background_ratio: The most background pairs for each annotated one.
        also_related: [2, L] further pairs that must not be drawn as background.
    """
    most_pairs = budget * len(graphs)
    annotated = _one_relation_per_pair(graphs, generator)
    annotated = annotated[_draw(len(annotated), int(most_pairs * _ANNOTATED_SHARE), generator)]

    most_background = min(most_pairs - len(annotated), round(background_ratio * max(len(annotated), 1)))
    background = _unrelated_pairs(graphs, also_related)
    background = background[:, _draw(background.size(1), most_background, generator)]

    pairs = torch.cat([graphs.edge_index[:, annotated], background], dim=1)
    predicates = torch.cat([graphs.edge_type[annotated], torch.full_like(background[0], NO_PREDICATE)])
    return graphs.with_pairs(pairs, predicates)


def with_reverses(sampled: GraphSet) -> tuple[GraphSet, Tensor]:
    """Add each annotated pair once more, with subject and object exchanged and with the same predicate.

    Returns:
        The graphs, and [E] which of their pairs are the reversed ones. In each graph, those come last.
    """
    is_annotated = sampled.edge_type != NO_PREDICATE
    pairs = torch.cat([sampled.edge_index, sampled.edge_index[:, is_annotated].flip(0)], dim=1)
    predicates = torch.cat([sampled.edge_type, sampled.edge_type[is_annotated]])
    graphs = sampled.with_pairs(pairs, predicates)

    pairs_before = sampled.edge_ptr.diff()  # [G]
    is_reversed = rank_in_group(graphs.edge_graph) >= pairs_before[graphs.edge_graph]
    return graphs, is_reversed


def _one_relation_per_pair(graphs: GraphSet, generator: torch.Generator) -> Tensor:
    """The row of one random relation of each related pair. An object's relation with itself is left out."""
    keys = _keys(graphs.edge_index, graphs)
    rows = order_in_groups(keys, torch.rand(len(keys), generator=generator))
    _, pair_number = keys[rows].unique_consecutive(return_inverse=True)
    is_first = rank_in_group(pair_number) == 0
    subjects, objects = graphs.edge_index[:, rows]
    return rows[is_first & (subjects != objects)]


def _unrelated_pairs(graphs: GraphSet, also_related: Tensor | None) -> Tensor:
    """[2, U] the pairs of labelled objects that have no relation. An unlabelled one is a proposal that missed."""
    related = graphs.edge_index if also_related is None else torch.cat([graphs.edge_index, also_related], dim=1)
    pairs = all_pairs(graphs.node_ptr)
    is_related = torch.isin(_keys(pairs, graphs), _keys(related, graphs))
    is_labelled = (graphs.y[pairs] != UNLABELLED).all(dim=0)
    return pairs[:, ~is_related & is_labelled]


def _keys(pairs: Tensor, graphs: GraphSet) -> Tensor:
    """One number for each of the pairs [2, E], which is equal only for equal pairs."""
    return pairs[0] * len(graphs.y) + pairs[1]


def _draw(total: int, most: int, generator: torch.Generator) -> Tensor:
    return torch.randperm(total, generator=generator)[:most]
