"""Attention over all pairs of a scene, whichever of them are being classified."""

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import scatter

from graphs.core.boxes import iou, sides
from sgg.layers.fast import Linear
from sgg.layers.geometry import PAIR_GEOMETRY_WIDTH, pair_geometry

PLACEMENT_WIDTH, LAYOUT_WIDTH = PAIR_GEOMETRY_WIDTH + 6, PAIR_GEOMETRY_WIDTH + 11
EDGE_WIDTH, HEADS = 32, 4


def placement(boxes: Tensor, pairs: Tensor) -> Tensor:
    """[A, PLACEMENT_WIDTH] how two boxes lie, also finely: the offsets of their edges, and the gaps between them."""
    first, second = boxes.index_select(0, pairs[0]), boxes.index_select(0, pairs[1])
    gap = first[:, 2:].minimum(second[:, 2:]) - first[:, :2].maximum(second[:, :2])
    fine = torch.cat([10 * (first - second), 2 * gap / sides(first).minimum(sides(second)).clamp(min=0.005)], dim=1)
    return torch.cat([pair_geometry(first, second), fine.asinh()], dim=1)


def layout(placed: Tensor, boxes: Tensor, labels: Tensor, pairs: Tensor, classes: int) -> Tensor:
    """[A, LAYOUT_WIDTH] `placed`, each pair's overlap as a share of its rivals' best, and whether its labels agree."""
    (subject, target), overlap = pairs, iou(boxes[pairs[0]], boxes[pairs[1]])
    groups = (
        (subject, 1),
        (target, 1),
        (subject * classes + labels[target], classes),
        (target * classes + labels[subject], classes),
    )
    best = [
        overlap.new_zeros(boxes.size(0) * size).scatter_reduce_(0, key, overlap, "amax")[key] for key, size in groups
    ]
    same = 2.0 * (labels[subject] == labels[target])
    return torch.cat([placed, overlap[:, None] / (torch.stack(best, dim=1) + 1e-3), same[:, None]], dim=1)


class Competition(MessagePassing):
    """A node's pairs compete for its attention, and none need win: the weights are exp(s) / (1 + Σ exp(s)).

    Shapes:
        - input: `edges [A, EDGE_WIDTH]`, `scores [A, HEADS]`, `pairs [2, A]` towards the nodes that attend
        - output: `[nodes, EDGE_WIDTH]`, and the weights `[A, HEADS]`
    """

    def forward(self, edges: Tensor, scores: Tensor, pairs: Tensor, nodes: int) -> tuple[Tensor, Tensor]:
        weights = scores.float().clamp(max=20).exp()
        shares = weights / (1 + scatter(weights, pairs[1], dim_size=nodes)).index_select(0, pairs[1])
        return self.propagate(pairs, edges=edges, shares=shares, size=(nodes, nodes)), shares

    def message(self, edges: Tensor, shares: Tensor) -> Tensor:
        return (edges.unflatten(1, (HEADS, EDGE_WIDTH // HEADS)) * shares[:, :, None]).flatten(1)


class Rivals(nn.Module):
    """One narrow round, in which an object's pairs compete, as subject and as object: a shirt has one wearer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layout, self.ends = Linear(LAYOUT_WIDTH, EDGE_WIDTH), Linear(width, 2 * EDGE_WIDTH)
        self.edge = nn.Sequential(nn.ReLU(), Linear(EDGE_WIDTH, EDGE_WIDTH), nn.ReLU())
        self.scores, self.competition, self.messages = (
            Linear(EDGE_WIDTH, HEADS),
            Competition(),
            Linear(2 * EDGE_WIDTH, width),
        )
        self.update = nn.Sequential(
            nn.LayerNorm(width), Linear(width, 2 * width), nn.GELU(), Linear(2 * width, 2 * width)
        )

    def forward(self, nodes: Tensor, layouts: Tensor, pairs: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Nodes [N, 2 × width] by role; for the `rows` of `pairs`, [E, EDGE_WIDTH + 2 × HEADS] and a score [E]."""
        edges = self.edge(self.layout(layouts) + at_ends(self.ends(nodes), pairs))
        scores = self.scores(edges)
        received, shares = zip(
            *(self.competition(edges, scores, way, nodes.size(0)) for way in (pairs.flip(0), pairs)), strict=True
        )
        features = torch.cat([edges[rows], *(3 * share[rows] for share in shares)], dim=1)
        return self.update(nodes + self.messages(torch.cat(received, dim=1))), features, scores[rows, 0]


class Surroundings(nn.Module):
    """What an object's box and its neighbours' names say of it, `[N, width]`. It never reads its own name."""

    def __init__(self, width: int, box_width: int) -> None:
        super().__init__()
        self.placement, self.neighbour = Linear(PLACEMENT_WIDTH, EDGE_WIDTH), Linear(width, EDGE_WIDTH)
        self.edge = nn.Sequential(nn.ReLU(), Linear(EDGE_WIDTH, EDGE_WIDTH + HEADS))
        self.competition = Competition()
        self.update = nn.Sequential(Linear(EDGE_WIDTH + box_width, width), nn.GELU(), Linear(width, width))

    def forward(self, names: Tensor, boxes: Tensor, placed: Tensor, pairs: Tensor) -> Tensor:
        edges = self.edge(self.placement(placed) + self.neighbour(names).index_select(0, pairs[0]))
        received, _ = self.competition(*edges.split([EDGE_WIDTH, HEADS], dim=1), pairs, names.size(0))
        return self.update(torch.cat([received, boxes], dim=1))


def at_ends(roles: Tensor, pairs: Tensor) -> Tensor:
    """[E, width] the subject's half of `roles` [N, 2 × width], plus the object's other half."""
    as_subject, as_object = roles.chunk(2, dim=1)
    return as_subject.index_select(0, pairs[0]) + as_object.index_select(0, pairs[1])
