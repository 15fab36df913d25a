"""The counterfactual inputs of `--debias`: the total direct effect (TDE) and total effect (TE) of Tang et al., 2020.

Debiasing runs a model twice. In the second, counterfactual pass, some of its features are replaced by their means
over the training split. What the model says then is its bias, which is subtracted from the first pass's logits.
A model puts an `Average` layer on each feature that is to be replaced.
"""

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
    """A layer that acts differently in a counterfactual pass. `averaging` sets its `mode`.

    | mode | what becomes of the input |
    |---|---|
    | `pass` | It is passed on, as in training and in plain prediction. |
    | `record` | It is passed on, and counted into the mean. |
    | `replace` | The mean stands in for it. |
    | `zero` | Zeros stand in for it. |
    """

    mode: Mode = "pass"


class ZeroBaseline(Intervened):
    """For a model that has no context layer. Its counterfactual pass reads zeros, where other models read means."""

    def observed(self, graph: Regions) -> Regions:
        """The graph as it is, or in a counterfactual pass without pair features, object logits and labels."""
        if self.mode != "zero":
            return graph
        blank = copy.copy(graph)
        blank.edge_attr = torch.zeros_like(graph.edge_attr)
        blank.head_logits = torch.zeros_like(graph.head_logits)
        blank.y = torch.full_like(graph.y, UNLABELLED)
        return blank


class Average(Intervened):
    """Pass `[rows, width]` on unchanged. In a counterfactual pass, give each row the mean over the training split."""

    mean: Tensor  # [width]
    count: Tensor  # the number of rows in that mean

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("count", torch.tensor(0))

    def forward(self, rows: Tensor) -> Tensor:
        if self.mode == "zero":
            return torch.zeros_like(rows)
        if self.mode == "replace":
            return self.mean.expand_as(rows)
        if self.mode == "record" and len(rows):
            self.count += len(rows)
            self.mean += (rows - self.mean).sum(dim=0) / self.count
        return rows


def averages_of(network: nn.Module) -> list[Average]:
    return [layer for layer in network.modules() if isinstance(layer, Average)]


@contextmanager
def averaging(network: nn.Module, mode: Mode) -> Iterator[None]:
    """Put the network's `Intervened` layers in this mode, until the block ends.

    Recording forgets the earlier means. In a network with a `ZeroBaseline`, `replace` becomes `zero`.
    """
    layers = [layer for layer in network.modules() if isinstance(layer, Intervened)]
    if mode == "replace" and any(isinstance(layer, ZeroBaseline) for layer in layers):
        mode = "zero"
    if mode == "record":
        for average in averages_of(network):
            average.count.zero_()
            average.mean.zero_()

    for layer in layers:
        layer.mode = mode
    try:
        yield
    finally:
        for layer in layers:
            layer.mode = "pass"
