"""Box arithmetic. A box is left, top, right, bottom."""

import torch
from torch import Tensor

MIN_IOU = 0.5  # from this overlap on, a predicted box counts as a true one


def to_unit(boxes: Tensor, image_size: Tensor) -> Tensor:
    """Pixel boxes [N, 4] as fractions of their images [N, 2], clipped; a box turned inside out has no area."""
    unit = (boxes / image_size.repeat(1, 2)).clamp(0, 1)
    return torch.cat([unit[:, :2], torch.maximum(unit[:, :2], unit[:, 2:])], dim=1)


def centres(boxes: Tensor) -> Tensor:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def sides(boxes: Tensor) -> Tensor:
    """[N, 2] width and height, never negative."""
    return (boxes[:, 2:] - boxes[:, :2]).clamp(min=0)


def area(boxes: Tensor) -> Tensor:
    return sides(boxes).prod(dim=1)


def union(first: Tensor, second: Tensor) -> Tensor:
    """Row by row, the smallest box around both."""
    return torch.cat([torch.minimum(first[:, :2], second[:, :2]), torch.maximum(first[:, 2:], second[:, 2:])], dim=1)


def intersection(first: Tensor, second: Tensor) -> Tensor:
    """Row by row, the box that both cover; all zeros where there is none."""
    shared = torch.cat([torch.maximum(first[:, :2], second[:, :2]), torch.minimum(first[:, 2:], second[:, 2:])], dim=1)
    return shared * (area(shared) > 0)[:, None]


def overlap(first: Tensor, second: Tensor) -> Tensor:
    """Row by row, the area that both boxes cover."""
    shared = torch.minimum(first[:, 2:], second[:, 2:]) - torch.maximum(first[:, :2], second[:, :2])
    return shared.clamp(min=0).prod(dim=1)


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Row by row, intersection over union; 0 for two boxes without area."""
    shared = overlap(first, second)
    return shared / (area(first) + area(second) - shared).clamp(min=torch.finfo(shared.dtype).tiny)


def misread_boxes(boxes: Tensor) -> tuple[int, str] | None:
    """A telling row and the likely cause, if these boxes seem to follow another convention than ours.

    Real datasets hold a few inverted boxes; as x, y, width, height, most boxes would be.
    """
    if len(boxes) and boxes.min() >= 0 and 0 < boxes.max() <= 1:
        return 0, "all boxes lie between 0 and 1; they must be in pixels, so multiply them by the image's size"
    inverted = (boxes[:, 2:] < boxes[:, :2]).any(dim=1)
    if inverted.sum() > 0.2 * len(boxes):
        row = int(inverted.nonzero()[0])
        box = ", ".join(f"{value:g}" for value in boxes[row].tolist())
        return row, (
            f"{int(inverted.sum())} of {len(boxes)} boxes end before they start, such as [{box}]; "
            "they look like x, y, width, height, but must be left, top, right, bottom"
        )
    return None
