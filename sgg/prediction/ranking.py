"""From the probabilities of all pairs to ranked, named triplets."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from graphs.core.graph_set import GraphSet
from graphs.core.rows.columns import RELATION_FIELDS
from graphs.core.segments import order_in_groups, rank_in_group
from graphs.core.triplets import TripletCounts, triplet_scores
from graphs.core.vocabulary import Vocabulary
from graphs.errors import InputError

DEFAULT_TOP = 100
PROBABILITY = "probability"  # a column of relations, and of the objects that the run has named
TRIPLET_PROBABILITY = "triplet_probability"
_RELATIONS = ("edge_ptr", "edge_index", "relation_columns", *RELATION_FIELDS)


@dataclass(frozen=True)
class Prediction:
    """A network's beliefs about some graphs, under the user's names and in their pixels."""

    graphs: GraphSet  # the objects, named and scored, without relations
    pairs: Tensor  # [2, E] every ordered pair
    predicates: Tensor  # [E, predicates] probabilities; "no relation" has the rest
    features: tuple[Tensor, Tensor]  # of the objects and of all pairs; without columns unless asked for
    given: GraphSet  # the graphs as they came, whose relations the network never saw
    # For any relations among these objects, [E] the probability that they hold. None if no judge was asked.
    judge: Callable[[GraphSet], Tensor] | None = None

    def ranked(self, *, top: int = DEFAULT_TOP, unconstrained: bool = False) -> GraphSet:
        """The graphs with their `top` relations, best first; one predicate a pair unless `unconstrained`."""
        if top < 1:
            raise InputError(f"top must be at least 1, got {top}")
        probability, predicate = self.predicates.max(dim=1)
        pair = self._best(torch.arange(len(predicate)), probability, top)
        predicate = predicate[pair]
        if unconstrained:  # the best `top` of all lie on the best `top` pairs
            pair, predicate = self._best_of_all(pair, probability[pair], top)
        return self.graphs.with_pairs(self.pairs[:, pair], predicate, score=self.predicates[pair, predicate])

    def with_probabilities(self, graphs: GraphSet) -> GraphSet:
        """Give relations among this prediction's objects their probabilities. All probabilities come from here."""
        if self.judge is None:
            return graphs
        probability = self.judge(graphs)
        # A label that was given has no probability, and counts as right.
        names = graphs.object_columns.tensors.get(PROBABILITY, torch.ones_like(graphs.score)).nan_to_num(1)
        triplet = probability * names[graphs.edge_index].prod(dim=0)
        return graphs.with_columns(relations={PROBABILITY: probability, TRIPLET_PROBABILITY: triplet})

    def judged_claims(self) -> GraphSet:
        """The relations that came with the graphs, in their order and with their columns, and their probabilities."""
        objects = self.graphs
        vocabulary = Vocabulary(objects.vocabulary.objects, self.given.vocabulary.predicates)
        relations = {name: getattr(self.given, name) for name in _RELATIONS}
        return self.with_probabilities(replace(objects, vocabulary=vocabulary, **relations))

    def favouring_unseen(self, counts: TripletCounts, factor: float) -> "Prediction":
        """With `factor` times the odds for each triplet that `counts` lacks. A pair stays as likely to be related.

        This is the calibrated stacking of Chao et al. (2016). What it gains in zero-shot recall, rare triplets lose.
        """
        if factor == 1:
            return self
        tilted = torch.where(counts.seen_between(self.graphs, self.pairs), self.predicates / factor, self.predicates)
        return replace(self, predicates=normalize(tilted, p=1, eps=1e-30) * self.predicates.sum(dim=1, keepdim=True))

    def with_features(self, ranked: GraphSet) -> GraphSet:
        """What `ranked` gave, with the features as columns, which a graph has as `x` and `edge_attr`."""
        object_features, pair_features = self.features
        nodes = len(self.graphs.y)
        keys, pair_rows = (self.pairs[0] * nodes + self.pairs[1]).sort()
        wanted = torch.searchsorted(keys, ranked.edge_index[0] * nodes + ranked.edge_index[1])
        return ranked.with_columns(objects={"x": object_features}, relations={"attr": pair_features[pair_rows[wanted]]})

    def _best_of_all(self, pair: Tensor, highest: Tensor, top: int) -> tuple[Tensor, Tensor]:
        """The best (pair, predicate) rows among an image's ranked `pair`s, whose best predicates have `highest`."""
        ends = self.pairs[:, pair]
        image, scale = (
            self.graphs.node_graph[ends[0]],
            triplet_scores(self.graphs.score, ends, torch.ones_like(highest)),
        )
        # An image with `top` pairs already has `top` rows that reach the score of its last, so no lower one counts.
        is_last = rank_in_group(image) == top - 1
        floor = scale.new_zeros(len(self.graphs)).index_copy(0, image[is_last], (scale * highest)[is_last])
        row, predicate = (scale[:, None] * self.predicates[pair] >= floor[image, None]).nonzero().unbind(dim=1)
        rows = self._best(pair[row], self.predicates[pair[row], predicate], top)
        return pair[row[rows]], predicate[rows]

    def _best(self, pair: Tensor, probability: Tensor, top: int) -> Tensor:
        ends = self.pairs[:, pair]
        image = self.graphs.node_graph[ends[0]]
        rows = order_in_groups(image, triplet_scores(self.graphs.score, ends, probability))
        return rows[rank_in_group(image[rows]) < top]


@dataclass(frozen=True)
class Cut:
    """Which relations a user asks for: those of `Prediction.ranked` whose triplet score reaches `threshold`."""

    top: int = DEFAULT_TOP
    unconstrained: bool = False
    threshold: float | None = None

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise InputError(f"threshold is {self.threshold:g}, but a score lies between 0 and 1")

    def __call__(self, prediction: Prediction) -> GraphSet:
        ranked = prediction.ranked(top=self.top, unconstrained=self.unconstrained)
        if self.threshold is not None:
            scores = triplet_scores(ranked.score, ranked.edge_index, ranked.edge_score)
            ranked = ranked.with_relations((scores >= self.threshold).nonzero()[:, 0])
        return prediction.with_probabilities(ranked)
