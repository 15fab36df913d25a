"""The plausibility of a set of graphs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from scipy.special import stdtrit

from graphs.core.graph_set import GraphSet
from graphs.errors import InputError
from graphs.support.console import note, progress, some
from plausibility.language_model import Answer, LanguageModel
from plausibility.queries import make_queries, sample_graphs
from plausibility.settings import Settings

CHUNK = 1024  # graphs whose queries are sorted by length together


@dataclass(frozen=True)
class GraphScore:
    answers: tuple[Answer, ...]  # one for each scored node

    @property
    def image_id(self) -> str:
        return self.answers[0].query.image_id

    @property
    def score(self) -> float:
        return fmean(answer.score for answer in self.answers)


@dataclass(frozen=True)
class Scores:
    name: str
    graphs: list[GraphScore]

    @property
    def mean(self) -> float | None:
        return fmean(graph.score for graph in self.graphs) if self.graphs else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% interval of the mean over graphs, or None with fewer than two."""
        scores = [graph.score for graph in self.graphs]
        if len(scores) < 2:
            return None
        margin = float(stdtrit(len(scores) - 1, 0.975)) * stdev(scores) / math.sqrt(len(scores))
        return fmean(scores) - margin, fmean(scores) + margin

    def summary(self) -> dict[str, Any]:
        return {"name": self.name, "graphs": len(self.graphs), "mean": self.mean, "interval": self.interval}


def score_graphs(
    graphs: GraphSet, model: LanguageModel, settings: Settings | None = None, *, name: str | None = None
) -> Scores:
    """Score each graph that has a relation, or a sample of them.

    Args:
        name: Stands in tables and reports. Defaults to the graphs' source.
    """
    settings, name = settings or Settings(), name or graphs.source
    sample = sample_graphs(graphs.require_labels(), settings)
    if unknown := [label for label in sample.used_vocabulary().objects if model.encoder.is_unknown(label)]:
        note(f"{name}: {model.name} cannot spell {some(unknown)}, and scores its unknown token instead")
    total = len(sample.edge_index.unique()) if settings.all_nodes else len(sample)
    answers: list[list[Answer]] = [[] for _ in range(len(sample))]
    try:
        for graph, answer in progress(_answers(sample, model, settings), "Scoring graphs", total=total):
            answers[graph].append(answer)
    except InputError as error:
        raise InputError(f"{graphs.source}, {error}") from None
    return Scores(name, [GraphScore(tuple(sorted(found, key=lambda item: item.query.node))) for found in answers])


def score_subsets(subsets: dict[str, GraphSet], model: LanguageModel, settings: Settings) -> dict[str, Scores]:
    """Score real subsets of a test split, which are keyed as in JSON output."""
    return {
        key: score_graphs(graphs, model, settings, name=f"real test, {key.replace('_', '-')}")
        for key, graphs in subsets.items()
    }


def _answers(graphs: GraphSet, model: LanguageModel, settings: Settings) -> Iterator[tuple[int, Answer]]:
    for start in range(0, len(graphs), CHUNK):
        rows = range(start, min(start + CHUNK, len(graphs)))
        asked = [(row, query) for row in rows for query in make_queries(graphs[row], settings)]
        for position, answer in model.answer([query for _, query in asked]):
            yield asked[position][0], answer
