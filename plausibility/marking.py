"""A perturbed dataset with its swaps' scores, and without the implausible swaps."""

import math
from dataclasses import replace

from graphs.core.graph_set import GraphSet
from graphs.core.record_form import AFTER, BEFORE
from graphs.core.vocabulary import UNLABELLED
from plausibility.scores import Scores

DECIMALS = 4  # of a score in the graph file


def with_scores(dataset: GraphSet, scores: Scores, *, min_score: float = -math.inf) -> GraphSet:
    """The dataset whose changed objects carry these paired `scores`. One under `min_score` gets its true label back."""
    y = dataset.y.clone()
    original = dataset.original.clone()
    first_node = dict(zip(dataset.image_id, dataset.node_ptr[:-1].tolist(), strict=True))
    keys_by_row = {}
    for before, after in scores.swaps:
        row = first_node[after.query.image_id] + after.query.node
        score = round(after.score, DECIMALS)
        if score >= min_score:
            keys_by_row[row] = {BEFORE: round(before.score, DECIMALS), AFTER: score}
        else:
            y[row] = dataset.original[row]
            original[row] = UNLABELLED
    marked = dataset.relabelled(y, original)
    return replace(marked, object_columns=marked.object_columns.with_keys(keys_by_row, len(y)))
