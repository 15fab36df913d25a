"""The highway LSTM of Neural Motifs, for chains and for trees."""

import torch
from torch import Tensor, nn


class HighwayCell(nn.Module):
    """An LSTM cell whose output is `r ⊙ h + (1 − r) ⊙ W·input`, with one more gate r.

    It takes its input already projected to `[B, input_width]`, so that all steps share one large product.

    Args:
        sources: How many states it continues from, side by side, each with its own weights and forget gate.
    """

    def __init__(self, width: int, *, sources: int = 1) -> None:
        super().__init__()
        self.width, self.input_width = width, (5 + sources) * width
        self.recurrent = nn.Linear(sources * width, self.input_width - width, bias=False)

    def forward(self, projected: Tensor, state: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """`state` and `cell` are `[B, sources × width]`; the new ones are `[B, width]`."""
        width, sources = self.width, cell.size(1) // self.width
        inputs, carried = projected.split([self.input_width - width, width], dim=1)
        gates, candidate = (inputs + self.recurrent(state)).split([(3 + sources) * width, width], dim=1)
        write, keep, read, highway = gates.sigmoid().split([width, sources * width, width, width], dim=1)
        kept = keep * cell if sources == 1 else (keep * cell).unflatten(1, (sources, width)).sum(dim=1)
        cell = torch.addcmul(kept, write, candidate.tanh())
        return carried.lerp((read * cell.tanh()).to(carried.dtype), highway), cell
