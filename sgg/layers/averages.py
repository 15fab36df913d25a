"""The counterfactual inputs of TDE and TE (Tang et al., 2020)."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from torch import Tensor, nn

from graphs.core.vocabulary import UNLABELLED
from sgg.data.regions import Regions

Mode = Literal["pass", "record", "replace", "zero"]


class Intervened(nn.Module):
    """A layer that `averaging` tells which pass it is in."""

    mode: Mode = "pass"


class ZeroBaseline(Intervened):
    """A model with no context layer. Its whole counterfactual pass reads zeros, where others' read means."""

    def observed(self, graph: Regions) -> Regions:
        if self.mode != "zero":
            return graph
        zeros = {name: torch.zeros_like(graph[name]) for name in ("edge_attr", "head_logits")}
        return copy.copy(graph).update(zeros | {"y": torch.full_like(graph.y, UNLABELLED)})


class Average(Intervened):
    """Passes `[rows, width]` on as it is. In a counterfactual pass, it gives their mean over the training split."""

    mean: Tensor
    count: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("count", torch.tensor(0))

    def forward(self, rows: Tensor) -> Tensor:
        if self.mode == "zero":
            return torch.zeros_like(rows)
        if self.mode == "record" and len(rows):
            self.count += len(rows)
            self.mean += (rows - self.mean).sum(dim=0) / self.count
        return self.mean.expand_as(rows) if self.mode == "replace" else rows


def averages_of(network: nn.Module) -> list[Average]:
    return [layer for layer in network.modules() if isinstance(layer, Average)]


@contextmanager
def averaging(network: nn.Module, mode: Mode) -> Iterator[None]:
    """Within this block, the network's `Average` layers record their means anew, or replace their input."""
    layers = [layer for layer in network.modules() if isinstance(layer, Intervened)]
    if mode == "replace" and any(isinstance(layer, ZeroBaseline) for layer in layers):
        mode = "zero"
    for layer in layers:
        layer.mode = mode
        if mode == "record" and isinstance(layer, Average):
            layer.count.zero_()
            layer.mean.zero_()
    try:
        yield
    finally:
        for layer in layers:
            layer.mode = "pass"
