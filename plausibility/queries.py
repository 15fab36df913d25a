"""Graphs as text with one gap (Knyazev et al., 2021, section 3.2)."""

import random
from collections.abc import Container, Iterator
from dataclasses import dataclass

from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.scene_graph import SceneGraph
from graphs.core.vocabulary import UNLABELLED
from graphs.datasets.splits import id_fraction
from plausibility.settings import Settings

Triplet = tuple[str, str, str]
SUBJECT, OBJECT = 0, 2  # positions in a triplet


@dataclass(frozen=True)
class Query:
    """Triplets of one graph, in which one mention of one node is to be masked."""

    image_id: str
    node: int
    original: str | None  # the node's label before a perturbation
    triplets: tuple[Triplet, ...]
    row: int  # the masked triplet
    role: int  # SUBJECT or OBJECT

    @property
    def label(self) -> str:
        return self.triplets[self.row][self.role]

    def words(self) -> tuple[list[str], list[str]]:
        """The phrases before the gap and after it."""
        words = [word for triplet in self.triplets for word in phrase(triplet)]
        words[-1] = "."  # without it, the best guess for a gap at the end is punctuation
        gap = 6 * self.row + (1 if self.role == SUBJECT else 4)
        return words[:gap], words[gap + 1 :]

    def text(self) -> tuple[str, str]:
        """The text before the gap and after it."""
        before, after = ("".join(word if word in (",", ".") else f" {word}" for word in part) for part in self.words())
        return f"{before.lstrip()} ", after


def phrase(triplet: Triplet) -> tuple[str, ...]:
    subject, predicate, target = triplet
    return "the", subject, predicate, "the", target, ","


def changed_nodes(graphs: GraphSet) -> Tensor:
    """[N] the perturbed nodes that a relation shows."""
    return (graphs.original != UNLABELLED) & (graphs.degree > 0)


def sample_graphs(graphs: GraphSet, settings: Settings) -> GraphSet:
    """The graphs to score: those with a true relation, up to the limit.

    The sample follows from the ids, so a dataset and its perturbed copy are scored on the same images.
    """
    rows = graphs.edge_graph[graphs.holds].unique().tolist()
    rows.sort(key=lambda row: id_fraction(f"{settings.seed}:{graphs.image_id[row]}"))
    return graphs.select(sorted(rows[: settings.limit]))


def make_queries(graph: SceneGraph, settings: Settings) -> Iterator[Query]:
    """The queries of a labelled graph with a relation. They depend on the seed and this graph alone."""
    reading, labels, original = _Reading(graph, settings), graph.y.tolist(), graph.original.tolist()
    nodes = sorted(reading.mentions)
    if not settings.all_nodes:
        # Each node gets a lot whether perturbed or not, so copies of a graph mask the same node where they can.
        nodes = [min(nodes, key=lambda node: (original[node] == UNLABELLED, reading.generator.random()))]
    for node in nodes:
        yield reading.query(node, reading.generator.choice(reading.mentions[node]), labels, original[node])


def paired_queries(graph: SceneGraph, settings: Settings) -> Iterator[Query]:
    """For each changed node with a relation, one query of the true graph twice: for its true label, then for its new.

    The node's other relations are left out, or the model would copy any label from them.
    """
    reading, original = _Reading(graph, settings), graph.original.tolist()
    true = graph.y.where(graph.original == UNLABELLED, graph.original).tolist()
    for node, mentions in sorted(reading.mentions.items()):
        mention = reading.generator.choice(mentions)  # drawn for all, so that no change moves another's
        if original[node] != UNLABELLED:
            changed = [*true[:node], int(graph.y[node]), *true[node + 1 :]]
            others = {row for row, _ in mentions} - {mention[0]}
            yield reading.query(node, mention, true, UNLABELLED, without=others)
            yield reading.query(node, mention, changed, original[node], without=others)


class _Reading:
    """A graph's true relations in a seeded order, and the (row, role) of each node's mentions."""

    def __init__(self, graph: SceneGraph, settings: Settings) -> None:
        graph = graph.without_false_relations()
        self._graph = graph
        self._context = settings.context
        self.generator = random.Random(f"{settings.seed}:{graph.image_id}")
        self._relations = list(zip(*graph.edge_index.tolist(), graph.edge_type.tolist(), strict=True))
        self.generator.shuffle(self._relations)
        self.mentions: dict[int, list[tuple[int, int]]] = {}
        for row, (subject, target, _) in enumerate(self._relations):
            self.mentions.setdefault(subject, []).append((row, SUBJECT))
            self.mentions.setdefault(target, []).append((row, OBJECT))

    def query(
        self, node: int, mention: tuple[int, int], labels: list[int], original: int, *, without: Container[int] = ()
    ) -> Query:
        (row, role), names, predicates = mention, self._graph.vocabulary.objects, self._graph.vocabulary.predicates
        rows = [shown for shown in range(len(self._relations)) if shown not in without] if self._context else [row]
        triplets = tuple(
            (names[labels[subject]], predicates[kind], names[labels[target]])
            for subject, target, kind in (self._relations[shown] for shown in rows)
        )
        former = None if original == UNLABELLED else names[original]
        return Query(self._graph.image_id, node, former, triplets, rows.index(row), role)
