"""The counterfactual inputs of TDE and TE (Tang et al., 2020)."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from torch import Tensor, nn

Mode = Literal["pass", "record", "replace"]


class Average(nn.Module):
    """Passes `[rows, width]` on as it is. In a counterfactual pass, it gives their mean over the training split."""

    mean: Tensor
    count: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mode: Mode = "pass"
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("count", torch.tensor(0))

    def forward(self, rows: Tensor) -> Tensor:
        if self.mode == "record" and len(rows):
            self.count += len(rows)
            self.mean += (rows - self.mean).sum(dim=0) / self.count
        return self.mean.expand_as(rows) if self.mode == "replace" else rows


def averages_of(network: nn.Module) -> list[Average]:
    return [layer for layer in network.modules() if isinstance(layer, Average)]


@contextmanager
def averaging(network: nn.Module, mode: Mode) -> Iterator[None]:
    """Within this block, the network's `Average` layers record their means anew, or replace their input."""
    for layer in averages_of(network):
        layer.mode = mode
        if mode == "record":
            layer.count.zero_()
            layer.mean.zero_()
    try:
        yield
    finally:
        for layer in averages_of(network):
            layer.mode = "pass"
