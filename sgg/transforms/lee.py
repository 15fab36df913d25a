"""The Layout-Embedded Encoder (Robo-SGG, equations 15 to 19)."""

import copy

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from graphs.core.boxes import centres
from sgg.data.inputs import unit_boxes


class LayoutGate(nn.Module):
    """`(1 − z) ⊙ Emb(coordinates) + z ⊙ f`, with `z = σ(W f)`."""

    def __init__(self, coordinates: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Sequential(nn.Linear(coordinates, width), nn.ReLU(), nn.Linear(width, width))
        self.gate = nn.Linear(width, width, bias=False)

    def forward(self, features: Tensor, coordinates: Tensor) -> Tensor:
        gate = self.gate(features).sigmoid()
        return self.embedding(coordinates).lerp(features.to(gate.dtype), gate)


class LEE(nn.Module):
    """Blend node and edge features with embeddings of their boxes, which no corruption of the image changes.

    Call it on a graph as a trainable transform, or call `nodes` and `edges` after a model's own encoders.

    Shapes:
        - input, a `Data` or a `Batch` of B: `x [N, node_width]`, `edge_attr [E, edge_width]`, `edge_index [2, E]`,
          `boxes [N, 4]` in pixels, `image_size [B, 2]`
        - output: a copy with new `x` and `edge_attr` of the same shapes
    """

    def __init__(self, node_width: int, edge_width: int) -> None:
        super().__init__()
        self.node_gate = LayoutGate(4, node_width)
        self.edge_gate = LayoutGate(11, edge_width)

    def forward(self, data: Data) -> Data:
        data, boxes = copy.copy(data), unit_boxes(data)
        data.x = self.nodes(data.x, boxes)
        data.edge_attr = self.edges(data.edge_attr, boxes, data.edge_index)
        return data

    def nodes(self, features: Tensor, boxes: Tensor) -> Tensor:
        """`boxes` are in fractions of the image."""
        return self.node_gate(features, boxes)

    def edges(self, features: Tensor, boxes: Tensor, edge_index: Tensor) -> Tensor:
        subject, target = boxes[edge_index[0]], boxes[edge_index[1]]
        distance = (subject - target).norm(dim=1, keepdim=True)
        return self.edge_gate(features, torch.cat([subject, target, centres(subject) - centres(target), distance], 1))
