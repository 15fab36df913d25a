"""The features of a pair, from its two names, its layout and the photo."""

import torch
from torch import Tensor, nn

from sgg.data.regions import Regions
from sgg.fast import Dropout, Linear
from sgg.layers.averages import Average
from sgg.models.open.layout import LAYOUT_WIDTH
from sgg.transforms import LEE

# This scales what the pixels add. Learning at the rate of the other layers, they would overfit a few hundred photos.
VISUAL_SCALE = 0.1

_LAYOUT_FREQUENCY = 2  # of the sine and the cosine that are taken of each number of a layout


def sum_of_ends(by_role: Tensor, pairs: Tensor) -> Tensor:
    """For each pair, add its subject's features as a subject to its object's features as an object.

    This equals a linear layer on both ends' features side by side, but the layer runs once an object, not once a pair.

    Shapes:
        - input: `by_role [N, 2 × width]`, whose first half is for the role of subject; `pairs [2, E]`
        - output: `[E, width]`
    """
    as_subject, as_object = by_role.chunk(2, dim=1)
    return as_subject.index_select(0, pairs[0]) + as_object.index_select(0, pairs[1])


class PairEmbedding(nn.Module):
    """Embed what is known of a pair without a photo: its two names and its layout.

        z_ij = W_s · e_i + W_o · e_j + W_l · [l_ij ; sin(2 l_ij) ; cos(2 l_ij)]

    `e_i` and `e_j` embed the names of subject and object, and `l_ij` is their layout.

    Shapes:
        - input: `names [N, node_width]`, `layouts [E, LAYOUT_WIDTH]`, `pairs [2, E]`
        - output: `[E, pair_width]`
    """

    def __init__(self, node_width: int, pair_width: int) -> None:
        super().__init__()
        self.from_names = Linear(node_width, 2 * pair_width)
        self.from_layout = Linear(3 * LAYOUT_WIDTH, pair_width)
        self.average = Average(pair_width)  # the identity, but gives its training mean in the second pass of `--debias`

    def forward(self, names: Tensor, layouts: Tensor, pairs: Tensor) -> Tensor:
        angles = _LAYOUT_FREQUENCY * layouts
        layout_features = torch.cat([layouts, angles.sin(), angles.cos()], dim=1)
        return self.average(sum_of_ends(self.from_names(names), pairs) + self.from_layout(layout_features))


class VisualResidual(nn.Module):
    """Add to a pair's embedding what the photo shows. The pairs of a graph without a photo stay as they are.

        z_ij ← z_ij + VISUAL_SCALE · dropout(V_s · x_i + V_o · x_j + V_u · u_ij)

    `x_i` and `x_j` are the region features of subject and object, and `u_ij` those of the box around both.
    The weights `V` start at zero, so the pixels have no effect until training gives them one.

    Args:
        object_width, union_width: The sizes of `x` and of `u`.
        dropout: The share of pairs that train without their pixels, as those of a graph without a photo do.
        lee: First blend `x` and `u` with embeddings of their boxes, by Robo-SGG's `LEE`.

    Shapes:
        - input: `embeddings [E, pair_width]`; of the graph, `x [N, object_width]` and `edge_attr [E, union_width]`
        - output: `[E, pair_width]`
    """

    def __init__(self, object_width: int, union_width: int, pair_width: int, *, dropout: float, lee: bool) -> None:
        super().__init__()
        self.lee = LEE(object_width, union_width) if lee else None
        self.from_objects = Linear(object_width, 2 * pair_width, bias=False)
        self.from_union = Linear(union_width, pair_width, bias=False)
        self.dropout = nn.Dropout1d(dropout)  # drops whole rows
        nn.init.zeros_(self.from_objects.weight)
        nn.init.zeros_(self.from_union.weight)

    def forward(self, embeddings: Tensor, graph: Regions) -> Tensor:
        node_rows = graph.plan.photo_nodes  # the objects that have a photo, in rising order
        pair_rows = graph.plan.photo_pairs  # [F] the pairs that have one
        if not len(pair_rows):
            return embeddings

        objects = graph.x[node_rows]
        unions = graph.edge_attr[pair_rows]
        pairs = graph.edge_index[:, pair_rows]
        if self.lee is not None:
            objects = self.lee.nodes(objects, graph.unit_boxes[node_rows])
            unions = self.lee.edges(unions, graph.unit_boxes, pairs)

        ends = torch.searchsorted(node_rows, pairs)  # [2, F] the same pairs, as rows of `objects`
        visual = sum_of_ends(self.from_objects(objects), ends) + self.from_union(unions)  # [F, pair_width]
        residual = VISUAL_SCALE * self.dropout(visual)
        return embeddings.index_add(0, pair_rows, residual.to(embeddings.dtype))


def pair_mlp(pair_width: int, dropout: float) -> nn.Sequential:
    """The layers that turn a pair's embedding `[E, pair_width]` into its features, of the same shape."""
    return nn.Sequential(nn.GELU(), Dropout(dropout), Linear(pair_width, pair_width), nn.GELU(), Dropout(dropout))
