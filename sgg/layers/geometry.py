"""Numbers that describe a box, or how two boxes lie. All boxes are in fractions of their image."""

import torch
from torch import Tensor

from graphs.core.boxes import centres, iou, overlap, sides
from sgg.data.regions import Regions

BOX_GEOMETRY_WIDTH = 7
PAIR_GEOMETRY_WIDTH = 23
PLACEMENT_WIDTH = PAIR_GEOMETRY_WIDTH + 4 + 2  # with four offsets of borders, and two overlaps
RELATIVE_OVERLAP_WIDTH = 4

SMALLEST_SIDE = 0.005  # a shorter side counts as this long, so that its logarithm and ratios stay finite

# These bring each column near a mean of 0 and a spread of 1.
_IMAGE_CENTRE = 0.5
_FRACTION_SCALE = 3
_LOG_SIDE_SHIFT = 2

BOX_NOISE = 0.05  # the standard deviation of a border's shift in training, as a share of the box's side

# These two scales magnify small distances, and `asinh` then compresses the large ones.
_BORDER_OFFSET_SCALE = 10
_OVERLAP_SCALE = 2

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
