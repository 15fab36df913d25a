"""Numbers that say how the boxes of an image lie. Nothing here has weights."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphs.core.boxes import sides
from sgg.layers.geometry import (
    PAIR_GEOMETRY_WIDTH,
    RELATIVE_OVERLAP_WIDTH,
    SMALLEST_SIDE,
    box_geometry,
    pair_geometry,
    relative_overlaps,
)

PLACEMENT_WIDTH = PAIR_GEOMETRY_WIDTH + 4 + 2  # with four offsets of borders, and two overlaps
LAYOUT_WIDTH = PLACEMENT_WIDTH + RELATIVE_OVERLAP_WIDTH + 1  # with one column for "same class"

BOX_NOISE = 0.05  # the standard deviation of a border's shift in training, as a share of the box's side

# These two scales magnify small distances, and `asinh` then compresses the large ones.
_BORDER_OFFSET_SCALE = 10
_OVERLAP_SCALE = 2

_SAME_CLASS_VALUE = 2.0  # what the last column of a layout holds for two objects of one class


class SceneGeometry(NamedTuple):
    """What the boxes alone say about a batch. Several parts of the model read it, so it is computed once."""

    boxes: Tensor  # [N, 4] left, top, right and bottom, in fractions of the image
    box_features: Tensor  # [N, BOX_GEOMETRY_WIDTH]
    all_pairs: Tensor  # [2, A] the subject and the object of each pair
    placements: Tensor  # [A, PLACEMENT_WIDTH]

    @classmethod
    def of(cls, boxes: Tensor, all_pairs: Tensor) -> "SceneGeometry":
        return cls(boxes, box_geometry(boxes), all_pairs, pair_placements(boxes, all_pairs))


def jittered(boxes: Tensor) -> Tensor:
    """Shift each border of `boxes [N, 4]` at random, and keep it inside the image."""
    side_along_border = sides(boxes).repeat(1, 2)  # [N, 4] width, height, width, height
    shifts = BOX_NOISE * torch.randn_like(boxes) * side_along_border
    return (boxes + shifts).clamp(0, 1)


def pair_placements(boxes: Tensor, pairs: Tensor) -> Tensor:
    """Describe how the two boxes of each pair lie, without their labels.

    A placement is the `pair_geometry` that other models read too, and six finer numbers: the offsets between the
    boxes' four borders, and how far the boxes overlap along x and along y, as a share of the shorter side.
    That overlap is negative where there is a gap.

    Shapes:
        - input: `boxes [N, 4]`, `pairs [2, A]`
        - output: `[A, PLACEMENT_WIDTH]`
    """
    subjects = boxes.index_select(0, pairs[0])  # [A, 4]
    objects = boxes.index_select(0, pairs[1])  # [A, 4]
    border_offsets = _BORDER_OFFSET_SCALE * (subjects - objects)  # [A, 4]

    overlap_start = subjects[:, :2].maximum(objects[:, :2])  # [A, 2]
    overlap_end = subjects[:, 2:].minimum(objects[:, 2:])  # [A, 2]
    shorter_sides = sides(subjects).minimum(sides(objects)).clamp(min=SMALLEST_SIDE)
    overlaps = _OVERLAP_SCALE * (overlap_end - overlap_start) / shorter_sides  # [A, 2]

    fine_features = torch.cat([border_offsets, overlaps], dim=1).asinh()
    return torch.cat([pair_geometry(subjects, objects), fine_features], dim=1)


def pair_layouts(geometry: SceneGeometry, labels: Tensor, *, num_classes: int) -> Tensor:
    """Add to each pair's placement what depends on the labels.

    A layout is the placement, whether the pair's two ends have the same class, and its `relative_overlaps`. Those
    compare its IoU with the best IoU that either end has with any other object, and with one of the same class.

    Shapes:
        - input: `labels [N]`
        - output: `[A, LAYOUT_WIDTH]`
    """
    subjects, objects = geometry.all_pairs
    overlaps = relative_overlaps(geometry.boxes, labels, geometry.all_pairs, num_classes=num_classes)
    same_class = _SAME_CLASS_VALUE * (labels[subjects] == labels[objects])  # [A]
    return torch.cat([geometry.placements, overlaps, same_class[:, None]], dim=1)
