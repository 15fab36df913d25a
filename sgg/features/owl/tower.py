"""The frozen part of an open-vocabulary detector."""

from typing import Any

import torch
from torch import Tensor, nn


class Tower(nn.Module):
    """The vision transformer, which gives one hidden token for each patch of the photo.

    Args:
        network: The detector, as transformers loads it.
        processor: Its image processor, for the mean and deviation of pixels.
        resized: The input has another side than the detector was trained on.

    Shapes:
        - input: 8-bit pixels `[B, 3, side, side]`
        - output: `[B, H, W, width]`, in float32
    """

    statistics: Tensor

    def __init__(self, network: Any, processor: Any, *, resized: bool) -> None:
        super().__init__()
        self.network = network
        self.resized = resized
        self.register_buffer("statistics", torch.tensor([processor.image_mean, processor.image_std])[:, :, None, None])

    def forward(self, pixels: Tensor) -> Tensor:
        scaled = (pixels / 255 - self.statistics[0]) / self.statistics[1]
        hidden, _ = self.network.image_embedder(scaled, interpolate_pos_encoding=self.resized)
        return hidden.float()
