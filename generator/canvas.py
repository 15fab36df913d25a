"""Pasting without its blur. Where boxes overlap, patches of different photos are averaged, and all look alike."""

from functools import cached_property

import torch
from torch import Tensor
from torch_geometric.data import Batch

from generator.layout import cells_of, drawn, pasting_shares
from graphs.core.padding import Padding
from graphs.core.pooling import roi_align

# Less brings the patches closer still, but gives the map's cells far more variance than real ones have.
RIDGE = 0.01


class Canvas:
    """A scene's empty maps. Pasting and pooling are linear in an image's M = objects × s² patch cells."""

    def __init__(self, scene: Batch, *, size: int, side: int) -> None:
        self.scene, self.size, self.padding = scene, size, Padding(scene)
        self.shares = pasting_shares(scene.map_boxes, self.padding, size=size, side=side)

    def pasted(self, patches: Tensor) -> Tensor:
        """[B, C, side, side] from [N, C, s, s]."""
        return drawn(patches, self.shares, self.padding)

    def pooled(self, patches: Tensor) -> Tensor:
        """[N, C, s, s] what pooling each object's box would give after pasting. No map is made."""
        return self._times(self._mixing, patches)

    def unblended(self, patches: Tensor) -> Tensor:
        """[N, C, s, s] what to paste so that `pooled` gives about `patches` back: one ridge regression an image."""
        with torch.autocast(patches.device.type, enabled=False):
            mixing, identity = self._mixing, torch.eye(self.shares.size(3), device=patches.device)
            change, _ = torch.linalg.solve_ex(mixing.mT @ mixing + RIDGE * identity, mixing.mT @ (identity - mixing))
            return self._times(identity + change, patches.float())

    @cached_property
    def _mixing(self) -> Tensor:
        """[B, M, M]"""
        pooled = roi_align(self.shares.permute(0, 3, 1, 2), self.scene.map_boxes, self.scene.batch, self.size)
        return cells_of(pooled, self.padding)

    def _times(self, matrices: Tensor, patches: Tensor) -> Tensor:
        cells = (matrices @ cells_of(patches, self.padding)).unflatten(1, (-1, self.size**2))
        return self.padding.unpad(cells).mT.unflatten(2, (self.size, self.size))
