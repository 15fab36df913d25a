"""Recall and mean recall, over all relations and over the shot subsets."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from graphs.core.graph_set import GraphSet
from graphs.core.segments import expand_ranges
from graphs.core.triplets import SHOTS, TripletCounts, shot_masks
from graphs.errors import InputError
from graphs.support.console import note, some
from sgg.data.proposals import overlapping
from sgg.evaluation.matching import KS, MISSED, hit_ranks, ranked, without_repeats
from sgg.settings.choices import Protocol, require_choice

Scores = dict[str, Any]
_CHUNK = 1024  # images matched at once


class Recall:
    """Takes predictions in any order and any portions, and keeps only two ranks for each true relation.

    Attributes:
        ranks: [2, E] with and without the graph constraint. What was never predicted is missed.
        covered: [N] in SGDet, the true objects that a predicted box covers, whatever its label.
    """

    def __init__(self, truth: GraphSet, *, protocol: Protocol = "standard") -> None:
        require_choice("protocol", protocol, Protocol)
        truth.require_labels()
        self.truth = without_repeats(truth) if protocol == "strict" else truth
        self.protocol = protocol
        self.ranks = torch.full((2, len(self.truth.edge_type)), MISSED)
        self.covered: Tensor | None = None
        self._row_of_id = {image_id: row for row, image_id in enumerate(truth.image_id)}

    def update(self, predicted: GraphSet, unconstrained: GraphSet | None = None, *, detected: bool = False) -> None:
        """Match predictions by id.

        Args:
            unconstrained: The same graphs, with other relations for the keys without the graph constraint.
            detected: Also note which true objects the boxes cover.
        """
        images = torch.tensor([self._row_of_id[image_id] for image_id in predicted.image_id])
        truth = self.truth.select(images)
        _, rows = expand_ranges(self.truth.edge_ptr[images], truth.edge_ptr.diff())
        for row, graphs in enumerate((predicted, unconstrained or predicted)):
            graphs = graphs.require_labels().in_vocabulary(truth.vocabulary)
            best = ranked(graphs, constrained=row == 0, protocol=self.protocol)
            self.ranks[row, rows] = hit_ranks(truth, best, protocol=self.protocol)
        if detected:
            _, nodes = expand_ranges(self.truth.node_ptr[images], truth.node_ptr.diff())
            self.covered = torch.zeros_like(self.truth.y, dtype=torch.bool) if self.covered is None else self.covered
            self.covered[nodes[overlapping(predicted, truth)[1]]] = True

    def coverage(self) -> Scores:
        """The key `coverage`, if boxes were detected: the share of true `boxes`, and of related `pairs`, covered."""
        if self.covered is None:
            return {}
        parts = {"boxes": self.covered, "pairs": self.covered[self.truth.edge_index.unique(dim=1)].all(dim=0)}
        return {
            "coverage": {name: 100 * part.double().mean().item() if len(part) else None for name, part in parts.items()}
        }

    def overall(self) -> Scores:
        """The subset `all`."""
        return self._subset(torch.ones_like(self.truth.edge_type, dtype=torch.bool))

    def compute(self, counts: TripletCounts | None) -> Scores:
        """The subsets `all`, `zero_shot`, `10_shot` and `100_shot`, and `by_predicate`. Rates are in percent."""
        everything = torch.ones_like(self.truth.edge_type, dtype=torch.bool)
        scores: Scores = {"protocol": self.protocol, "all": self.overall(), **dict.fromkeys(SHOTS), **self.coverage()}
        if counts is not None:
            scores |= {name: self._subset(mask) for name, mask in shot_masks(counts.of_relations(self.truth)).items()}
        predicates, images, recall = self._by_predicate(everything)
        relations = torch.bincount(self.truth.edge_type)[predicates]
        scores["by_predicate"] = {
            self.truth.vocabulary.predicates[predicate]: {"images": image_count, "relations": count, **_rates("R", row)}
            for predicate, image_count, count, row in zip(
                predicates.tolist(), images.tolist(), relations.tolist(), recall, strict=True
            )
        }
        return scores

    def _subset(self, mask: Tensor) -> Scores:
        _, _, by_image = _group_means(self._hits(mask), self.truth.edge_graph[mask])
        return {
            "images": len(by_image),
            "relations": int(mask.sum()),
            **_rates("R", by_image.mean(dim=0)),
            **_rates("mR", self._by_predicate(mask)[2].mean(dim=0)),
        }

    def _by_predicate(self, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The predicates present, in how many images each is, and its mean recall over those images."""
        images = max(len(self.truth), 1)
        keys = self.truth.edge_type[mask] * images + self.truth.edge_graph[mask]
        keys, _, by_predicate_and_image = _group_means(self._hits(mask), keys)
        return _group_means(by_predicate_and_image, keys // images)

    def _hits(self, mask: Tensor) -> Tensor:
        """[rows, 2, len(KS)]"""
        return (self.ranks.T[mask][:, :, None] < torch.tensor(KS)).double()


def score_predictions(
    truth: GraphSet, predicted: GraphSet, *, counts: TripletCounts | None = None, protocol: Protocol = "standard"
) -> Scores:
    """Score predicted graphs against the true graphs of the same ids. Other predictions are passed over."""
    wanted = set(truth.image_id)
    rows = [row for row, image_id in enumerate(predicted.image_id) if image_id in wanted]
    if not rows:
        raise InputError(f"{predicted.source} has none of the ids to score, such as {some(truth.image_id, 3)}")
    if absent := sorted(wanted.difference(predicted.image_id)):
        note(f"{len(absent)} of {len(truth)} images have no prediction and score 0: {some(absent)}")
    recall = Recall(truth, protocol=protocol)
    for start in range(0, len(rows), _CHUNK):
        recall.update(predicted.select(rows[start : start + _CHUNK]))
    return recall.compute(counts)


def _group_means(values: Tensor, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct keys, their numbers of rows and their mean rows."""
    distinct, group, sizes = keys.unique(return_inverse=True, return_counts=True)
    return distinct, sizes, scatter(values, group, dim_size=len(distinct), reduce="mean")


def _rates(name: str, recall: Tensor) -> dict[str, float | None]:
    """Keys for [2, len(KS)] recalls. A mean over nothing is NaN, and becomes None."""
    return {
        f"{prefix}{name}@{k}": None if value != value else 100 * value
        for prefix, row in zip(("", "ng"), recall.tolist(), strict=True)
        for k, value in zip(KS, row, strict=True)
    }
