"""Finding the graphs that hold given triplets."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.triplets import triplet_scores
from graphs.core.vocabulary import Vocabulary, name_key
from graphs.errors import InputError, nearest_names
from graphs.support.console import note, some
from graphs.text.meanings import VectorsOf, classes_like, predicates_like

ANY = "*"
_FORM = 'a pattern is "SUBJECT, PREDICATE, OBJECT" in one pair of quotes, with * for any name'


class Match(NamedTuple):
    id: str
    score: float  # the triplet score of the pattern that holds least surely
    row: int  # of the graph among those searched


@dataclass(frozen=True)
class Pattern:
    """A subject, a predicate and an object, each with the names that it stands for, or `None` for any."""

    words: tuple[str, ...]
    names: tuple[list[str] | None, ...]

    def rows_in(self, graphs: GraphSet) -> Tensor:
        """The true relations that fit, in order."""
        vocabulary = graphs.vocabulary
        fits = graphs.holds.clone()  # [E]
        subjects, predicates, objects = self.names
        if predicates is not None:
            fits &= _among(vocabulary.predicates, predicates)[graphs.edge_type]
        for ends, classes in zip(graphs.edge_index, (subjects, objects), strict=True):
            if classes is not None:
                fits &= _among(vocabulary.objects, classes)[graphs.y][ends]
        return fits.nonzero()[:, 0]


def find(graphs: GraphSet, *patterns: str, threshold: float = 0, vectors_of: VectorsOf | None = None) -> list[Match]:
    """The graphs in which every pattern, such as "person, riding, *", holds. The best come first.

    Args:
        threshold: Pass over relations with a lower triplet score. Annotations score 1.
        vectors_of: Gives the unit vectors of names, as a run's `vectors_of` does. Names then also match by meaning.
    """
    return search(graphs, read_patterns(patterns, graphs.true_vocabulary(), vectors_of), threshold=threshold)


def words_of(pattern: str) -> tuple[str, ...]:
    """A name that holds a comma stands in double quotes."""
    if not isinstance(pattern, str):
        raise InputError(f"{pattern!r:.80} is not text; {_FORM}, and each is an argument of its own")
    try:
        words = tuple(word.strip() for word in next(csv.reader([name_key(pattern)], skipinitialspace=True)))
    except csv.Error as error:
        raise InputError(f"{pattern!r:.80}: {error}") from None
    if len(words) != 3 or not all(words):
        raise InputError(f"{pattern!r:.80} does not have three names between commas; {_FORM}")
    return words


def read_patterns(texts: Sequence[str], vocabulary: Vocabulary, vectors_of: VectorsOf | None = None) -> list[Pattern]:
    """Notes tell which words match no name, and which match others than themselves."""
    if not texts:
        raise InputError(f"give at least one pattern; {_FORM}")
    all_words, roles = [words_of(text) for text in texts], ("class", "predicate", "class")
    slots = dict.fromkeys(slot for words in all_words for slot in zip(words, roles, strict=True) if slot[0] != ANY)
    names = {slot: _names_for(*slot, vocabulary, vectors_of) for slot in slots}
    return [Pattern(words, tuple(map(names.get, zip(words, roles, strict=True)))) for words in all_words]


def search(graphs: GraphSet, patterns: Sequence[Pattern], *, threshold: float = 0) -> list[Match]:
    """Of two graphs with one score, that with more fitting relations comes first."""
    if not 0 <= threshold <= 1:
        raise InputError(f"threshold is {threshold}; it must lie between 0 and 1")
    if not len(graphs):
        return []
    scores, counts = torch.full((len(graphs),), torch.inf, dtype=torch.double), torch.zeros_like(graphs.edge_ptr[1:])
    for pattern in patterns:
        rows = pattern.rows_in(graphs)
        sizes = torch.searchsorted(rows, graphs.edge_ptr).diff()
        part = rows if len(rows) < len(graphs.edge_type) else slice(None)  # a slice copies nothing
        fitting = triplet_scores(graphs.score, graphs.edge_index[:, part], graphs.edge_score[part])
        best = torch.segment_reduce(fitting, "max", lengths=sizes, initial=-torch.inf)
        scores, counts = scores.minimum(best), counts + sizes
    found = (scores.float() >= threshold).nonzero()[:, 0]  # files hold single precision, in which 0.7 is below 0.7
    found = found[counts[found].argsort(descending=True, stable=True)]
    found = found[scores[found].argsort(descending=True, stable=True)]
    ranked = zip(found.tolist(), scores[found].round(decimals=6).tolist(), strict=True)
    return [Match(graphs.image_id[row], score, row) for row, score in ranked]


def evidence(graph: GraphSet, patterns: Sequence[Pattern]) -> GraphSet:
    """One matching graph, with only the best relation for each pattern, and their objects."""
    scores = triplet_scores(graph.score, graph.edge_index, graph.edge_score)
    fitting = [pattern.rows_in(graph) for pattern in patterns]
    graph = graph.with_relations(
        torch.tensor(list(dict.fromkeys(int(rows[scores[rows].argmax()]) for rows in fitting)))
    )
    return graph.with_objects(graph.degree > 0)


def _names_for(word: str, role: str, vocabulary: Vocabulary, vectors_of: VectorsOf | None) -> list[str]:
    known, like = (vocabulary.objects, classes_like) if role == "class" else (vocabulary.predicates, predicates_like)
    alike = like(word, known, vectors_of).tolist() if vectors_of else [False] * len(known)
    names = [name for name, is_alike in zip(known, alike, strict=True) if is_alike or name_key(name) == word]
    if not names:
        nearest = f"; spelled most alike: {nearest_names(word, known)}" if known else ""
        note(f"no {role} {'means' if vectors_of else 'is named'} {word!r}{nearest}")
    elif list(map(name_key, names)) != [word]:
        note(f"{word!r} matches {some(names, 30)}")
    return names


def _among(known: Sequence[str], names: Sequence[str]) -> Tensor:
    """[known + 1]; an object without a label reads the last entry."""
    wanted = set(names)
    return torch.tensor([*(name in wanted for name in known), False])
