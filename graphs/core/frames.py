"""Telling whether boxes are in the pixels of their images.

Real datasets hold a few images whose boxes overshoot, up to 2.7 times in VRD, so few of those pass among many.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from graphs.core.boxes import AS_FRACTIONS, AS_SIDES, box_text, is_fraction, is_inverted
from graphs.core.graph_set import GraphSet
from graphs.errors import InputError

_OUTSIDE, _FAR_OUTSIDE = 1.25, 4  # in widths or heights of the image
_TINY_SIDE = 8  # in an image of so few pixels, true boxes may look like fractions
_CORNER_MODES = ("xyxy", "xyxy_abs", "ltrb", "pascal_voc", "corners")


def misfit_boxes(graphs: GraphSet) -> dict[int, str]:
    """The cause for each graph whose boxes cannot be laid over an image of its size."""
    reach = _reach(graphs)
    node_graph = graphs.node_graph
    stray, stray_graph = graphs.stray_boxes()

    too_large = reach > _OUTSIDE if _are_common(reach > _OUTSIDE, reach) else _in_most(reach > _FAR_OUTSIDE, node_graph)
    faults = {row: _too_large(graphs, row, reach) for row in node_graph[too_large].unique().tolist()}
    faults |= dict.fromkeys(_graphs_in_fractions(stray, stray_graph, graphs.image_size), f"stray: {AS_FRACTIONS}")
    faults |= dict.fromkeys(_graphs_in_fractions(graphs.boxes, node_graph, graphs.image_size), AS_FRACTIONS)
    inverted = node_graph[is_inverted(graphs.boxes)]  # reading orders them, unless they are many
    return faults | dict.fromkeys(inverted.tolist(), f"boxes end before they start; {AS_SIDES}")


def refuse_oversized(graphs: GraphSet) -> GraphSet:
    """These graphs, unless the boxes as a whole are too large for the sizes stated. Any part of real data passes."""
    reach = _reach(graphs)
    outside = reach > _OUTSIDE
    if (_are_common(outside, reach) and len(graphs.node_graph[outside].unique()) > 10) or (
        3 * (reach > _FAR_OUTSIDE).sum() > (reach > 0).sum()
    ):
        row = int(graphs.node_graph[reach.argmax()])
        counted = f"{int(outside.sum()):,} of {len(reach):,} boxes leave their images"
        raise InputError(f"{graphs.place(row)}: {_too_large(graphs, row, reach)} In all, {counted}")
    return graphs


def foreign_meaning(item: Mapping[str, Any]) -> str | None:
    """The fault, if a key of this graph or object says that its boxes are not upright corners."""
    attributes = item.get("attributes")  # where CVAT puts the rotation
    turns = {"rotation": attributes.get("rotation")} if isinstance(attributes, dict) else {}
    for key, turn in (*turns.items(), *((key, item.get(key)) for key in ("rotation", "angle"))):
        if "box" in item and isinstance(turn, int | float) and turn % 360:
            return f"{key} is {turn:g}, but rotated boxes are not supported; give the upright box around it"
    for key in ("box_mode", "box_format", "bbox_mode", "bbox_format"):
        # A number is left over from the COCO file that the graph was converted from.
        if isinstance(mode := item.get(key), str) and mode.lower() not in _CORNER_MODES:
            return f"{key} is {mode!r:.40}, but a box must be left, top, right, bottom, in pixels"
    return None


def _reach(graphs: GraphSet) -> Tensor:
    """[N] how far each box reaches, in widths or heights of its image; 0 where the size is not known."""
    size = graphs.image_size[graphs.node_graph]  # [N, 2]
    return (graphs.boxes[:, 2:] / size).where(size > 0, 0).amax(dim=1)


def _in_most(marked: Tensor, box_graph: Tensor) -> Tensor:
    """[K] the `marked` boxes [K] of the graphs in which most boxes are marked."""
    sizes = torch.bincount(box_graph)
    marked_sizes = torch.bincount(box_graph[marked], minlength=len(sizes))
    return marked & (2 * marked_sizes > sizes)[box_graph]


def _graphs_in_fractions(boxes: Tensor, box_graph: Tensor, image_size: Tensor) -> list[int]:
    """The graphs in which most of these boxes [K, 4] look like fractions of the image."""
    is_large = image_size.amax(dim=1) > _TINY_SIDE  # [G]
    fractions = _in_most(is_fraction(boxes), box_graph) & is_large[box_graph]  # [K]
    return box_graph[fractions].unique().tolist()


def _are_common(nodes: Tensor, reach: Tensor) -> bool:
    return int(nodes.sum()) > max(1, int((reach > 0).sum()) / 3)


def _too_large(graphs: GraphSet, row: int, reach: Tensor) -> str:
    first, end = graphs.node_ptr[row : row + 2].tolist()
    (width, height), box = graphs.image_size[row].tolist(), graphs.boxes[first + reach[first:end].argmax()]
    return f"the boxes, such as {box_text(box)}, are far too large for an image of {width}×{height}; was it resized?"
