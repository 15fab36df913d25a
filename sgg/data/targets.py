"""What a network is to learn. Only its losses see it."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data

from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import UNLABELLED
from sgg.data.inputs import as_batch
from sgg.data.pairs import NO_PREDICATE

BACKGROUND = 0  # the column of "no relation" in a model's predicate logits; predicate p has the column 1 + p
IMPOSSIBLE = -1e4  # a logit that a softmax turns into 0, and that stays finite in any sum


class Term(NamedTuple):
    """A loss whose mean is yet to be taken, as Σ total / Σ divisor.

    The training step takes it, since only the step can keep real and fake graphs apart and sum over all processes.
    """

    total: Tensor  # [B] each graph's summed loss
    divisor: Tensor  # [B] how many objects or pairs that sum counts for


Losses = dict[str, Term | Tensor]  # a plain tensor is a finished scalar


class Targets(Data):
    """The truth about a PyG `Batch` of B graphs. For a two-stage network, the N objects and E pairs are its `Inputs`.

    A pair is of one of three kinds:

    | kind                              | `predicates`  | `is_reversed` | `reversed_predicates` |
    |-----------------------------------|---------------|---------------|-----------------------|
    | annotated with the predicate p    | 1 + p         | False         | `BACKGROUND`          |
    | background                        | `BACKGROUND`  | False         | `BACKGROUND`          |
    | an annotated pair, turned round   | `BACKGROUND`  | True          | 1 + p                 |

    Only a model that `learns_reverses` gets the third kind. `TwoStage.losses` zeroes their predicate loss.
    """

    y: Tensor  # [N] true labels; `UNLABELLED` for a proposal that matches no annotated object
    node_weight: Tensor  # [N] how much each object counts in a loss; 0 for such a proposal
    unit_boxes: Tensor  # [N, 4] in fractions of the photo
    has_relation: Tensor  # [N] the object is an end of an annotated pair
    edge_index: Tensor  # [2, E]
    predicates: Tensor  # [E]
    is_reversed: Tensor  # [E]
    reversed_predicates: Tensor  # [E]
    is_real: Tensor  # [B] the graph is not one of the GAN's fakes
    known_classes: Tensor  # [B, classes] the names that each graph's own dataset annotates; [B, 1] if that is all
    known_predicates: Tensor  # [B, 1 + predicates] likewise

    @classmethod
    def of(
        cls,
        graphs: GraphSet,
        *,
        is_reversed: Tensor | None = None,
        node_weight: Tensor | float = 1.0,
        known: tuple[Tensor, Tensor] | None = None,
        real: int | None = None,
    ) -> "Targets":
        """From graphs whose relations are the pairs to learn, as `sample_pairs` gives them.

        Args:
            is_reversed: [E] as `with_reverses` gives it. By default no pair is.
            known: The `known_classes` and `known_predicates`. By default all names are known.
            real: So many of the first graphs are real. By default all are.
        """
        if is_reversed is None:
            is_reversed = torch.zeros_like(graphs.edge_type, dtype=torch.bool)
        everything = torch.ones(len(graphs), 1, dtype=torch.bool)
        known_classes, known_predicates = known or (everything, everything)
        has_predicate = graphs.edge_type != NO_PREDICATE
        columns = torch.where(has_predicate, 1 + graphs.edge_type, BACKGROUND)
        relations_per_node = torch.bincount(graphs.edge_index[:, has_predicate].flatten(), minlength=len(graphs.y))
        return as_batch(
            cls,
            graphs.node_ptr,
            graphs.edge_index,
            by_node={
                "y": graphs.y,
                "node_weight": node_weight * (graphs.y != UNLABELLED).float(),
                "unit_boxes": graphs.unit_boxes,
                "has_relation": relations_per_node > 0,
            },
            by_pair={
                "predicates": columns.masked_fill(is_reversed, BACKGROUND),
                "is_reversed": is_reversed,
                "reversed_predicates": columns.masked_fill(~is_reversed, BACKGROUND),
            },
            by_graph={
                "known_classes": known_classes,
                "known_predicates": known_predicates,
                "is_real": torch.arange(len(graphs)) < (len(graphs) if real is None else real),
            },
        )

    @property
    def num_nodes(self) -> int:
        return len(self.y)

    def class_losses(self, logits: Tensor) -> Tensor:
        """[N] the cross-entropy of `logits` [N, classes], among the classes that each object's dataset annotates."""
        logits = logits.float().masked_fill(~self.known_classes[self.batch], IMPOSSIBLE)
        return cross_entropy(logits, self.y.clamp(min=0), reduction="none")  # an unlabelled object has no weight

    def predicate_losses(self, logits: Tensor, predicates: Tensor | None = None) -> Tensor:
        """[E] the cross-entropy of `logits` [E, 1 + predicates], against `self.predicates` unless others are given.

        It is taken among the predicates that each pair's dataset annotates. So a background pair is no evidence
        against a predicate that its dataset never uses.
        """
        logits = logits.float().masked_fill(~self.known_predicates[self._graph_of_pair], IMPOSSIBLE)
        return cross_entropy(logits, self.predicates if predicates is None else predicates, reduction="none")

    def node_mean(self, losses: Tensor, counted: Tensor | bool = True) -> Term:
        """The weighted mean of `losses` [N], over the objects that are `counted`."""
        weights = self.node_weight * counted
        return self._by_graph(losses * weights, weights, self.batch)

    def pair_mean(self, losses: Tensor, *, per_relation: bool = False) -> Term:
        """The sum of `losses` [E], divided by the number of pairs that are not reversed.

        Args:
            per_relation: Divide by the annotated pairs alone, so that a sparse graph weighs no less. This is the
                density-normalised loss of Knyazev et al.
        """
        counted = self.predicates != BACKGROUND if per_relation else ~self.is_reversed
        return self._by_graph(losses, counted, self._graph_of_pair)

    @property
    def _graph_of_pair(self) -> Tensor:
        return self.batch[self.edge_index[0]]

    def _by_graph(self, losses: Tensor, counts: Tensor, graph: Tensor) -> Term:
        zeros = torch.zeros(self.num_graphs, device=graph.device)
        return Term(zeros.index_add(0, graph, losses.float()), zeros.index_add(0, graph, counts.float()))
