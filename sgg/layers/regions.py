"""From a feature map to one vector for each object and each pair."""

from typing import cast

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch

from graphs.core.boxes import union
from sgg.features.pooling import roi_align
from sgg.layers.geometry import BOX_GEOMETRY_WIDTH, box_geometry
from sgg.layers.masks import SpatialMasks
from sgg.settings.settings import Settings


def node_patches(maps: Tensor, graph: Batch, size: int) -> Tensor:
    """[N, C, size, size]"""
    return roi_align(maps, graph.map_boxes, graph.batch, size)


def union_patches(maps: Tensor, graph: Batch, size: int) -> Tensor:
    """[U, C, size, size], pooled once for (i, j) and (j, i)."""
    first, second = graph.union_index
    return roi_align(maps, union(graph.map_boxes[first], graph.map_boxes[second]), graph.batch[first], size)


class RegionEncoder(nn.Module):
    """RoI pooling and the two RoI heads. Patches are standardised first, so that any backbone's scale suits them."""

    def __init__(self, settings: Settings, channels: int) -> None:
        super().__init__()
        self.node_patch, self.edge_patch = settings.node_patch, settings.edge_patch
        self.reads_boxes = settings.node_geometry
        node_inputs = channels * settings.node_patch**2 + BOX_GEOMETRY_WIDTH * settings.node_geometry
        self.node_head = _head(node_inputs, settings.node_width, settings)
        self.node_head.extend([nn.GELU(), nn.Dropout(settings.node_dropout)])
        self.edge_head = _head(channels * settings.edge_patch**2, settings.edge_width, settings)
        self.masks = SpatialMasks(channels, settings.edge_patch) if settings.spatial_masks else None

    def nodes(self, maps: Tensor, graph: Batch) -> tuple[Tensor, Tensor]:
        """Each object's features [N, node_width], and its mean patch [N, C] at unit length."""
        inputs = _standardised(node_patches(maps, graph, self.node_patch))
        appearance = nn.functional.normalize(inputs.unflatten(1, (self.node_patch**2, -1)).mean(dim=1))
        if self.reads_boxes:  # scaled up, or seven numbers would be lost among the patch's many
            inputs = torch.cat([inputs, box_geometry(graph.unit_boxes) * inputs.size(1) ** 0.5 / 6], dim=1)
        return self.node_head(inputs), appearance

    def edges(self, maps: Tensor, graph: Batch) -> Tensor:
        """[E, edge_width]"""
        unions = _standardised(union_patches(maps, graph, self.edge_patch))
        if self.masks is None:
            return self.edge_head(unions).index_select(0, graph.union_of_pair)
        # A batch that holds the same boxes and pairs several times, real and fake, needs their masks once.
        copies = getattr(graph, "box_copies", 1)
        subject, target = graph.edge_index[:, : graph.num_edges // copies]
        masks = _flat(self.masks(graph.unit_boxes[subject], graph.unit_boxes[target]))
        if copies == 1:
            return self.edge_head(unions.index_select(0, graph.union_of_pair) + masks)
        # W(u + m) = Wu + Wm, so the widest layer reads each union and each mask once, and only masks get a gradient.
        first, rest = cast(nn.Linear, self.edge_head[0]), self.edge_head[1:]
        pairs = first(unions).index_select(0, graph.union_of_pair).view(copies, len(masks), first.out_features)
        return rest((pairs + nn.functional.linear(masks, first.weight)).flatten(0, 1))


def _flat(patches: Tensor) -> Tensor:
    return patches.permute(0, 2, 3, 1).flatten(1)  # no copy: channels come last in memory


def _standardised(patches: Tensor) -> Tensor:
    rows = _flat(patches)
    return nn.functional.layer_norm(rows, rows.shape[1:])


def _head(in_width: int, width: int, settings: Settings) -> nn.Sequential:
    head = nn.Sequential(nn.Linear(in_width, width))
    for _ in range(settings.region_layers - 1):
        head.extend([nn.GELU(), nn.Dropout(settings.dropout), nn.Linear(width, width)])
    return head
