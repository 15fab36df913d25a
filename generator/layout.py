"""Drawing node patches into their boxes."""

import torch
from torch import Tensor

from graphs.core.boxes import area
from graphs.core.padding import Padding


def layout(patches: Tensor, boxes: Tensor, padding: Padding, *, side: int) -> Tensor:
    """Resample each patch bilinearly into its box, and sum over the objects of each image.

    A cell that a box covers in part gets that share, so an object smaller than a cell is never lost.

    Shapes:
        - input: `patches [N, C, s, s]`, `boxes [N, 4]` in fractions of the map
        - output: `[images, C, side, side]`
    """
    size = patches.size(-1)
    rows, columns = (_spread(boxes[:, axis], boxes[:, axis + 2], size, side) for axis in (1, 0))  # [N, s, side]
    shares = (rows[:, :, None, :, None] * columns[:, None, :, None, :]).view(len(boxes), size**2, side**2)
    values = patches.flatten(2).transpose(1, 2)  # [N, s², C]
    # One product an image draws every patch cell and sums over the objects.
    shares, values = (padding.pad(part).flatten(1, 2) for part in (shares.to(values.dtype), values))
    return (shares.transpose(1, 2) @ values).unflatten(1, (side, side)).permute(0, 3, 1, 2)


def paste(patches: Tensor, boxes: Tensor, padding: Padding, *, side: int) -> Tensor:
    """A weighted mean in place of `layout`'s sum: small objects lie on top, and bare cells are 0."""
    weights = (area(boxes) * side**2 + 1).reciprocal()[:, None, None, None]  # [N, 1, 1, 1]
    weighted = torch.cat([patches, torch.ones_like(patches[:, :1])], dim=1) * weights
    drawn = layout(weighted, boxes, padding, side=side)
    return drawn[:, :-1] / drawn[:, -1:].clamp(min=0.5 / side**2)


def _spread(start: Tensor, end: Tensor, size: int, side: int) -> Tensor:
    """[N, size, side] what each of a patch's `size` rows gives to each of the map's `side` rows."""
    edges = torch.linspace(0, 1, side + 1, device=start.device)
    low, high = torch.maximum(edges[:-1], start[:, None]), torch.minimum(edges[1:], end[:, None])  # [N, side]
    covered = (high - low).clamp(min=0) * side
    within = ((low + high) / 2 - start[:, None]) / (end - start).clamp(min=1e-6)[:, None]
    position = (within * size - 0.5).clamp(0, size - 1)
    distance = position[:, None] - torch.arange(size, device=start.device)[:, None]
    return (1 - distance.abs()).clamp(min=0) * covered[:, None]
