"""Why true relations are missed, collected while predictions stream by."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.segments import best_in_groups, expand_ranges
from graphs.core.triplets import triplet_scores
from graphs.core.vocabulary import UNLABELLED
from sgg.data.proposals import overlapping
from sgg.evaluation.matching import KS, MISSED, hit_ranks, hits, ranked
from sgg.evaluation.recall import Recall, Scores
from sgg.settings.choices import Protocol

OUTCOMES = ("found", "box_not_found", "object_misnamed", "pair_ranked_too_low", "predicate_confused", "taken_by_twin")
FOUND, NO_BOX, MISNAMED, TOO_LOW, CONFUSED, TWIN = range(len(OUTCOMES))
THRESHOLDS = torch.arange(101, dtype=torch.double) / 100
DETAIL_K, WORST = 20, 8
FEWEST_KEPT = 10  # a share of fewer relations is noise


@dataclass(frozen=True)
class Case:
    """One of the worst images."""

    order: tuple[float, int, int]  # its recall, minus its misses, and its row in the truth
    predicted: GraphSet  # its best `DETAIL_K` relations
    is_annotated: list[bool]


class Diagnosis(Recall):
    """A `Recall` that keeps a few more numbers for each true object and relation, and the `WORST` predictions.

    All is under the graph constraint.

    Attributes:
        names: The truth's vocabulary, followed by the other names that were predicted.
        named_as: [N] for each true object, its class if a box that covers it has that, else the class of the box that
            covers it best, else `UNLABELLED`.
        said: [E] for each true relation, the predicate of the best ranked pair of its objects, or `UNLABELLED`.
    """

    def __init__(self, truth: GraphSet, *, protocol: Protocol = "standard") -> None:
        super().__init__(truth, protocol=protocol)
        self.names = truth.vocabulary
        self.named_as = torch.full_like(self.truth.y, UNLABELLED)
        self.said = torch.full_like(self.truth.edge_type, UNLABELLED)
        self.worst: list[Case] = []
        self._pair_ranks, self._shared_ranks = self.ranks.clone()  # whatever the predicate; if hits could be shared
        self._hit_scores = torch.full(self.said.shape, -1, dtype=torch.double)
        self._kept, self._kept_annotated = torch.zeros(2, len(THRESHOLDS), dtype=torch.long)

    def update(self, predicted: GraphSet, unconstrained: GraphSet | None = None, *, detected: bool = False) -> None:
        super().update(predicted, unconstrained, detected=detected)
        images = self.rows_of(predicted)
        truth = self.truth.select(images)
        _, nodes = expand_ranges(self.truth.node_ptr[images], truth.node_ptr.diff())
        _, rows = expand_ranges(self.truth.edge_ptr[images], truth.edge_ptr.diff())
        best = ranked(predicted.in_vocabulary(self.names), constrained=True, protocol=self.protocol)
        self.names = best.vocabulary

        guess, true, overlap = overlapping(best, truth)
        chosen = best_in_groups(true, overlap + (best.y[guess] == truth.y[true]))
        self.named_as[nodes[true[chosen]]] = best.y[guess[chosen]]

        self._shared_ranks[rows] = hit_ranks(truth, best, protocol="standard")
        pair_ranks = hit_ranks(_as_pairs(truth), _as_pairs(best), protocol="standard")
        self._pair_ranks[rows] = pair_ranks
        first, is_listed = best.edge_ptr[truth.edge_graph], pair_ranks < MISSED
        self.said[rows[is_listed]] = best.edge_type[(first + pair_ranks)[is_listed]]

        ranks, scores = self.ranks[0, rows], triplet_scores(best.score, best.edge_index, best.edge_score)
        self._hit_scores[rows[ranks < MISSED]] = scores[(first + ranks)[ranks < MISSED]]
        is_annotated = torch.zeros_like(scores, dtype=torch.bool)
        is_annotated[hits(truth, best, protocol="standard")[0]] = True
        self._kept += _reaching(scores)
        self._kept_annotated += _reaching(scores[is_annotated])

        misses = torch.bincount(truth.edge_graph[ranks >= DETAIL_K], minlength=len(truth))
        for index in misses.nonzero()[:, 0].tolist():
            missed, total = int(misses[index]), int(truth.edge_ptr.diff()[index])
            order = 1 - missed / total, -missed, int(images[index])
            if len(self.worst) < WORST or order < self.worst[-1].order:
                marks = is_annotated[best.edge_graph == index][:DETAIL_K].tolist()
                case = Case(order, best.select([index]).with_relations(torch.arange(len(marks))), marks)
                self.worst = sorted([*self.worst, case], key=lambda case: case.order)[:WORST]

    def outcomes(self, k: int) -> Tensor:
        """[E] for each true relation, `FOUND` among the best `k`, or the first step at which it was lost."""
        ends = self.truth.edge_index
        outcome = torch.full_like(self.said, CONFUSED)
        for applies, code in (  # a later line overrides
            (self._pair_ranks >= k, TOO_LOW),
            ((self.named_as != self.truth.y)[ends].any(dim=0), MISNAMED),
            ((self.named_as == UNLABELLED)[ends].any(dim=0), NO_BOX),
            (self._shared_ranks < k, TWIN),
            (self.ranks[0] < k, FOUND),
        ):
            outcome[applies] = code
        return outcome

    def causes(self) -> Scores:
        """For each R@K and outcome, its `relations`, and its `points`: those found are R@K, and all add up to 100."""
        weights = self._weights()
        return {
            f"R@{k}": {
                name: {"relations": int((outcome == code).sum()), "points": float(weights[outcome == code].sum())}
                for code, name in enumerate(OUTCOMES)
            }
            for k, outcome in zip(KS, map(self.outcomes, KS), strict=True)
        }

    def by_threshold(self) -> tuple[Tensor, Tensor, Tensor]:
        """At each of `THRESHOLDS`: R@100, the relations kept in an image, and the percentage of those annotated."""
        recall = _reaching(self._hit_scores, self._weights())
        annotated = (100 * self._kept_annotated / self._kept).masked_fill(self._kept < FEWEST_KEPT, torch.nan)
        return recall, self._kept / len(self.truth), annotated

    def _weights(self) -> Tensor:
        """[E] the points of recall that each true relation is worth."""
        sizes = torch.bincount(self._units).double()
        return 100 / (sizes[self._units] * sizes.count_nonzero())


def _as_pairs(graphs: GraphSet) -> GraphSet:
    return replace(graphs, edge_type=torch.zeros_like(graphs.edge_type))


def _reaching(scores: Tensor, weights: Tensor | None = None) -> Tensor:
    """How many scores, or how much weight, each of `THRESHOLDS` keeps."""
    passed = torch.bucketize(scores, THRESHOLDS, right=True)
    return torch.bincount(passed, weights, minlength=len(THRESHOLDS) + 1)[1:].flip(0).cumsum(0).flip(0)
