"""Numbers that describe how two boxes lie."""

import torch
from torch import Tensor

from graphs.boxes import centres, iou, overlap, sides

PAIR_GEOMETRY_WIDTH = 23


def pair_geometry(subjects: Tensor, targets: Tensor) -> Tensor:
    """Boxes [E, 4] in fractions of the image to [E, PAIR_GEOMETRY_WIDTH], each column with a spread near 1."""
    subject_sides, target_sides = sides(subjects).clamp(min=0.005), sides(targets).clamp(min=0.005)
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
