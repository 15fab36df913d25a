"""Box arithmetic. A box is left, top, right, bottom."""

import torch
from torch import Tensor

MIN_IOU = 0.5  # from this overlap on, a predicted box counts as a true one
AS_FRACTIONS = (
    "the boxes lie between 0 and 1, like fractions of the image; they must be in pixels, so multiply them by its size"
)
AS_SIDES = (
    "they may be x, y, width, height, or have reversed corners, as when drawn from the right or the bottom, "
    "but must be left, top, right, bottom"
)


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
    """[...] of boxes [..., 4]. A box turned inside out has none."""
    left, top, right, bottom = boxes.unbind(dim=-1)
    return (right - left).clamp(min=0) * (bottom - top).clamp(min=0)


def union(first: Tensor, second: Tensor) -> Tensor:
    """Row by row, the smallest box around both."""
    return torch.cat([torch.minimum(first[:, :2], second[:, :2]), torch.maximum(first[:, 2:], second[:, 2:])], dim=1)


def intersection(first: Tensor, second: Tensor) -> Tensor:
    """Row by row, the box that both cover; all zeros where there is none."""
    shared = torch.cat([torch.maximum(first[:, :2], second[:, :2]), torch.minimum(first[:, 2:], second[:, 2:])], dim=1)
    return shared * (area(shared) > 0)[:, None]


def overlap(first: Tensor, second: Tensor) -> Tensor:
    """Row by row, the area that both boxes cover. The shapes [..., 4] broadcast, as those of `iou` do."""
    width = torch.minimum(first[..., 2], second[..., 2]) - torch.maximum(first[..., 0], second[..., 0])
    height = torch.minimum(first[..., 3], second[..., 3]) - torch.maximum(first[..., 1], second[..., 1])
    return width.clamp(min=0) * height.clamp(min=0)


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Row by row, intersection over union; 0 for two boxes without area."""
    shared = overlap(first, second)
    return shared / (area(first) + area(second) - shared).clamp(min=torch.finfo(shared.dtype).tiny)


def ordered(boxes: Tensor) -> Tensor:
    """The same rectangles, from whichever corner they were drawn."""
    return torch.cat([torch.minimum(boxes[:, :2], boxes[:, 2:]), torch.maximum(boxes[:, :2], boxes[:, 2:])], dim=1)


def is_inverted(boxes: Tensor) -> Tensor:
    return (boxes[:, 2:] < boxes[:, :2]).any(dim=1)


def is_fraction(boxes: Tensor) -> Tensor:
    """[N] whether a box looks like fractions of its image, which may overshoot."""
    return (boxes.abs() <= 1.5).all(dim=1) & (boxes != boxes.round()).any(dim=1)


def misread_boxes(boxes: Tensor) -> tuple[int, str] | None:
    """A telling row and the likely cause, if these boxes seem to follow another convention than ours.

    Real datasets hold a few inverted boxes; as x, y, width, height, most boxes would be.
    """
    fractions, inverted = is_fraction(boxes), is_inverted(boxes)
    if fractions.sum() > 0.2 * len(boxes) or (len(boxes) and boxes.min() >= 0 and 0 < boxes.max() <= 1):
        return int(fractions.int().argmax()), AS_FRACTIONS
    if inverted.sum() > 0.2 * len(boxes):
        row = int(inverted.nonzero()[0])
        counted = f"{int(inverted.sum())} of {len(boxes)} boxes"
        return row, f"{counted} end before they start, such as {box_text(boxes[row])}; {AS_SIDES}"
    return None


def box_text(box: Tensor) -> str:
    return f"[{', '.join(f'{value:g}' for value in box.tolist())}]"
