"""Numbers that describe how two boxes lie."""

import torch
from torch import Tensor

from graphs.core.boxes import centres, iou, overlap, sides
from graphs.core.padding import Padding
from sgg.data.regions import Regions

BOX_GEOMETRY_WIDTH = 7
PAIR_GEOMETRY_WIDTH = 23
_SMALLEST_SIDE = 0.005


def box_geometry(boxes: Tensor) -> Tensor:
    """Boxes [N, 4] in fractions of the image to [N, BOX_GEOMETRY_WIDTH]: corners, log sides and log aspect."""
    log_sides = sides(boxes).clamp(min=_SMALLEST_SIDE).log()
    return torch.cat([3 * (boxes - 0.5), log_sides + 2, log_sides[:, :1] - log_sides[:, 1:]], dim=1)


def pair_geometry(subjects: Tensor, targets: Tensor) -> Tensor:
    """Boxes [E, 4] in fractions of the image to [E, PAIR_GEOMETRY_WIDTH], each column with a spread near 1."""
    subject_sides, target_sides = sides(subjects).clamp(min=_SMALLEST_SIDE), sides(targets).clamp(min=_SMALLEST_SIDE)
    offset, shared = centres(subjects) - centres(targets), overlap(subjects, targets)
    covered = [shared / subject_sides.prod(dim=1), shared / target_sides.prod(dim=1), iou(subjects, targets)]
    columns = [
        3 * torch.cat([subjects - 0.5, targets - 0.5, offset, torch.stack(covered, dim=1)], dim=1),
        (offset / subject_sides).asinh(),
        (offset / target_sides).asinh(),
        subject_sides.log() + 2,
        target_sides.log() + 2,
        (subject_sides / target_sides).log(),
    ]
    return torch.cat(columns, dim=1)


def rivalry(graph: Regions, labels: Tensor) -> Tensor:
    """[E, 4] a pair's overlap as a share of its best rival's: of all men, a shirt is worn by the one it overlaps most.

    For subject and for object, the rivals are its other partners: all of them, then those of its partner's class.
    """
    padding, boxes = Padding(graph), graph.unit_boxes
    others = padding.pad(boxes)[graph.batch]  # [N, most_nodes, 4]
    overlaps = iou(boxes.repeat_interleave(graph.most_nodes, dim=0), others.flatten(0, 1)).view(len(boxes), -1)
    position = torch.arange(len(boxes), device=boxes.device) - graph.ptr[graph.batch]
    overlaps = overlaps.scatter(1, position[:, None], 0)
    best = overlaps.amax(dim=1)
    other_labels = padding.pad(labels)[graph.batch]
    best_of_class = overlaps.new_zeros(len(boxes), graph.head_logits.size(1)).scatter_reduce(
        1, other_labels, overlaps, "amax"
    )
    subject, target = graph.edge_index
    rivals = [
        best[subject],
        best[target],
        best_of_class[subject, labels[target]],
        best_of_class[target, labels[subject]],
    ]
    return overlaps[subject, position[target]][:, None] / (torch.stack(rivals, dim=1) + 1e-3)
