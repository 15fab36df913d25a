"""Recall and mean recall, over all relations and over the shot subsets."""

from typing import Any

import torch
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.segments import expand_ranges
from graphs.core.triplets import SHOTS, TripletCounts, shot_masks
from graphs.errors import InputError
from graphs.support.console import note, some
from sgg.data.proposals import overlapping
from sgg.evaluation.leaks import SEEN, unmarked
from sgg.evaluation.matching import KS, MISSED, has_rival_predicates, hit_ranks, ranked, without_repeats
from sgg.settings.choices import Protocol, Task, require_choice

Scores = dict[str, Any]
_CHUNK = 1024  # images matched at once


class Recall:
    """Takes predictions in any order and any portions, and keeps only two ranks for each true relation.

    Attributes:
        truth: The true graphs without their false relations. E counts the relations that are left.
        ranks: [2, E] with and without the graph constraint. What was never predicted is missed.
        covered: [N] in SGDet, the true objects that a predicted box covers, whatever its label.
    """

    def __init__(self, truth: GraphSet, *, protocol: Protocol = "standard") -> None:
        require_choice("protocol", protocol, Protocol)
        truth = truth.require_labels().without_false_relations()
        self.truth = without_repeats(truth) if protocol == "strict" else truth
        self.protocol = protocol
        self.ranks = torch.full((2, len(self.truth.edge_type)), MISSED)
        self.covered: Tensor | None = None
        # What a mean weighs equally: images, or in VRD's protocol, relations.
        self._units = torch.arange(len(self.truth.edge_type)) if protocol == "vrd" else self.truth.edge_graph
        self._row_of_id = {image_id: row for row, image_id in enumerate(truth.image_id)}

    def update(self, predicted: GraphSet, unconstrained: GraphSet | None = None, *, detected: bool = False) -> None:
        """Match predictions by id.

        Args:
            unconstrained: The same graphs, with other relations for the keys without the graph constraint.
            detected: Also note which true objects the boxes cover.
        """
        images = self.rows_of(predicted)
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

    def rows_of(self, predicted: GraphSet) -> Tensor:
        """The true graphs of the same ids."""
        return torch.tensor([self._row_of_id[image_id] for image_id in predicted.image_id])

    def task_of(self, predicted: GraphSet) -> Task:
        """What the predictions seem to have been given: the true boxes and labels, the boxes, or neither."""
        truth = self.truth.select(self.rows_of(predicted))
        if not torch.equal(truth.node_ptr, predicted.node_ptr) or not truth.boxes.allclose(predicted.boxes, atol=1):
            return "sgdet"
        return "predcls" if torch.equal(truth.y, predicted.in_vocabulary(truth.vocabulary).y) else "sgcls"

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
        _, _, by_image = _group_means(self._hits(mask), self._units[mask])
        return {
            "images": len(self.truth.edge_graph[mask].unique()),
            "relations": int(mask.sum()),
            **_rates("R", by_image.mean(dim=0)),
            **_rates("mR", self._by_predicate(mask)[2].mean(dim=0)),
        }

    def _by_predicate(self, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The predicates present, in how many images each is, and its recall."""
        base, kinds = len(self.truth) + len(mask) + 1, self.truth.edge_type[mask]
        keys, _, by_predicate_and_unit = _group_means(self._hits(mask), kinds * base + self._units[mask])
        predicates, _, recall = _group_means(by_predicate_and_unit, keys // base)
        return (
            predicates,
            torch.bincount((kinds * base + self.truth.edge_graph[mask]).unique() // base)[predicates],
            recall,
        )

    def _hits(self, mask: Tensor) -> Tensor:
        """[rows, 2, len(KS)]"""
        return (self.ranks.T[mask][:, :, None] < torch.tensor(KS)).double()


def score_predictions(
    truth: GraphSet, predicted: GraphSet, *, counts: TripletCounts | None = None, protocol: Protocol = "standard"
) -> Scores:
    """Score predicted graphs against the true graphs of the same ids. Other predictions are passed over.

    Predictions with one predicate a pair were cut under the graph constraint, so the keys without it are `None`.
    """
    images = len(truth)
    truth = unmarked(truth, predicted)
    wanted = set(truth.image_id)
    rows = [row for row, image_id in enumerate(predicted.image_id) if image_id in wanted]
    if not rows:
        raise InputError(f"{predicted.source} has none of the ids to score, such as {some(truth.image_id, 3)}")
    if absent := sorted(wanted.difference(predicted.image_id)):
        note(f"{len(absent)} of {len(truth)} images have no prediction and score 0: {some(absent)}")
    recall, is_unconstrained, tasks = Recall(truth, protocol=protocol), False, set()
    for start in range(0, len(rows), _CHUNK):
        recall.update(chunk := predicted.select(rows[start : start + _CHUNK]))
        is_unconstrained = is_unconstrained or has_rival_predicates(chunk)
        tasks.add(recall.task_of(chunk))
    task = next(task for task in ("sgdet", "sgcls", "predcls") if task in tasks)
    scores = {"task": task, SEEN: images - len(truth), **recall.compute(counts)}
    for subset in () if is_unconstrained else (*map(scores.get, ("all", *SHOTS)), *scores["by_predicate"].values()):
        (subset or {}).update({key: None for key in subset or () if key.startswith("ng")})
    return scores


def _group_means(values: Tensor, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct keys, their numbers of rows and their mean rows."""
    distinct, group, sizes = keys.unique(return_inverse=True, return_counts=True)
    sums = values.new_zeros(len(distinct), *values.shape[1:]).index_add_(0, group, values)
    return distinct, sizes, (sums.movedim(0, -1) / sizes).movedim(-1, 0)


def _rates(name: str, recall: Tensor) -> dict[str, float | None]:
    """Keys for [2, len(KS)] recalls. A mean over nothing is NaN, and becomes None."""
    return {
        f"{prefix}{name}@{k}": None if value != value else 100 * value
        for prefix, row in zip(("", "ng"), recall.tolist(), strict=True)
        for k, value in zip(KS, row, strict=True)
    }
