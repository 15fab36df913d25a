"""The pairs that a training step classifies."""

import torch
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.segments import order_in_groups, rank_in_group
from graphs.core.vocabulary import UNLABELLED
from sgg.data.inputs import all_pairs

_FOREGROUND_SHARE = 0.25


def sample_pairs(
    graphs: GraphSet,
    *,
    budget: int,
    background_ratio: float,
    generator: torch.Generator,
    also_related: Tensor | None = None,
) -> GraphSet:
    """The graphs with sampled pairs of distinct objects as their relations. Background has the `edge_type` -1.

    A pair with several predicates gets one of them at random. The limits hold over the whole batch.

    Args:
        budget: The most pairs for each image. Annotated ones fill at most a quarter of it.
        background_ratio: The most background pairs for each annotated one.
        also_related: [2, L] further pairs that are no background. Neither is a pair with an unlabelled end.
    """
    nodes, budget = len(graphs.y), budget * len(graphs)
    keys = graphs.edge_index[0] * nodes + graphs.edge_index[1]
    rows = order_in_groups(keys, torch.rand(len(keys), generator=generator))
    first_of_pair = rank_in_group(keys[rows].unique_consecutive(return_inverse=True)[1]) == 0
    rows = rows[first_of_pair & (graphs.edge_index[0, rows] != graphs.edge_index[1, rows])]
    rows = rows[torch.randperm(len(rows), generator=generator)[: int(budget * _FOREGROUND_SHARE)]]

    others = all_pairs(graphs.node_ptr)
    related = keys if also_related is None else torch.cat([keys, also_related[0] * nodes + also_related[1]])
    others = others[
        :, ~torch.isin(others[0] * nodes + others[1], related) & (graphs.y[others] != UNLABELLED).all(dim=0)
    ]
    wanted = min(budget - len(rows), round(background_ratio * max(len(rows), 1)))
    others = others[:, torch.randperm(others.size(1), generator=generator)[:wanted]]
    kinds = torch.cat([graphs.edge_type[rows], torch.full_like(others[0], -1)])
    return graphs.with_pairs(torch.cat([graphs.edge_index[:, rows], others], dim=1), kinds)


def with_reverses(sampled: GraphSet) -> GraphSet:
    """Also the reverse of each annotated pair, whose `edge_type` is -2 - that pair's."""
    rows = sampled.edge_type >= 0
    pairs = torch.cat([sampled.edge_index, sampled.edge_index[:, rows].flip(0)], dim=1)
    return sampled.with_pairs(pairs, torch.cat([sampled.edge_type, -2 - sampled.edge_type[rows]]))
