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
    return drawn(patches, _shares(boxes, padding, patches.size(-1), side), padding)


def paste(patches: Tensor, boxes: Tensor, padding: Padding, *, side: int) -> Tensor:
    """A weighted mean in place of `layout`'s sum: small objects lie on top, and bare cells are 0."""
    return drawn(patches, pasting_shares(boxes, padding, size=patches.size(-1), side=side), padding)


def pasting_shares(boxes: Tensor, padding: Padding, *, size: int, side: int) -> Tensor:
    """[images, side, side, M] what each cell of a map takes from each of its M = most nodes × size² patch cells."""
    shares = _shares(boxes, padding, size, side, (area(boxes) * side**2 + 1).reciprocal()[:, None, None])
    return shares.div_(shares.sum(dim=3, keepdim=True).clamp(min=0.5 / side**2))


def drawn(patches: Tensor, shares: Tensor, padding: Padding) -> Tensor:
    """One product an image draws every patch cell and sums over the objects."""
    maps = shares.flatten(1, 2).to(patches.dtype) @ cells_of(patches, padding)
    return maps.unflatten(1, shares.shape[1:3]).permute(0, 3, 1, 2)


def cells_of(patches: Tensor, padding: Padding) -> Tensor:
    """[N, C, s, s] to [images, M, C]."""
    return padding.pad(patches.flatten(2).mT).flatten(1, 2)


def _shares(boxes: Tensor, padding: Padding, size: int, side: int, weights: Tensor | float = 1) -> Tensor:
    rows, columns = (_spread(boxes[:, axis], boxes[:, axis + 2], size, side) for axis in (1, 0))  # [N, s, side]
    rows, columns = (weights * rows).repeat_interleave(size, dim=1), columns.repeat(1, size, 1)  # [N, s², side]
    rows, columns = (padding.pad(part).flatten(1, 2).mT.contiguous() for part in (rows, columns))
    return rows[:, :, None] * columns[:, None]


def _spread(start: Tensor, end: Tensor, size: int, side: int) -> Tensor:
    """[N, size, side] what each of a patch's `size` rows gives to each of the map's `side` rows."""
    edges = torch.linspace(0, 1, side + 1, device=start.device)
    low, high = torch.maximum(edges[:-1], start[:, None]), torch.minimum(edges[1:], end[:, None])  # [N, side]
    covered = (high - low).clamp(min=0) * side
    within = ((low + high) / 2 - start[:, None]) / (end - start).clamp(min=1e-6)[:, None]
    position = (within * size - 0.5).clamp(0, size - 1)
    distance = position[:, None] - torch.arange(size, device=start.device)[:, None]
    return (1 - distance.abs()).clamp(min=0) * covered[:, None]
