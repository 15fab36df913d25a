"""From a layout to a feature map."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, interpolate


class CascadedRefinement(nn.Module):
    """The network of Chen and Koltun (2017): each stage doubles the size and looks at the layout again.

    Shapes:
        - input: `[B, layout_width, S, S]`
        - output: `[B, widths[-1], S, S]`
    """

    def __init__(self, layout_width: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(*_block(layout_width + before, width), *_block(width, width))
            for before, width in zip((0, *widths), widths, strict=False)
        )

    def forward(self, layout: Tensor) -> Tensor:
        features = None
        for halvings, stage in zip(reversed(range(len(self.stages))), self.stages, strict=True):
            side = max(2, layout.size(-1) >> halvings)  # BatchNorm needs more than one cell
            seen = adaptive_avg_pool2d(layout, side) if halvings else layout
            features = stage(seen if features is None else torch.cat([seen, interpolate(features, seen.shape[2:])], 1))
        assert features is not None
        return features


def _block(in_width: int, out_width: int) -> list[nn.Module]:
    return [nn.Conv2d(in_width, out_width, 3, padding=1, bias=False), nn.BatchNorm2d(out_width), nn.LeakyReLU(0.2)]
