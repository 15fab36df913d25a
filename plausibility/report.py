"""Scores as a table, an HTML page and a CSV."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from graphs.drawing.pages import render_page
from graphs.support.console import print_table
from graphs.support.files import write_text
from graphs.support.outputs import write_csv
from plausibility.scores import Scores
from plausibility.settings import Settings

PAGE, TABLE = "report.html", "scores.csv"
EXAMPLES = 5
_COLUMNS = ("dataset", "id", "node", "label", "original", "score", "query", "guesses")


def print_scores(sets: Sequence[Scores]) -> None:
    rows = [
        (scores.name, len(scores.graphs), scores.mean, scores.interval and "{:.1f} to {:.1f}".format(*scores.interval))
        for scores in sets
    ]
    print_table(["", "graphs", "plausibility", "95% interval"], rows)


def write_report(
    folder: Path, datasets: Sequence[Scores], subsets: Sequence[Scores], *, model: str, settings: Settings
) -> None:
    """Write the page, and a CSV with a row for each query."""
    sets = [*datasets, *subsets]
    page = render_page(
        "plausibility",
        PAGE,
        datasets=datasets,
        subsets=subsets,
        axis=_axis(sets),
        extremes=[_extremes(scores) for scores in sets if scores.graphs],
        model=model,
        settings=settings,
    )
    write_csv(folder / TABLE, _COLUMNS, _rows(sets))
    write_text(folder / PAGE, page)


def _axis(sets: Sequence[Scores]) -> dict[str, float]:
    """The range that holds every mean and interval, with a margin."""
    ends = [end for scores in sets if scores.mean is not None for end in scores.interval or [scores.mean]]
    low, high = min(ends, default=0.0), max(ends, default=0.0)
    margin = 0.05 * (high - low) or 1.0
    return {"start": low - margin, "length": high - low + 2 * margin}


def _extremes(scores: Scores) -> dict[str, Any]:
    """Both ends of the ranking, with no graph twice. A graph shows the query that pulls it furthest that way."""
    ranked = sorted(scores.graphs, key=lambda graph: -graph.score)
    most = ranked[: min(EXAMPLES, (len(ranked) + 1) // 2)]
    least = ranked[len(most) :][::-1][:EXAMPLES]
    return {
        "name": scores.name,
        "most": [(graph, max(graph.answers, key=lambda answer: answer.score)) for graph in most],
        "least": [(graph, min(graph.answers, key=lambda answer: answer.score)) for graph in least],
    }


def _rows(sets: Sequence[Scores]) -> Iterator[tuple[object, ...]]:
    for scores in sets:
        for answer in (answer for graph in scores.graphs for answer in graph.answers):
            query = answer.query
            text, guesses = "[MASK]".join(query.text()), " | ".join(answer.guesses)
            yield scores.name, query.image_id, query.node, query.label, query.original, answer.score, text, guesses
