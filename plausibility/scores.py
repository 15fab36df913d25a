"""The plausibility of a set of graphs."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev
from typing import Any, NamedTuple

from scipy.special import stdtrit

from graphs.core.graph_set import GraphSet
from graphs.errors import InputError
from graphs.support.console import note, progress, some
from plausibility.language_model import Answer, LanguageModel
from plausibility.queries import Query, changed_nodes, make_queries, paired_queries, sample_graphs
from plausibility.settings import Settings

CHUNK = 1024  # graphs whose queries are sorted by length together


@dataclass(frozen=True)
class GraphScore:
    answers: tuple[Answer, ...]  # one for each scored node
    before: tuple[Answer, ...] = ()  # if paired, the same nodes under their true labels

    @property
    def image_id(self) -> str:
        return self.answers[0].query.image_id

    @property
    def score(self) -> float:
        return fmean(answer.score for answer in self.answers)

    @property
    def swaps(self) -> list["Swap"]:
        return list(map(Swap, self.before, self.answers))


class Swap(NamedTuple):
    before: Answer
    after: Answer

    @property
    def change(self) -> float:
        return self.after.score - self.before.score


@dataclass(frozen=True)
class Scores:
    name: str
    graphs: list[GraphScore]

    @property
    def mean(self) -> float | None:
        return fmean(graph.score for graph in self.graphs) if self.graphs else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return _interval([graph.score for graph in self.graphs])

    @property
    def swaps(self) -> list[Swap]:
        """Empty unless the scores are paired."""
        return [swap for graph in self.graphs for swap in graph.swaps]

    @property
    def before(self) -> "Scores":
        """Of paired scores: the same nodes under their true labels."""
        return Scores(f"{self.name}, before", [GraphScore(graph.before) for graph in self.graphs if graph.before])

    @cached_property
    def change(self) -> dict[str, Any] | None:
        """Of paired scores: the `mean` over graphs of after minus before, its `interval`, and the number of `swaps`."""
        changes = [fmean(swap.change for swap in graph.swaps) for graph in self.graphs if graph.before]
        return {"mean": fmean(changes), "interval": _interval(changes), "swaps": len(self.swaps)} if changes else None

    def summary(self) -> dict[str, Any]:
        paired = {"before": self.before.summary(), "change": self.change} if self.change else {}
        return {"name": self.name, "graphs": len(self.graphs), "mean": self.mean, "interval": self.interval} | paired


def score_graphs(
    graphs: GraphSet, model: LanguageModel, settings: Settings | None = None, *, name: str | None = None
) -> Scores:
    """Score each graph that has a true relation, or a sample of them.

    Args:
        name: Stands in tables and reports. Defaults to the graphs' source.
    """
    settings = settings or Settings()
    name = name or graphs.source
    graphs = graphs.without_false_relations()
    changed = changed_nodes(graphs.require_labels())
    is_paired = settings.paired and bool(changed.any())
    sample = sample_graphs(graphs.select(graphs.node_graph[changed].unique()) if is_paired else graphs, settings)
    if unknown := [label for label in sample.used_vocabulary().objects if model.encoder.is_unknown(label)]:
        note(f"{name}: {model.name} cannot spell {some(unknown)}, and scores its unknown token instead")
    total = len(sample.edge_index.unique()) if settings.all_nodes else len(sample)
    total, ask = (2 * int(changed_nodes(sample).sum()), paired_queries) if is_paired else (total, make_queries)
    answers: list[list[Answer]] = [[] for _ in range(len(sample))]
    try:
        for graph, answer in progress(_answers(sample, model, settings, ask), "Scoring graphs", total=total):
            answers[graph].append(answer)
    except InputError as error:
        raise InputError(f"{graphs.source}, {error}") from None
    ordered = [tuple(sorted(found, key=lambda item: (item.query.node, not item.query.original))) for found in answers]
    return Scores(name, [GraphScore(found[::2], found[1::2]) if is_paired else GraphScore(found) for found in ordered])


def score_subsets(subsets: dict[str, GraphSet], model: LanguageModel, settings: Settings) -> dict[str, Scores]:
    """Score real subsets of a test split, which are keyed as in JSON output."""
    return {
        key: score_graphs(graphs, model, settings, name=f"real test, {key.replace('_', '-')}")
        for key, graphs in subsets.items()
    }


def _interval(values: list[float]) -> tuple[float, float] | None:
    """Student's 95% interval of the mean, or None with fewer than two values."""
    if len(values) < 2:
        return None
    margin = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return fmean(values) - margin, fmean(values) + margin


def _answers(
    graphs: GraphSet, model: LanguageModel, settings: Settings, ask: Callable[..., Iterator[Query]]
) -> Iterator[tuple[int, Answer]]:
    for start in range(0, len(graphs), CHUNK):
        rows = range(start, min(start + CHUNK, len(graphs)))
        asked = [(row, query) for row in rows for query in ask(graphs[row], settings)]
        for position, answer in model.answer([query for _, query in asked]):
            yield asked[position][0], answer
