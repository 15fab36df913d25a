"""A perturbed dataset with its swaps' scores, and without the implausible swaps."""

import math
from collections import defaultdict
from dataclasses import replace

from graphs.core.graph_set import GraphSet
from graphs.core.record_form import with_plausibility
from graphs.core.vocabulary import UNLABELLED
from plausibility.scores import Scores


def with_scores(dataset: GraphSet, scores: Scores, *, min_score: float = -math.inf) -> GraphSet:
    """The dataset whose changed objects carry these paired `scores`. One under `min_score` gets its true label back."""
    y, original = dataset.y.clone(), dataset.original.clone()
    first_node = dict(zip(dataset.image_id, dataset.node_ptr[:-1].tolist(), strict=True))
    kept: defaultdict[str, dict[int, tuple[float, float]]] = defaultdict(dict)
    for before, after in scores.swaps:
        image_id, node, score = after.query.image_id, after.query.node, round(after.score, 4)
        if score >= min_score:
            kept[image_id][node] = round(before.score, 4), score
        else:
            row = first_node[image_id] + node
            y[row], original[row] = dataset.original[row], UNLABELLED
    extras = list(map(with_plausibility, dataset.extras, (kept[image_id] for image_id in dataset.image_id)))
    return replace(dataset, y=y, original=original, extras=extras)
