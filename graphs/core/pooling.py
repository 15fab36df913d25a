"""RoI pooling."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from graphs.core.boxes import union

_SAMPLES_ACROSS_A_BOX = 8


def samples_per_bin(size: int) -> int:
    """Along each axis. It is 2 for the papers' 7×7 patches; coarser patches need more to see all of a large box."""
    return max(2, -(-_SAMPLES_ACROSS_A_BOX // size))


def roi_align(maps: Tensor, boxes: Tensor, batch: Tensor, size: int) -> Tensor:
    """torchvision's `roi_align` with `aligned=True`, as one weighted sum of map cells for each bin.

    That is several times faster on a CPU, forward and backward, and reads channels-last maps in place.

    Shapes:
        - input: `maps [B, C, H, W]`, `boxes [R, 4]` in fractions of the map, `batch [R]`
        - output: `[R, C, size, size]`
    """
    _, channels, height, width = maps.shape
    rows, row_weights = _taps(boxes[:, 1], boxes[:, 3], size, height)
    columns, column_weights = _taps(boxes[:, 0], boxes[:, 2], size, width)
    rows = (rows + batch[:, None, None] * height) * width
    taps = rows.size(2) ** 2
    cells = (rows[:, :, None, :, None] + columns[:, None, :, None, :]).view(-1, taps)  # [R × size², taps]
    weights = (row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]).view(-1, taps)
    table = maps.permute(0, 2, 3, 1).reshape(-1, channels).float()
    pooled = embedding_bag(cells, table, per_sample_weights=weights, mode="sum")
    return pooled.view(-1, size, size, channels).permute(0, 3, 1, 2)


def _taps(start: Tensor, end: Tensor, size: int, cells: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the cells that each bin reads and their weights, both [R, size, 2 × samples]."""
    samples = samples_per_bin(size)
    steps = ((torch.arange(size * samples, device=start.device) + 0.5) / (size * samples)).view(size, samples)
    position = ((start[:, None, None] + (end - start)[:, None, None] * steps) * cells - 0.5).clamp(0, cells - 1)
    lower = position.long()
    share = position - lower
    return torch.cat([lower, (lower + 1).clamp(max=cells - 1)], 2), torch.cat([1 - share, share], 2) / samples


def unions_of(edge_index: Tensor, nodes: int) -> tuple[Tensor, Tensor]:
    """(i, j) and (j, i) share one union box: the distinct pairs [2, U], and [E] which of them each pair is."""
    return distinct_pairs(torch.stack([edge_index.amin(dim=0), edge_index.amax(dim=0)]), nodes)


def distinct_pairs(edge_index: Tensor, nodes: int) -> tuple[Tensor, Tensor]:
    base = nodes + 1  # never 0
    keys, row = (edge_index[0] * base + edge_index[1]).unique(return_inverse=True)
    return torch.stack([keys // base, keys % base]), row


def union_patches(maps: Tensor, boxes: Tensor, batch: Tensor, pairs: Tensor, size: int) -> Tensor:
    """[U, C, size, size] of the boxes around `pairs` [2, U]."""
    return roi_align(maps, union(boxes[pairs[0]], boxes[pairs[1]]), batch[pairs[0]], size)
