"""The sure graph: the part of a prediction that a person would accept.

A prediction ranks about a hundred relations, and many of them say the same thing again. The sure graph is made in
three steps:

1. Where the boxes are a detector's, drop the detections that are guesses or duplicates: `_sift_detections`.
2. Rank the relations that reach the threshold, best first.
3. Go down that list, and keep each relation that adds something to those kept before it: `_Selection`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import torch
from torch import Tensor

from graphs.core.boxes import area, iou, overlap
from graphs.core.graph_set import GraphSet
from graphs.core.segments import order_in_groups
from graphs.core.triplets import triplet_scores
from sgg.prediction.ranking import PROBABILITY

# The triplet score from which a relation is sure, for a run that has not set its own on validation.
DEFAULT_THRESHOLD = 0.02
# The probability from which the answer to a claim or a question is yes.
PROBABLE = 0.5

# A detection with a lower score is a guess.
SURE_OBJECT = 0.12
# From this IoU, two detections show one thing, whatever their names. A man and his suit have less.
DUPLICATE_IOU = 0.85
# Two detections with one name also show one thing if more than this share of the smaller lies in the larger.
DUPLICATE_SHARE_INSIDE = 0.8
# From this IoU, two detections may show one thing. Both stay, but what is said of one is not said of the other.
SAME_PLACE_IOU = 0.6

# An image shows the same three names at most this often. A shelf of twenty books gives two lines of "book on shelf".
MAX_EQUAL_TRIPLETS = 2
# The relations of detections are grouped by their smaller box, and need this share of their group's best score.
# So the rider's glove is not also "of" her horse.
MIN_SHARE_OF_BEST_SCORE = 0.4


def sure_graph(graphs: GraphSet, threshold: float, *, detected: bool) -> GraphSet:
    """The relations of `sure_rows` and their objects, with all their columns."""
    related = graphs.with_relations(sure_rows(graphs, threshold, detected=detected))
    return related.with_objects(related.degree > 0)


def probable_claims(graphs: GraphSet) -> GraphSet:
    """Those of a user's claims that the run takes for true, whatever their `holds` said, and their objects."""
    probable = graphs.with_relations((graphs.relation_columns.tensors[PROBABILITY] >= PROBABLE).nonzero()[:, 0])
    probable = replace(probable, holds=torch.ones_like(probable.holds))
    return probable.with_objects(probable.degree > 0)


def sure_rows(graphs: GraphSet, threshold: float, *, detected: bool) -> Tensor:
    """The relations whose triplet score reaches `threshold` and that say something new, best first in each graph.

    A higher threshold only cuts the end off each graph's list.

    Args:
        detected: The boxes are a detector's, so several may show one thing. Given boxes are all distinct.
    """
    scores = triplet_scores(graphs.score, graphs.edge_index, graphs.edge_score)  # [E]
    subjects, targets = graphs.edge_index
    is_candidate = graphs.holds & (scores >= threshold) & (subjects != targets)  # [E]

    in_same_place: dict[int, list[int]] = {}
    if detected:
        is_kept, in_same_place = _sift_detections(graphs)
        is_candidate &= is_kept[subjects] & is_kept[targets]

    ranked_rows = order_in_groups(graphs.edge_graph, scores)
    ranked_rows = ranked_rows[is_candidate[ranked_rows]]

    selection = _Selection(in_same_place, detected=detected)
    kept_rows = []
    for row, relation in zip(ranked_rows.tolist(), _relations(graphs, ranked_rows, scores), strict=True):
        if selection.accepts(relation):
            selection.add(relation)
            kept_rows.append(row)
    return torch.tensor(kept_rows, dtype=torch.long)


@dataclass(slots=True)
class _Relation:
    """One relation in plain numbers. `subject` and `target`, its object, are rows of the whole set."""

    graph: int
    subject: int
    target: int
    subject_class: int
    predicate: int
    target_class: int
    score: float
    has_small_target: bool  # the target's box is smaller than the subject's

    @property
    def triplet(self) -> tuple[int, int, int, int]:
        """Its three names, within its graph."""
        return self.graph, self.subject_class, self.predicate, self.target_class

    @property
    def smaller_object(self) -> int:
        return self.target if self.has_small_target else self.subject


def _relations(graphs: GraphSet, rows: Tensor, scores: Tensor) -> Iterator[_Relation]:
    """The relations in these rows."""
    subjects, targets = graphs.edge_index[:, rows]
    areas = area(graphs.boxes)
    columns = (  # in the order of `_Relation`'s fields
        graphs.edge_graph[rows],
        subjects,
        targets,
        graphs.y[subjects],
        graphs.edge_type[rows],
        graphs.y[targets],
        scores[rows],
        areas[targets] < areas[subjects],
    )
    return map(_Relation, *(column.tolist() for column in columns))


class _Selection:
    """Remembers what the relations that were kept have said, and tells whether another one adds to it.

    Args:
        in_same_place: For a detection, the others that may show the same thing.
        detected: The boxes are a detector's.
    """

    def __init__(self, in_same_place: dict[int, list[int]], *, detected: bool) -> None:
        self._in_same_place = in_same_place
        self._detected = detected

        self._pairs: set[tuple[int, int]] = set()  # (subject, target), and the reverse
        self._statements: set[tuple[int, int, int]] = set()  # (subject, predicate, target)
        self._said_of_subject: set[tuple[int, int, int]] = set()  # (subject, predicate, the target's class)
        self._said_of_small_target: set[tuple[int, int]] = set()  # (predicate, target)
        self._triplet_counts: Counter[tuple[int, int, int, int]] = Counter()
        self._best_score: dict[int, float] = {}  # by the smaller object of a relation

    def accepts(self, relation: _Relation) -> bool:
        """Whether the relation says something new. Relations must come best first."""
        subject = relation.subject
        target = relation.target
        predicate = relation.predicate

        # Two objects have one relation: after "man wearing hat", "hat on man" adds nothing.
        if (subject, target) in self._pairs:
            return False
        # This was said of other boxes in the same places, such as a "man" and a "person" around one figure.
        if (subject, predicate, target) in self._statements:
            return False
        # A man who is "wearing shoe" is not said to wear the other shoe too.
        if (subject, predicate, relation.target_class) in self._said_of_subject:
            return False
        # A racket has one holder. This rule spares larger targets, since a table bears many things.
        if relation.has_small_target and (predicate, target) in self._said_of_small_target:
            return False
        if self._triplet_counts[relation.triplet] >= MAX_EQUAL_TRIPLETS:
            return False
        if self._detected:
            best_score = self._best_score.get(relation.smaller_object, 0)
            return relation.score >= MIN_SHARE_OF_BEST_SCORE * best_score
        return True

    def add(self, relation: _Relation) -> None:
        """Remember a relation that is kept."""
        subject = relation.subject
        target = relation.target
        predicate = relation.predicate

        self._pairs.update([(subject, target), (target, subject)])
        subjects = [subject, *self._in_same_place.get(subject, [])]
        targets = [target, *self._in_same_place.get(target, [])]
        self._statements.update(product(subjects, [predicate], targets))
        self._said_of_subject.add((subject, predicate, relation.target_class))
        if relation.has_small_target:
            self._said_of_small_target.add((predicate, target))
        self._triplet_counts[relation.triplet] += 1
        self._best_score.setdefault(relation.smaller_object, relation.score)


def _sift_detections(graphs: GraphSet) -> tuple[Tensor, dict[int, list[int]]]:
    """Find the detections that are guesses, or duplicates of a better one.

    Returns:
        [N] whether each detection is kept, and for each detection the others that are in the same place.
    """
    scores = graphs.score.nan_to_num(1)  # [N]
    is_kept = scores >= SURE_OBJECT
    ranked = order_in_groups(graphs.node_graph, scores)
    ranked = ranked[is_kept[ranked]]
    counts = torch.bincount(graphs.node_graph[ranked], minlength=len(graphs))  # [G]

    in_same_place = defaultdict(list)
    for detections in ranked.split(counts.tolist()):
        # All K pairs of one image's detections, as (better, worse), in the order of the better one.
        pairs = detections[torch.triu_indices(len(detections), len(detections), offset=1)].T  # [K, 2]
        better_boxes, worse_boxes = graphs.boxes[pairs.T]  # [K, 4] each
        ious = iou(better_boxes, worse_boxes)
        for better, worse in pairs[ious >= SAME_PLACE_IOU].tolist():
            in_same_place[better].append(worse)
            in_same_place[worse].append(better)

        smaller_area = torch.minimum(area(better_boxes), area(worse_boxes))
        is_inside = overlap(better_boxes, worse_boxes) > DUPLICATE_SHARE_INSIDE * smaller_area
        has_same_name = graphs.y[pairs[:, 0]] == graphs.y[pairs[:, 1]]
        is_duplicate = (ious >= DUPLICATE_IOU) | (is_inside & has_same_name)  # [K]

        # As in non-maximum suppression, a detection that was dropped drops no other.
        dropped: set[int] = set()
        for better, worse in pairs[is_duplicate].tolist():
            if better not in dropped:
                dropped.add(worse)
        is_kept[list(dropped)] = False
    return is_kept, in_same_place
