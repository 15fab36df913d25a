"""What a network is to learn. Only its losses see it."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data

from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import UNLABELLED
from sgg.data.inputs import collated

BACKGROUND = 0
IMPOSSIBLE = -1e4  # a logit that a softmax turns into 0, and that stays finite in any sum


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
    reverse: Tensor  # [E] for a pair that is only there as the reverse of an annotated one, that predicate; else -1
    related: Tensor  # [N] whether an object has a relation
    is_real: Tensor  # [B] not a fake
    known_classes: Tensor  # [B, classes] the names that each graph's own dataset annotates
    known_predicates: Tensor  # [B, 1 + predicates]

    @classmethod
    def of(
        cls,
        graphs: GraphSet,
        *,
        node_weight: Tensor | float = 1.0,
        known: tuple[Tensor, Tensor] | None = None,
        real: int | None = None,
    ) -> "Targets":
        """From graphs whose relations are the pairs to learn, as `sample_pairs` gives them. The first are `real`."""
        kinds, everything = graphs.edge_type, torch.ones(len(graphs), 1, dtype=torch.bool)
        nodes = {
            "y": graphs.y,
            "node_weight": node_weight * (graphs.y != UNLABELLED).float(),
            "unit_boxes": graphs.unit_boxes,
        }
        nodes["related"] = torch.bincount(graphs.edge_index[:, kinds >= 0].flatten(), minlength=len(graphs.y)) > 0
        edges = {"predicates": (kinds + 1).clamp(min=BACKGROUND), "reverse": (-2 - kinds).clamp(min=-1)}
        images = dict(zip(("known_classes", "known_predicates"), known or (everything, everything), strict=True))
        images["is_real"] = torch.arange(len(graphs)) < (real or len(graphs))
        return collated(cls, graphs.node_ptr, graphs.edge_index, nodes=nodes, edges=edges, images=images)

    @property
    def num_nodes(self) -> int:
        return len(self.y)

    def class_losses(self, logits: Tensor) -> Tensor:
        """[N] cross-entropies, each among the names of its own dataset."""
        logits = logits.float().masked_fill(~self.known_classes[self.batch], IMPOSSIBLE)
        return cross_entropy(logits, self.y.clamp(min=0), reduction="none")

    def predicate_losses(self, logits: Tensor, predicates: Tensor | None = None) -> Tensor:
        """[E] likewise, so that background denies only the predicates that the pair's dataset annotates."""
        logits = logits.float().masked_fill(~self.known_predicates[self.batch[self.edge_index[0]]], IMPOSSIBLE)
        return cross_entropy(logits, self.predicates if predicates is None else predicates, reduction="none")

    def node_mean(self, losses: Tensor, counted: Tensor | bool = True) -> Term:
        """Of `losses` [N], over the `counted` objects, by their weights."""
        weights = self.node_weight * counted
        return self._by_graph(losses * weights, weights, self.batch)

    def pair_mean(self, losses: Tensor, *, per_relation: bool = False) -> Term:
        """Of `losses` [E]. `per_relation` divides by the annotated pairs, so that a sparse graph weighs no less."""
        counted = self.predicates != BACKGROUND if per_relation else self.reverse < 0
        return self._by_graph(losses, counted, self.batch[self.edge_index[0]])

    def _by_graph(self, losses: Tensor, counts: Tensor, graph: Tensor) -> Term:
        sums = torch.zeros(self.num_graphs, device=graph.device)
        return Term(sums.index_add(0, graph, losses.float()), sums.index_add(0, graph, counts.float()))
