"""Numbers that describe a box, or how two boxes lie. All boxes are in fractions of their image."""

import torch
from torch import Tensor

from graphs.core.boxes import centres, iou, overlap, sides
from sgg.data.regions import Regions

BOX_GEOMETRY_WIDTH = 7
PAIR_GEOMETRY_WIDTH = 23
RELATIVE_OVERLAP_WIDTH = 4

SMALLEST_SIDE = 0.005  # a shorter side counts as this long, so that its logarithm and ratios stay finite

# These bring each column near a mean of 0 and a spread of 1.
_IMAGE_CENTRE = 0.5
_FRACTION_SCALE = 3
_LOG_SIDE_SHIFT = 2

_IOU_EPSILON = 1e-3  # keeps a box that overlaps no other from dividing by zero


def box_geometry(boxes: Tensor) -> Tensor:
    """Describe each box by its four borders, the logarithms of its sides, and the logarithm of their ratio.

    Shapes:
        - input: `boxes [N, 4]`
        - output: `[N, BOX_GEOMETRY_WIDTH]`
    """
    borders = _FRACTION_SCALE * (boxes - _IMAGE_CENTRE)
    log_sides = sides(boxes).clamp(min=SMALLEST_SIDE).log()  # [N, 2]
    log_aspect = log_sides[:, :1] - log_sides[:, 1:]  # [N, 1]
    return torch.cat([borders, log_sides + _LOG_SIDE_SHIFT, log_aspect], dim=1)


def pair_geometry(subjects: Tensor, objects: Tensor) -> Tensor:
    """Describe each pair of boxes by their places, the offset of their centres, their overlap and their sizes.

    Shapes:
        - input: `subjects [E, 4]`, `objects [E, 4]`
        - output: `[E, PAIR_GEOMETRY_WIDTH]`
    """
    subject_sides = sides(subjects).clamp(min=SMALLEST_SIDE)  # [E, 2]
    object_sides = sides(objects).clamp(min=SMALLEST_SIDE)  # [E, 2]
    offset = centres(subjects) - centres(objects)  # [E, 2]

    shared_area = overlap(subjects, objects)  # [E]
    share_of_subject = shared_area / subject_sides.prod(dim=1)
    share_of_object = shared_area / object_sides.prod(dim=1)
    overlaps = torch.stack([share_of_subject, share_of_object, iou(subjects, objects)], dim=1)  # [E, 3]

    fractions = torch.cat([subjects - _IMAGE_CENTRE, objects - _IMAGE_CENTRE, offset, overlaps], dim=1)  # [E, 13]
    columns = [
        _FRACTION_SCALE * fractions,
        # The offset in units of each box's sides has no bound, so `asinh` compresses it.
        (offset / subject_sides).asinh(),
        (offset / object_sides).asinh(),
        subject_sides.log() + _LOG_SIDE_SHIFT,
        object_sides.log() + _LOG_SIDE_SHIFT,
        (subject_sides / object_sides).log(),
    ]
    return torch.cat(columns, dim=1)


def relative_overlaps(boxes: Tensor, labels: Tensor, all_pairs: Tensor, *, num_classes: int) -> Tensor:
    """Divide each pair's IoU by the highest IoU among similar pairs. A shirt is worn by the man that it overlaps most.

    The four columns compare the pair with all pairs that have

    1. the same subject,
    2. the same object,
    3. the same subject, and an object of the same class,
    4. the same object, and a subject of the same class.

    Shapes:
        - input: `boxes [N, 4]`, `labels [N]`, `all_pairs [2, A]` with every ordered pair of each image
        - output: `[A, RELATIVE_OVERLAP_WIDTH]`, between 0 and 1
    """
    subjects, objects = all_pairs
    ious = iou(boxes[subjects], boxes[objects])  # [A]
    num_nodes = boxes.size(0)

    def highest_in(groups: Tensor, num_groups: int) -> Tensor:
        return ious.new_zeros(num_groups).scatter_reduce_(0, groups, ious, "amax")[groups]

    highest = [
        highest_in(subjects, num_nodes),
        highest_in(objects, num_nodes),
        highest_in(subjects * num_classes + labels[objects], num_nodes * num_classes),
        highest_in(objects * num_classes + labels[subjects], num_nodes * num_classes),
    ]
    return ious[:, None] / (torch.stack(highest, dim=1) + _IOU_EPSILON)


def rivalry(graph: Regions, labels: Tensor) -> Tensor:
    """The `relative_overlaps` of the pairs in `graph.edge_index`, as `[E, RELATIVE_OVERLAP_WIDTH]`."""
    num_classes = graph.head_logits.size(1)
    overlaps = relative_overlaps(graph.unit_boxes, labels, graph.plan.every_pair, num_classes=num_classes)
    return overlaps[graph.plan.row_of_pair]
