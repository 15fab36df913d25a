"""Undoing the blur of pasting. Where boxes overlap, patches of different photos are averaged, and all look alike."""

import torch
from torch import Tensor
from torch_geometric.data import Batch

from generator.layout import paste
from graphs.core.padding import Padding
from graphs.core.pooling import roi_align

# Less brings the patches closer still, but gives the map's cells far more variance than real ones have.
RIDGE = 0.01


def unblended(patches: Tensor, scene: Batch, *, side: int) -> Tensor:
    """[N, C, s, s] what to paste so that pooling each object's box gives about `patches` back.

    Pasting and pooling are linear, so this is one ridge regression an image, over its M = objects × s² patch cells.
    """
    padding, size = Padding(scene), patches.size(-1)

    def cells(values: Tensor) -> Tensor:
        return padding.pad(values.flatten(2).mT).flatten(1, 2)  # [B, M, C]

    with torch.autocast(patches.device.type, enabled=False):
        identity = torch.eye(scene.most_nodes * size**2, device=patches.device)
        rank = torch.arange(len(patches), device=patches.device) - scene.ptr[scene.batch]
        probes = identity.view(-1, size, size, len(identity))[rank].permute(0, 3, 1, 2)  # a channel for each cell
        pasted = paste(probes, scene.map_boxes, padding, side=side)
        mixing = cells(roi_align(pasted, scene.map_boxes, scene.batch, size))  # [B, M, M]
        inverse, _ = torch.linalg.solve_ex(mixing.mT @ mixing + RIDGE * identity, mixing.mT)
        wanted = cells(patches)
        change = inverse @ (wanted - mixing @ wanted)
    return patches + padding.unpad(change.unflatten(1, (-1, size**2))).mT.unflatten(2, (size, size))
