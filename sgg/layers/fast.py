"""Layers whose plain forms are slow on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """For bf16, a CPU compiles a kernel for each new shape, which costs more than the product. So few shapes occur."""
    if rows.device.type != "cpu" or not torch.is_autocast_enabled("cpu"):
        if _suits_onednn(rows, weight):
            return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
        return functional.linear(rows, weight, bias)
    if weight.numel() < 1000:
        with torch.autocast("cpu", enabled=False):
            return functional.linear(rows.float(), weight, bias)
    spare = -len(rows) % (1 << max(len(rows).bit_length() - 3, 0))
    return functional.linear(functional.pad(rows.bfloat16(), (0, 0, 0, spare)), weight, bias)[: len(rows)]


def _suits_onednn(rows: Tensor, weight: Tensor) -> bool:
    """On AMD's CPUs, its large fp32 products take half the time of torch's own. It has no gradient and no export."""
    is_plain = rows.is_cpu and rows.dtype == torch.float32 and not torch.is_grad_enabled()
    is_traced = torch.jit.is_tracing() or torch.compiler.is_compiling()
    return is_plain and not is_traced and len(rows) * weight.numel() > 10**7 and _HAS_ONEDNN


class Linear(nn.Linear):
    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)


class PaddedConv(nn.Conv2d):
    """3×3. On a single cell, eight of its nine taps would read padding."""

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__(in_width, out_width, 3, padding=1)

    def forward(self, maps: Tensor) -> Tensor:
        if maps.shape[2:] != (1, 1):
            return super().forward(maps)
        return linear(maps.flatten(1), self.weight[:, :, 1, 1].contiguous(), self.bias)[:, :, None, None]


class Dropout(nn.Dropout):
    """One 64-bit draw decides eight values, where torch draws for each. The share is rounded to 256ths."""

    def forward(self, rows: Tensor) -> Tensor:
        if not (self.training and (dropped := min(round(256 * self.p), 255))):
            return rows
        words = torch.empty(-(-rows.numel() // 8), dtype=torch.long, device=rows.device).random_(-(2**63), None)
        is_kept = words.view(torch.uint8)[: rows.numel()].view(rows.shape) >= dropped
        return rows * is_kept.to(rows.dtype).mul_(256 / (256 - dropped))
