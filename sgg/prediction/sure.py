"""The part of a prediction that a person would accept."""

import json
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import product

import torch
from torch import Tensor

from graphs.core.boxes import area, iou, overlap
from graphs.core.graph_set import GraphSet
from graphs.core.segments import order_in_groups
from graphs.core.triplets import triplet_scores

DEFAULT_THRESHOLD = 0.02
MOST_ALIKE = 2  # relations with the same three names
RIVAL_SHARE = 0.4  # of the score of the best relation between a detection and something larger, that another needs
SURE_OBJECT = 0.12  # a detection with a lower score is a guess
SAME_THING = 0.85  # the IoU from which two detections show one thing; a man and his suit have less
SAME_PLACE = 0.6  # from this IoU they may show one, so what is said of one is not said of the other
SAME_NAME = 0.8  # for two of one name, the share of the smaller that lies in the larger


def sure_graph(graphs: GraphSet, threshold: float, *, detected: bool) -> GraphSet:
    """The relations of `sure_rows` and their objects, with their scores and keys."""
    rows = sure_rows(graphs, threshold, detected=detected)
    related = graphs.with_relations(rows)
    is_kept = related.degree > 0
    extras = list(graphs.extras)
    for index in (index for index, keys in enumerate(extras) if keys):
        (first, end), (first_row, end_row) = graphs.node_ptr[index : index + 2], related.edge_ptr[index : index + 2]
        objects, relations = is_kept[first:end].nonzero()[:, 0], rows[first_row:end_row] - graphs.edge_ptr[index]
        extras[index] = _renumbered(extras[index], objects=objects.tolist(), relations=relations.tolist())
    return replace(related.with_objects(is_kept), extras=extras)


def sure_rows(graphs: GraphSet, threshold: float, *, detected: bool) -> Tensor:
    """The relations whose triplet score reaches `threshold` and that say something new, best first in each graph.

    A higher threshold only cuts the end off each graph's list.

    Args:
        detected: The boxes are a detector's, so several may show one thing. Given boxes are all distinct.
    """
    scores = triplet_scores(graphs.score, graphs.edge_index, graphs.edge_score)
    fits = (scores >= threshold) & (graphs.edge_index[0] != graphs.edge_index[1])
    twins: dict[int, list[int]] = {}
    if detected:
        is_distinct, twins = _distinct_things(graphs)
        fits &= is_distinct[graphs.edge_index].all(dim=0)
    rows = order_in_groups(graphs.edge_graph, scores)
    rows = rows[fits[rows]]
    ranked, areas = graphs.with_relations(rows), area(graphs.boxes).tolist()

    kept, said, alike = [], set[object](), Counter[tuple[int, ...]]()
    anchored: dict[int, float] = {}
    columns = (
        scores[rows].tolist(),
        ranked.edge_graph.tolist(),
        *ranked.edge_index.tolist(),
        *ranked.triplets.T.tolist(),
    )
    for row, score, graph, subject, target, subject_class, predicate, target_class in zip(
        rows.tolist(), *columns, strict=True
    ):
        triplet = graph, subject_class, predicate, target_class
        claims = {
            frozenset((subject, target)),
            (subject, predicate, target_class),
            ("ends", subject, predicate, target),
        }
        if areas[target] < areas[subject]:  # a racket has one holder, but a table bears many things
            claims.add((predicate, target))
        smaller = min(subject, target, key=areas.__getitem__)  # the rider's glove is not also "of" her horse
        is_outdone = detected and score < RIVAL_SHARE * anchored.get(smaller, 0)
        if said.isdisjoint(claims) and alike[triplet] < MOST_ALIKE and not is_outdone:
            anchored.setdefault(smaller, score)
            kept.append(row)
            said |= claims
            said.update(
                product(["ends"], [subject, *twins.get(subject, ())], [predicate], [target, *twins.get(target, ())])
            )
            alike[triplet] += 1
    return torch.tensor(kept, dtype=torch.long)


def _distinct_things(graphs: GraphSet) -> tuple[Tensor, dict[int, list[int]]]:
    """[N] whether a detection is sure, and the surest of those that show its thing; and the others in its place."""
    twins = defaultdict(list)
    scores = graphs.score.nan_to_num(1)
    nodes = order_in_groups(graphs.node_graph, scores)
    is_kept = scores >= SURE_OBJECT
    nodes = nodes[is_kept[nodes]]
    for group in nodes.split(torch.bincount(graphs.node_graph[nodes], minlength=len(graphs)).tolist()):
        better, worse = group[torch.triu_indices(len(group), len(group), 1)]
        first, second = graphs.boxes[better], graphs.boxes[worse]
        is_inside = overlap(first, second) > SAME_NAME * torch.minimum(area(first), area(second))
        overlaps = iou(first, second)
        for node, twin in torch.stack([better, worse], dim=1)[overlaps >= SAME_PLACE].tolist():
            twins[node].append(twin)
            twins[twin].append(node)
        is_same = (overlaps >= SAME_THING) | (is_inside & (graphs.y[better] == graphs.y[worse]))
        dropped: set[int] = set()
        for node, double in zip(better[is_same].tolist(), worse[is_same].tolist(), strict=True):
            if node not in dropped:
                dropped.add(double)
        is_kept[list(dropped)] = False
    return is_kept, twins


def _renumbered(extras: str, **kept: list[int]) -> str:
    """A graph's unknown keys, when only these of its objects and relations stay."""
    keys = json.loads(extras)
    for part, rows in kept.items():
        by_row = keys.pop(part, {})
        if moved := {new: by_row[str(old)] for new, old in enumerate(rows) if str(old) in by_row}:
            keys[part] = moved
    return json.dumps(keys) if keys else ""
