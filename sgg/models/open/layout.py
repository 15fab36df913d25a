"""Numbers that say how the boxes of an image lie. Nothing here has weights."""

from typing import NamedTuple

import torch
from torch import Tensor

from sgg.layers.geometry import (
    PLACEMENT_WIDTH,
    RELATIVE_OVERLAP_WIDTH,
    box_geometry,
    pair_placements,
    relative_overlaps,
)

LAYOUT_WIDTH = PLACEMENT_WIDTH + RELATIVE_OVERLAP_WIDTH + 1  # with one column for "same class"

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
