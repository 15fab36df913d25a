"""Stand-ins for those of torch's layers that are slow on a CPU. They have the same weights."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
_ONEDNN_MULTIPLICATIONS = 10**7  # a product counts as large above this many

_FEWEST_BF16_WEIGHTS = 1000  # a smaller layer stays in fp32, and so needs no compiled kernel
_ROW_COUNT_BITS = 3  # a padded number of rows has this many leading bits, so padding adds less than a quarter

_BYTE_VALUES = 256
_BYTES_PER_DRAW = 8


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `rows @ weight.T + bias`, like `torch.nn.functional.linear`, in the way that is fastest here."""
    if rows.is_cpu and torch.is_autocast_enabled("cpu"):
        return _bf16_linear(rows, weight, bias)
    if _suits_onednn(rows, weight):
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return functional.linear(rows, weight, bias)


def _bf16_linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """For bf16, a CPU compiles a kernel for each new shape, which costs more than the product itself.

    Each batch has another number of rows. So that number is rounded up to one of a few, by padding with zeros.
    """
    if weight.numel() < _FEWEST_BF16_WEIGHTS:
        with torch.autocast("cpu", enabled=False):
            return functional.linear(rows.float(), weight, bias)

    num_rows = len(rows)
    multiple = 2 ** max(num_rows.bit_length() - _ROW_COUNT_BITS, 0)
    missing_rows = -num_rows % multiple
    padded = functional.pad(rows.bfloat16(), (0, 0, 0, missing_rows))
    return functional.linear(padded, weight, bias)[:num_rows]


def _suits_onednn(rows: Tensor, weight: Tensor) -> bool:
    """On AMD's CPUs, oneDNN's large fp32 products take half the time of torch's own.

    Its operator has no gradient and cannot be exported, so it serves prediction alone.
    """
    if not _HAS_ONEDNN or not rows.is_cpu or rows.dtype != torch.float32:
        return False
    if torch.is_grad_enabled() or torch.jit.is_tracing() or torch.compiler.is_compiling():
        return False
    return len(rows) * weight.numel() > _ONEDNN_MULTIPLICATIONS


class Linear(nn.Linear):
    """An `nn.Linear` that calls this file's `linear`."""

    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)


class PaddedConv(nn.Conv2d):
    """A 3×3 convolution with a padding of 1.

    On a map of a single cell, eight of the kernel's nine taps would read padding. There the centre tap runs alone.
    """

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__(in_width, out_width, 3, padding=1)

    def forward(self, maps: Tensor) -> Tensor:
        if maps.shape[2:] != (1, 1):
            return super().forward(maps)
        centre_tap = self.weight[:, :, 1, 1].contiguous()  # [out_width, in_width]
        return linear(maps.flatten(1), centre_tap, self.bias)[:, :, None, None]


class Dropout(nn.Dropout):
    """Dropout in which one random byte decides each value, so `p` is rounded to 256ths.

    One 64-bit draw then serves eight values, where torch draws once for each.
    """

    def forward(self, rows: Tensor) -> Tensor:
        threshold = min(round(_BYTE_VALUES * self.p), _BYTE_VALUES - 1)  # a value whose byte is lower is dropped
        if not self.training or threshold == 0:
            return rows

        draws = torch.empty(math.ceil(rows.numel() / _BYTES_PER_DRAW), dtype=torch.long, device=rows.device)
        draws.random_(-(2**63), None)  # over all 64 bits; by default, the sign bit would always be 0
        random_bytes = draws.view(torch.uint8)[: rows.numel()].view(rows.shape)
        is_kept = random_bytes >= threshold
        scale = _BYTE_VALUES / (_BYTE_VALUES - threshold)  # keeps the expected value
        return rows * is_kept.to(rows.dtype).mul_(scale)
