"""NRM with pooling, as a PyG transform."""

from typing import get_args

import torch
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from graphs.core.boxes import union
from graphs.core.pooling import roi_align
from sgg.data.inputs import unit_boxes
from sgg.settings.choices import Norm
from sgg.transforms.norms import normalise


class RegionFeatures(BaseTransform):
    """Normalise a graph's feature map, and pool a vector for each box and for the box around each pair.

    Args:
        norm: See `normalise`.
        size: The side of the pooled patches.

    Shapes:
        - input, a `Data` or a `Batch` of B: `feature_map [B, C, H, W]` over the whole image, `boxes [N, 4]` in
          pixels, `image_size [B, 2]`, `edge_index [2, E]`
        - output: `x [N, C × size²]`, `edge_attr [E, C × size²]`
    """

    def __init__(self, *, norm: Norm = "nrm", size: int = 1) -> None:
        without_weights = [name for name in get_args(Norm) if name != "snr"]
        if norm not in without_weights or size < 1:
            raise ValueError(f"norm must be one of {without_weights} and size at least 1, got {norm!r} and {size}")
        self.norm, self.size = norm, size

    def forward(self, data: Data) -> Data:
        boxes = unit_boxes(data)
        batch = data.batch if "batch" in data else boxes.new_zeros(len(boxes), dtype=torch.long)
        ptr = data.ptr if "ptr" in data else batch.new_tensor([0, len(boxes)])
        maps = normalise(data.feature_map, boxes, ptr, norm=self.norm)
        subject, target = data.edge_index
        data.x = roi_align(maps, boxes, batch, self.size).flatten(1)
        data.edge_attr = roi_align(maps, union(boxes[subject], boxes[target]), batch[subject], self.size).flatten(1)
        return data

    def __repr__(self) -> str:
        return f"{type(self).__name__}(norm={self.norm!r}, size={self.size})"
