"""From a feature map to one vector for each object and each pair."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, linear, normalize

from graphs.core.pooling import roi_align, union_patches
from sgg.data.inputs import Inputs, spread
from sgg.fast import Linear
from sgg.layers.geometry import BOX_GEOMETRY_WIDTH, box_geometry
from sgg.layers.masks import SpatialMasks

# A box's seven numbers would be lost among a patch's many. So they are scaled by √(the other inputs), over this.
_BOX_SCALE_DIVISOR = 6


class RegionEncoder(nn.Module):
    """Pool a square patch of the map for each region of interest (RoI), and pass it through an MLP, the RoI head.

        x_i = node_head([patch of box i ; matched token of i ; geometry of box i])
        u_ij = edge_head(patch of the box around i and j + masks of i and j)

    The token, the geometry and the masks are optional. Each patch is standardised to a mean of 0 and a variance of 1,
    so that any backbone's scale suits the heads. Objects and pairs without a photo get zeros.

    Args:
        channels: Of the maps.
        patches: The side of an object's patch, and of a pair's, in cells.
        widths: The number of features of an object, and of a pair.
        dropouts: The dropout on an object's features, and that between the layers of both heads.
        layers: The number of linear layers in each head.
        reads_boxes: The objects' head also reads the geometry of their boxes.
        masks: Add an encoding of the two boxes' masks to a pair's patch.
        matches: The objects' head also reads their matched tokens. An object's matched token is the mean of the
            cells for which an open-vocabulary detector predicts most nearly its box.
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
        self.node_patch, self.edge_patch = patches
        node_width, edge_width = widths
        node_dropout, hidden_dropout = dropouts
        self.reads_boxes = reads_boxes

        node_inputs = channels * self.node_patch**2
        if matches:
            node_inputs += channels
        if reads_boxes:
            node_inputs += BOX_GEOMETRY_WIDTH
        self.node_head = _mlp(node_inputs, node_width, layers, hidden_dropout)
        self.node_head.extend([nn.GELU(), nn.Dropout(node_dropout)])
        self.edge_head = _mlp(channels * self.edge_patch**2, edge_width, layers, hidden_dropout)
        self.masks = SpatialMasks(channels, self.edge_patch) if masks else None

    def nodes(self, maps: Tensor, graph: Inputs, matched: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each object's features, and its appearance: the mean of its patch's cells, at unit length.

        Shapes:
            - input: `maps [photos, C, H, W]`, the tokens `matched [objects with a photo, C]`
            - output: `[N, node_width]`, `[N, C]`
        """
        rows = graph.plan.photo_nodes
        patches = roi_align(maps, graph.map_boxes[rows], graph.plan.map_of_node[rows], self.node_patch)
        inputs = _standardised(patches)  # [rows, cells × C]
        cells = inputs.unflatten(1, (self.node_patch**2, maps.size(1)))
        appearance = normalize(cells.mean(dim=1))

        if matched is not None:
            token = self.node_patch * layer_norm(matched, matched.shape[1:])  # its norm equals the whole patch's
            inputs = torch.cat([inputs, token], dim=1)
        if self.reads_boxes:
            geometry = box_geometry(graph.unit_boxes[rows]) * inputs.size(1) ** 0.5 / _BOX_SCALE_DIVISOR
            inputs = torch.cat([inputs, geometry], dim=1)

        features = self.node_head(inputs)
        return spread(features, rows, graph.num_nodes), spread(appearance, rows, graph.num_nodes)

    def edges(self, maps: Tensor, graph: Inputs) -> Tensor:
        """The features `[E, edge_width]` of the pairs in `graph.edge_index`."""
        return spread(self._edges_with_photo(maps, graph), graph.plan.photo_pairs, graph.num_edges)

    def _edges_with_photo(self, maps: Tensor, graph: Inputs) -> Tensor:
        # The pairs (i, j) and (j, i) have the same box around them, their union, which is pooled once.
        plan = graph.plan
        patches = union_patches(maps, graph.map_boxes, plan.map_of_node, plan.union_index, self.edge_patch)
        unions = _standardised(patches)  # [unions, cells × C]
        if self.masks is None:
            return self.edge_head(unions).index_select(0, plan.union_of_pair)

        # Pairs with the same two boxes, as a graph and its fake have, share their masks.
        pairs_share_masks = 2 * plan.layout_index.size(1) <= len(plan.photo_pairs)
        if not pairs_share_masks:
            subjects, objects = graph.unit_boxes[graph.edge_index[:, plan.photo_pairs]]
            masks = _flat(self.masks(subjects, objects))
            return self.edge_head(unions.index_select(0, plan.union_of_pair) + masks)

        # W(u + m) = Wu + Wm, so the widest layer reads each union and each mask once, and only masks get a gradient.
        first_layer = cast(nn.Linear, self.edge_head[0])
        later_layers = self.edge_head[1:]
        subjects, objects = graph.unit_boxes[plan.layout_index]
        from_masks = linear(_flat(self.masks(subjects, objects)), first_layer.weight)
        from_unions = first_layer(unions)
        hidden = from_unions.index_select(0, plan.union_of_pair) + from_masks.index_select(0, plan.layout_of_pair)
        return later_layers(hidden)


def _flat(patches: Tensor) -> Tensor:
    """Turn `[rows, C, side, side]` into `[rows, cells × C]`. That copies nothing, as channels come last in memory."""
    return patches.permute(0, 2, 3, 1).flatten(1)


def _standardised(patches: Tensor) -> Tensor:
    rows = _flat(patches)
    return layer_norm(rows, rows.shape[1:])


def _mlp(in_width: int, width: int, layers: int, dropout: float) -> nn.Sequential:
    mlp = nn.Sequential(Linear(in_width, width))
    for _ in range(layers - 1):
        mlp.extend([nn.GELU(), nn.Dropout(dropout), Linear(width, width)])
    return mlp
