"""Drawing one class for each row of a table."""

import torch
from torch import Tensor

NOTHING = -1


def draw_weighted(weights: Tensor, uniform: Tensor) -> Tensor:
    """[K] a column of each row of [K, C] weights, or `NOTHING` where all are 0. `uniform` is [K], in [0, 1)."""
    cumulative = weights.cumsum(dim=1, dtype=torch.double)
    total = cumulative[:, -1]
    return torch.searchsorted(cumulative, (uniform * total)[:, None], right=True)[:, 0].masked_fill(total == 0, NOTHING)


def draw_listed(options: Tensor, uniform: Tensor, *, otherwise: Tensor) -> Tensor:
    """[K] one entry of each row of [K, M] options, uniformly among those that are not `NOTHING`."""
    column = draw_weighted(options != NOTHING, uniform)
    return torch.where(column == NOTHING, otherwise, options[torch.arange(len(options)), column])
