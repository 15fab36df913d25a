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
        self._objects = mirrored_names(objects)
        self._predicates = mirrored_names(predicates)

    def __call__(self, graphs: GraphSet, wanted: Tensor) -> tuple[GraphSet, Tensor]:
        """The graphs, and [G] which were mirrored: those wanted, unless one of their names has no counterpart."""
        labels = renumber(graphs.y, self._objects)
        predicates = self._predicates[graphs.edge_type]
        flipped = wanted.clone()
        flipped[graphs.node_graph[(labels == UNLABELLED) & (graphs.y != UNLABELLED)]] = False
        flipped[graphs.edge_graph[predicates == UNLABELLED]] = False
        widths = graphs.frame[:, 0]

        def mirrored(boxes: Tensor, graph: Tensor) -> Tensor:
            left, top, right, bottom = boxes.unbind(dim=1)
            turned = torch.stack([widths[graph] - right, top, widths[graph] - left, bottom], dim=1)
            return torch.where(flipped[graph, None], turned, boxes)

        on_nodes = flipped[graphs.node_graph]
        return replace(
            graphs.with_moved_boxes(mirrored),
            y=torch.where(on_nodes, labels, graphs.y),
            edge_type=torch.where(flipped[graphs.edge_graph], predicates, graphs.edge_type),
        ), flipped


def mirror_maps(maps: Tensor, shares: Sequence[float]) -> Tensor:
    """Mirror this share of each map's width, in place. Encoding the mirrored image would double work and cache."""
    for cells, share in zip(maps, shares, strict=True):
        columns = round(share * cells.size(2))
        if columns:
            cells[..., :columns] = cells[..., :columns].flip(2)
    return maps


def mirror_cell_boxes(cell_boxes: Tensor, shares: Sequence[float]) -> Tensor:
    """`mirror_maps` for the encoder's `cell_boxes` [P, 5, H, W]. Each cell's box is mirrored too."""
    for cells, share in zip(mirror_maps(cell_boxes, shares), shares, strict=True):
        if share and len(cells):
            cells[[0, 2]] = (share - cells[[2, 0]]).clamp(min=0)  # left and right change places
    return cell_boxes
