"""Iterative Message Passing (Xu et al., 2017). Trained with the density-normalised loss, it is IMP++."""

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from sgg.data.knowledge import Knowledge
from sgg.data.regions import Regions
from sgg.layers.averages import Average, ZeroBaseline
from sgg.layers.naming import final_labels
from sgg.layers.predicate_head import PredicateHead
from sgg.networks.relation_model import Logits, RelationModel
from sgg.settings.settings import Settings
from sgg.transforms import LEE

ROUNDS = 3


class GatedMessages(MessagePassing):
    """The messages of one round, each weighed by a scalar gate `g(h, e) = σ(w·[h; e] + b)`.

        to edge (i, j):  g₁(h_i, e_ij) h_i + g₂(h_j, e_ij) h_j
        to node i:       Σ_j g₃(h_i, e_ij) e_ij + Σ_j g₄(h_i, e_ji) e_ji

    Shapes:
        - input: `nodes [N, width]`, `edges [E, width]`, `edge_index [2, E]`
        - output: messages `[N, width]` and `[E, width]`
    """

    def __init__(self, width: int) -> None:
        super().__init__(aggr="sum")
        # w·[h; e] is a node's term plus an edge's term, so the concatenations are never built.
        self.node_gates = nn.Linear(width, 4, bias=False)
        self.edge_gates = nn.Linear(width, 4)

    def forward(self, nodes: Tensor, edges: Tensor, edge_index: Tensor) -> tuple[Tensor, Tensor]:
        subject, target = edge_index
        node_terms = self.node_gates(nodes).gather(0, torch.stack([subject, target, subject, target], dim=1))
        gates = (node_terms + self.edge_gates(edges)).sigmoid()[:, :, None]  # [E, 4, 1]
        to_edges = gates[:, 0] * nodes.index_select(0, subject) + gates[:, 1] * nodes.index_select(0, target)
        size = (len(nodes), len(nodes))
        to_subjects = self.propagate(edge_index.flip(0), state=edges, gate=gates[:, 2], size=size)
        return to_subjects + self.propagate(edge_index, state=edges, gate=gates[:, 3], size=size), to_edges

    def message(self, state: Tensor, gate: Tensor) -> Tensor:
        return gate * state


class IterativeMessagePassing(RelationModel, ZeroBaseline):
    """Nodes and edges each have a GRU, and exchange `GatedMessages` for three rounds."""

    pairs_interact = True
    objects_read_labels = False

    def __init__(self, settings: Settings, knowledge: Knowledge) -> None:
        super().__init__(settings, knowledge)
        width = settings.hidden_width
        self.node_input = nn.Sequential(Average(settings.node_width), nn.Linear(settings.node_width, width))
        self.edge_input = nn.Linear(settings.edge_width, width)
        self.node_gru, self.edge_gru = nn.GRUCell(width, width), nn.GRUCell(width, width)
        self.messages = GatedMessages(width)
        self.lee = LEE(width, width) if settings.lee else None
        self.objects = self.object_classifier(width, len(knowledge.vocabulary.objects))
        self.predicates = PredicateHead(settings, knowledge, width)

    @classmethod
    def learns_from_labels(cls, settings: Settings) -> bool:
        return settings.pair_labels or settings.pair_rivalry or settings.frequency_bias

    def read_edges(self, features: Tensor) -> Tensor:
        return self.edge_input(features).relu()

    def forward(self, graph: Regions) -> Logits:
        seen = self.observed(graph)
        nodes, edges = self.node_gru(self.node_input(seen.x)), self.edge_gru(seen.edge_attr)
        for _ in range(ROUNDS):
            to_nodes, to_edges = self.messages(nodes, edges, graph.edge_index)
            nodes, edges = self.node_gru(to_nodes, nodes), self.edge_gru(to_edges, edges)
        if self.lee is not None:
            nodes = self.lee.nodes(nodes, graph.unit_boxes)
            edges = self.lee.edges(edges, graph.unit_boxes, graph.edge_index)
        objects = self.object_logits(seen.head_logits, self.objects(nodes))
        return Logits(objects, *self.predicates(edges, graph, final_labels(graph, objects)))
