"""Graphs as text with one gap (Knyazev et al., 2021, section 3.2)."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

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


def sample_graphs(graphs: GraphSet, settings: Settings) -> GraphSet:
    """The graphs to score: those with a relation, up to the limit.

    The sample follows from the ids, so a dataset and its perturbed copy are scored on the same images.
    """
    rows = graphs.edge_ptr.diff().nonzero()[:, 0].tolist()
    rows.sort(key=lambda row: id_fraction(f"{settings.seed}:{graphs.image_id[row]}"))
    return graphs.select(sorted(rows[: settings.limit]))


def make_queries(graph: SceneGraph, settings: Settings) -> Iterator[Query]:
    """The queries of a labelled graph with a relation. They depend on the seed and this graph alone."""
    generator = random.Random(f"{settings.seed}:{graph.image_id}")
    names, original = graph.vocabulary.objects, graph.original.tolist()
    labels = [names[label] for label in graph.y.tolist()]
    relations = list(zip(*graph.edge_index.tolist(), graph.edge_type.tolist(), strict=True))
    generator.shuffle(relations)
    triplets = tuple(
        (labels[subject], graph.vocabulary.predicates[kind], labels[target]) for subject, target, kind in relations
    )
    mentions: dict[int, list[tuple[int, int]]] = {}
    for row, (subject, target, _) in enumerate(relations):
        mentions.setdefault(subject, []).append((row, SUBJECT))
        mentions.setdefault(target, []).append((row, OBJECT))

    nodes = sorted(mentions)
    if not settings.all_nodes:
        # Each node gets a lot whether perturbed or not, so copies of a graph mask the same node where they can.
        nodes = [min(nodes, key=lambda node: (original[node] == UNLABELLED, generator.random()))]
    for node in nodes:
        row, role = generator.choice(mentions[node])
        former = None if original[node] == UNLABELLED else names[original[node]]
        shown, row = (triplets, row) if settings.context else (triplets[row : row + 1], 0)
        yield Query(graph.image_id, node, former, shown, row, role)
