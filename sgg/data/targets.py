"""What a network is to learn. Only its losses see it."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import UNLABELLED
from sgg.data.inputs import collated

BACKGROUND = 0


class Term(NamedTuple):
    """A mean that the step finishes: it weighs real and fake graphs apart, and counts over all processes."""

    total: Tensor  # [B] each graph's summed loss
    divisor: Tensor  # [B] each graph's share of it


Losses = dict[str, Term | Tensor]  # a plain tensor is a finished scalar


class Targets(Data):
    """For a two-stage network, the rows are those of its `Inputs`."""

    y: Tensor  # [N] true labels; `UNLABELLED` for a detection of nothing
    node_weight: Tensor  # [N] how much each object counts; 0 for those
    unit_boxes: Tensor  # [N, 4]
    edge_index: Tensor  # [2, E]
    predicates: Tensor  # [E] `BACKGROUND`, or 1 + the predicate

    @classmethod
    def of(cls, graphs: GraphSet, *, node_weight: Tensor | float = 1.0) -> "Targets":
        """From graphs whose relations are the pairs to learn, with an `edge_type` of -1 for background."""
        weight = node_weight * (graphs.y != UNLABELLED).float()
        nodes = {"y": graphs.y, "node_weight": weight, "unit_boxes": graphs.unit_boxes}
        return collated(
            cls, graphs.node_ptr, graphs.edge_index, nodes=nodes, edges={"predicates": graphs.edge_type + 1}
        )

    @property
    def num_nodes(self) -> int:
        return len(self.y)

    def node_mean(self, losses: Tensor, counted: Tensor | bool = True) -> Term:
        """Of `losses` [N], over the `counted` objects, by their weights."""
        weights = self.node_weight * counted
        return self._by_graph(losses * weights, weights, self.batch)

    def pair_mean(self, losses: Tensor, *, per_relation: bool = False) -> Term:
        """Of `losses` [E]. `per_relation` divides by the annotated pairs, so that a sparse graph weighs no less."""
        counted = self.predicates != BACKGROUND if per_relation else torch.ones_like(losses)
        return self._by_graph(losses, counted, self.batch[self.edge_index[0]])

    def _by_graph(self, losses: Tensor, counts: Tensor, graph: Tensor) -> Term:
        sums = torch.zeros(self.num_graphs, device=graph.device)
        return Term(sums.index_add(0, graph, losses.float()), sums.index_add(0, graph, counts.float()))
