"""An object as Motifs and its successors read it."""

import torch
from torch import Tensor, nn

from graphs.core.boxes import area, centres, sides
from sgg.data.knowledge import Knowledge
from sgg.data.regions import Regions
from sgg.layers.labels import label_embedding
from sgg.layers.naming import label_probabilities

BOX_NUMBERS = 9
POSITION_WIDTH = 128


def box_numbers(boxes: Tensor) -> Tensor:
    """[N, BOX_NUMBERS] size, centre, corners and area."""
    return torch.cat([sides(boxes), centres(boxes), boxes, area(boxes)[:, None]], dim=1)


class Description(nn.Module):
    """`[x; the label's embedding, averaged under the head's guesses; the box's embedding]`, `[N, width]`."""

    def __init__(self, node_width: int, knowledge: Knowledge) -> None:
        super().__init__()
        self.labels = label_embedding(knowledge)
        self.position = nn.Sequential(nn.Linear(BOX_NUMBERS, 32), nn.ReLU(), nn.Linear(32, POSITION_WIDTH), nn.ReLU())
        self.width = node_width + self.labels.embedding_dim + POSITION_WIDTH

    def forward(self, graph: Regions) -> Tensor:
        guesses = label_probabilities(graph.y, graph.head_logits) @ self.labels.weight
        return torch.cat([graph.x, guesses, self.position(box_numbers(graph.unit_boxes))], dim=1)
