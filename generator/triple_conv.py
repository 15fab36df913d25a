"""The graph convolution of the generator."""

import torch
from torch import Tensor, nn
from torch_geometric.nn import BatchNorm, MessagePassing


class GraphTripleConv(MessagePassing):
    """The layer of "Image Generation from Scene Graphs" (Johnson et al., 2018).

    One MLP maps each triple `[v_i; e_ij; v_j]` to a message for i, a new edge vector and a message for j.
    A node averages its messages from both roles, and a second MLP gives its new vector.

    Args:
        last: Leave the new node vectors without a norm and an activation.

    Shapes:
        - input: `x [N, node_width]`, `edge_index [2, E]`, `edge_attr [E, edge_width]`
        - output: nodes `[N, out_width]`, edges `[E, hidden_width]`
    """

    def __init__(
        self, node_width: int, edge_width: int, hidden_width: int, out_width: int, *, last: bool = False
    ) -> None:
        super().__init__(aggr="mean")
        self.triple_mlp = _mlp(2 * node_width + edge_width, hidden_width, 3 * hidden_width)
        self.node_mlp = _mlp(hidden_width, hidden_width, out_width, plain_end=last)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> tuple[Tensor, Tensor]:
        triples = torch.cat([x[edge_index[0]], edge_attr, x[edge_index[1]]], dim=1)
        to_subject, edge_attr, to_object = self.triple_mlp(triples).chunk(3, dim=1)
        both_ways = torch.cat([edge_index, edge_index.flip(0)], dim=1)
        pooled = self.propagate(both_ways, sent=torch.cat([to_object, to_subject]), size=(len(x), len(x)))
        return self.node_mlp(pooled), edge_attr

    def message(self, sent: Tensor) -> Tensor:
        return sent


def _mlp(in_width: int, hidden_width: int, out_width: int, *, plain_end: bool = False) -> nn.Sequential:
    layers: list[nn.Module] = []
    for widths in ((in_width, hidden_width), (hidden_width, out_width)):
        linear = nn.Linear(*widths)
        nn.init.kaiming_normal_(linear.weight)
        layers += [linear, BatchNorm(widths[1], allow_single_element=True), nn.ReLU()]
    return nn.Sequential(*(layers[:-2] if plain_end else layers))
