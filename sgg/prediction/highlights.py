"""The part of a prediction that a person wants to see."""

from collections import Counter
from dataclasses import replace

import torch

from graphs.core.graph_set import GraphSet
from graphs.drawing.figures import DEFAULT_TOP, Drawing
from graphs.drawing.looks import object_names
from graphs.drawing.marks import edges_in_order
from graphs.support.console import print_table, results

FEWEST_RELATIONS, MOST_ALIKE = 3, 2
SURE_PREDICATE, SURE_OBJECT = 0.25, 0.15


def highlights(graph: GraphSet) -> Drawing:
    """The surest relations of one predicted graph, and the objects that matter.

    The ranking favours sure objects, so its top also holds mere guesses about them, and pairs in both directions.
    """
    is_sure = (graph.edge_score >= SURE_PREDICATE) & (graph.score[graph.edge_index] >= SURE_OBJECT).all(dim=0)
    rows = _distinct(graph, sorted(range(len(is_sure)), key=lambda row: not is_sure[row]))
    rows = sorted(rows[: min(max(int(is_sure[rows].sum()), FEWEST_RELATIONS), DEFAULT_TOP)])
    shown = graph.with_relations(torch.tensor(rows, dtype=torch.long))
    drawing = Drawing.of(replace(shown.with_objects((shown.degree > 0) | (shown.score >= SURE_OBJECT)), extras=[""])[0])
    summary = (
        f"{len(drawing.network)} of {len(graph.y)} objects · the surest {len(rows)} of {len(graph.edge_type)} relations"
    )
    return replace(drawing, summary=summary)


def _distinct(graph: GraphSet, rows: list[int]) -> list[int]:
    """Those of `rows` that say something new: one for any two objects, and not every book on a shelf."""
    kept, ends, triplets = [], graph.edge_index.T.tolist(), graph.triplets.tolist()
    told: Counter[object] = Counter()
    for row in rows:
        pair, triplet = frozenset(ends[row]), tuple(triplets[row])
        if not told[pair] and not told[ends[row][0], triplet] and told[triplet] < MOST_ALIKE:
            kept.append(row)
            told.update([pair, (ends[row][0], triplet), triplet])
    return kept


def print_highlights(drawing: Drawing) -> None:
    """Under the names that the drawing has."""
    network, names = drawing.network, object_names(drawing.network)
    rows = [
        (
            f"{network.nodes[subject]['score'] * relation['score'] * network.nodes[target]['score']:.2f}",
            names[subject],
            relation["predicate"],
            names[target],
        )
        for subject, target, relation in edges_in_order(network)
    ]
    if rows:
        print_table(["score", "subject", "predicate", "object"], rows, title=drawing.title)
    else:
        results.print(f"{drawing.title}: no two objects to relate; it has {', '.join(names.values()) or 'none'}")
