"""Mirroring training examples."""

import re
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import UNLABELLED, positions, renumber

_SIDE = re.compile(r"(?<![^\W_])(left|right)(?![^\W_])", re.IGNORECASE)


def mirrored_names(names: Sequence[str]) -> Tensor:
    """For each name, the index of the one with left and right exchanged, or `UNLABELLED` if there is none."""
    swapped = (_SIDE.sub(lambda side: "right" if side[0].lower() == "left" else "left", name) for name in names)
    return positions(swapped, names)


class Mirror:
    """Mirrors boxes, and exchanges left and right in labels and predicates."""

    def __init__(self, objects: Sequence[str], predicates: Sequence[str]) -> None:
        self._objects, self._predicates = mirrored_names(objects), mirrored_names(predicates)

    def __call__(self, graphs: GraphSet, wanted: Tensor) -> tuple[GraphSet, Tensor]:
        """The graphs, and [G] which were mirrored: those wanted, unless one of their names has no counterpart."""
        labels, predicates = renumber(graphs.y, self._objects), self._predicates[graphs.edge_type]
        flipped = wanted.clone()
        flipped[graphs.node_graph[(labels == UNLABELLED) & (graphs.y != UNLABELLED)]] = False
        flipped[graphs.edge_graph[predicates == UNLABELLED]] = False
        left, top, right, bottom = graphs.boxes.unbind(dim=1)
        width, on_nodes = graphs.frame[graphs.node_graph, 0], flipped[graphs.node_graph]
        boxes = torch.stack([width - right, top, width - left, bottom], dim=1)
        return replace(
            graphs,
            boxes=torch.where(on_nodes[:, None], boxes, graphs.boxes),
            y=torch.where(on_nodes, labels, graphs.y),
            edge_type=torch.where(flipped[graphs.edge_graph], predicates, graphs.edge_type),
        ), flipped


def mirror_maps(maps: Tensor, shares: Sequence[float]) -> Tensor:
    """Mirror this share of each map's width, in place. Encoding the mirrored image would double work and cache."""
    for cells, share in zip(maps, shares, strict=True):
        if columns := round(share * cells.size(2)):
            cells[..., :columns] = cells[..., :columns].flip(2)
    return maps


def mirror_tokens(tokens: Tensor, shares: Sequence[float]) -> Tensor:
    """`mirror_maps` for a reader's [P, 5, H, W] tokens, whose boxes turn with them."""
    for cells, share in zip(mirror_maps(tokens, shares), shares, strict=True):
        if share and len(cells):
            cells[[0, 2]] = (share - cells[[2, 0]]).clamp(min=0)
    return tokens
