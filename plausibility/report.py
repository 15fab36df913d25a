"""Scores as a table, an HTML page and a CSV."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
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
_PAIRED_COLUMNS = ("before", "change")


def print_scores(sets: Sequence[Scores]) -> None:
    rows = []
    for scores in sets:
        rows += [(part.name, len(part.graphs), part.mean, part.interval) for part in _before_and_after([scores])]
        if change := scores.change:
            rows.append((f"{scores.name}, change", len(scores.graphs), change["mean"], change["interval"]))
    header = ["", "graphs", "plausibility", "95% interval"]
    print_table(header, [(*row, interval and "{:.1f} to {:.1f}".format(*interval)) for *row, interval in rows])


def write_report(
    folder: Path, datasets: Sequence[Scores], subsets: Sequence[Scores], *, model: str, settings: Settings
) -> None:
    """Write the page, and a CSV with a row for each query."""
    sets = [*datasets, *subsets]
    page = render_page(
        "plausibility",
        PAGE,
        datasets=_before_and_after(datasets),
        paired=[_best_and_worst(scores) for scores in datasets if scores.change],
        subsets=subsets,
        axis=_axis(_before_and_after(sets)),
        extremes=[_extremes(scores) for scores in sets if scores.graphs and not scores.change],
        model=model,
        settings=settings,
    )
    write_csv(folder / TABLE, _COLUMNS + _PAIRED_COLUMNS * settings.paired, _rows(sets, paired=settings.paired))
    write_text(folder / PAGE, page)


def _before_and_after(sets: Sequence[Scores]) -> list[Scores]:
    """Paired scores make two rows."""
    return [
        part
        for scores in sets
        for part in ([scores.before, replace(scores, name=f"{scores.name}, after")] if scores.change else [scores])
    ]


def _axis(sets: Sequence[Scores]) -> dict[str, float]:
    """The range that holds every mean and interval, with a margin."""
    ends = [end for scores in sets if scores.mean is not None for end in scores.interval or [scores.mean]]
    low, high = min(ends, default=0.0), max(ends, default=0.0)
    margin = 0.05 * (high - low) or 1.0
    return {"start": low - margin, "length": high - low + 2 * margin}


def _ends(ranked: list[Any]) -> tuple[list[Any], list[Any]]:
    """Both ends of a ranking, with nothing twice."""
    first = ranked[: min(EXAMPLES, (len(ranked) + 1) // 2)]
    return first, ranked[len(first) :][::-1][:EXAMPLES]


def _best_and_worst(scores: Scores) -> dict[str, Any]:
    best, worst = _ends(sorted(scores.swaps, key=lambda swap: -swap.change))
    return {"name": scores.name, "change": scores.change, "best": best, "worst": worst}


def _extremes(scores: Scores) -> dict[str, Any]:
    """The most and least plausible graphs. A graph shows the query that pulls it furthest that way."""
    most, least = _ends(sorted(scores.graphs, key=lambda graph: -graph.score))
    return {
        "name": scores.name,
        "most": [(graph, max(graph.answers, key=lambda answer: answer.score)) for graph in most],
        "least": [(graph, min(graph.answers, key=lambda answer: answer.score)) for graph in least],
    }


def _rows(sets: Sequence[Scores], *, paired: bool) -> Iterator[tuple[object, ...]]:
    for scores in sets:
        for answer, before in (pair for graph in scores.graphs for pair in zip_longest(graph.answers, graph.before)):
            query = answer.query
            text, guesses = "[MASK]".join(query.text()), " | ".join(answer.guesses)
            row = scores.name, query.image_id, query.node, query.label, query.original, answer.score, text, guesses
            yield row + ((before.score, answer.score - before.score) if before else (None, None)) * paired
