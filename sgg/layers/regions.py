"""From a feature map to one vector for each object and each pair."""

from typing import cast

import torch
from torch import Tensor, nn

from graphs.core.pooling import roi_align, union_patches
from sgg.data.inputs import Inputs, spread
from sgg.layers.fast import Linear
from sgg.layers.geometry import BOX_GEOMETRY_WIDTH, box_geometry
from sgg.layers.masks import SpatialMasks


class RegionEncoder(nn.Module):
    """RoI pooling and the two RoI heads. Patches are standardised first, so that any backbone's scale suits them.

    Args:
        patches, widths, dropouts: Each for objects and for pairs. The second dropout also stands between `layers`.
        reads_boxes: The objects' head also reads their boxes.
        masks: Add the two boxes' masks to the union patch.
        matches: The objects' head also reads their matched tokens.
    """

    def __init__(
        self,
        channels: int,
        *,
        patches: tuple[int, int],
        widths: tuple[int, int],
        dropouts: tuple[float, float],
        layers: int,
        reads_boxes: bool,
        masks: bool,
        matches: bool = False,
    ) -> None:
        super().__init__()
        (self.node_patch, self.edge_patch), self.reads_boxes = patches, reads_boxes
        node_inputs = channels * (self.node_patch**2 + matches) + BOX_GEOMETRY_WIDTH * reads_boxes
        self.node_head = _head(node_inputs, widths[0], layers, dropouts[1]).extend([nn.GELU(), nn.Dropout(dropouts[0])])
        self.edge_head = _head(channels * self.edge_patch**2, widths[1], layers, dropouts[1])
        self.masks = SpatialMasks(channels, self.edge_patch) if masks else None

    def nodes(self, maps: Tensor, graph: Inputs, matched: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each object's features [N, node_width], and its mean patch [N, C] at unit length.

        Args:
            matched: [pictured nodes, C] their matched tokens, which the head reads beside their patches.
        """
        rows, total = graph.plan.pictured_nodes, graph.num_nodes
        inputs = _standardised(roi_align(maps, graph.map_boxes[rows], graph.plan.map_of_node[rows], self.node_patch))
        appearance = nn.functional.normalize(inputs.unflatten(1, (self.node_patch**2, maps.size(1))).mean(dim=1))
        if matched is not None:
            inputs = torch.cat([inputs, self.node_patch * nn.functional.layer_norm(matched, matched.shape[1:])], dim=1)
        if self.reads_boxes:  # scaled up, or seven numbers would be lost among the patch's many
            inputs = torch.cat([inputs, box_geometry(graph.unit_boxes[rows]) * inputs.size(1) ** 0.5 / 6], dim=1)
        return spread(self.node_head(inputs), rows, total), spread(appearance, rows, total)

    def edges(self, maps: Tensor, graph: Inputs) -> Tensor:
        """[E, edge_width]"""
        return spread(self._pictured_edges(maps, graph), graph.plan.pictured_pairs, graph.num_edges)

    def _pictured_edges(self, maps: Tensor, graph: Inputs) -> Tensor:
        plan = graph.plan
        unions = _standardised(
            union_patches(maps, graph.map_boxes, plan.map_of_node, plan.union_index, self.edge_patch)
        )
        if self.masks is None:
            return self.edge_head(unions).index_select(0, plan.union_of_pair)
        if 2 * plan.layout_index.size(1) > len(plan.pictured_pairs):
            masks = _flat(self.masks(*graph.unit_boxes[graph.edge_index[:, plan.pictured_pairs]]))
            return self.edge_head(unions.index_select(0, plan.union_of_pair) + masks)
        # W(u + m) = Wu + Wm, so the widest layer reads each union and each mask once, and only masks get a gradient.
        first, rest = cast(nn.Linear, self.edge_head[0]), self.edge_head[1:]
        masks = nn.functional.linear(_flat(self.masks(*graph.unit_boxes[plan.layout_index])), first.weight)
        return rest(first(unions).index_select(0, plan.union_of_pair) + masks.index_select(0, plan.layout_of_pair))


def _flat(patches: Tensor) -> Tensor:
    return patches.permute(0, 2, 3, 1).flatten(1)  # no copy: channels come last in memory


def _standardised(patches: Tensor) -> Tensor:
    rows = _flat(patches)
    return nn.functional.layer_norm(rows, rows.shape[1:])


def _head(in_width: int, width: int, layers: int, dropout: float) -> nn.Sequential:
    head = nn.Sequential(Linear(in_width, width))
    for _ in range(layers - 1):
        head.extend([nn.GELU(), nn.Dropout(dropout), Linear(width, width)])
    return head
