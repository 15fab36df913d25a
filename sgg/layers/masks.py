"""The spatial masks of Neural Motifs."""

import torch
from torch import Tensor, nn

from graphs.core.boxes import sides, union
from sgg.fast import PaddedConv


class SpatialMasks(nn.Module):
    """Draws subject and object in the frame of their union, and encodes that as a patch to add to the union's.

    Shapes:
        - input: `subjects [E, 4]`, `targets [E, 4]`
        - output: `[E, channels, size, size]`
    """

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.side = 4 * size - 1
        # The norms have torch's momentum. At the authors' 0.01, their statistics lag through a training of 400 steps.
        self.layers = nn.Sequential(
            nn.Conv2d(2, channels // 2, 7, stride=2, padding=3),
            nn.ReLU(inplace=True),
            nn.BatchNorm2d(channels // 2),
            nn.MaxPool2d(3, stride=2, padding=1),
            PaddedConv(channels // 2, channels),
            nn.ReLU(inplace=True),
            nn.BatchNorm2d(channels),
        )

    def forward(self, subjects: Tensor, targets: Tensor) -> Tensor:
        return self.layers(draw_masks(subjects, targets, self.side).contiguous(memory_format=torch.channels_last) - 0.5)


def draw_masks(subjects: Tensor, targets: Tensor, side: int) -> Tensor:
    """[E, 2, side, side] the share of each cell of the union box that each of the two boxes covers."""
    frame = union(subjects, targets)
    corners = torch.stack([subjects, targets], dim=1).view(-1, 2, 2, 2)  # [E, role, corner, axis]
    corners = (corners - frame[:, None, None, :2]) / sides(frame).clamp(min=1e-6)[:, None, None] * side
    cells = torch.arange(side, device=frame.device)
    covered = (corners[:, :, 1, :, None].clamp(max=cells + 1) - corners[:, :, 0, :, None].clamp(min=cells)).clamp(min=0)
    return covered[:, :, 1, :, None] * covered[:, :, 0, None, :]
