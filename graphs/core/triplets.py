"""How often each (subject class, predicate, object class) occurs."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.scores import triplet_scores as triplet_scores
from graphs.core.segments import join
from graphs.core.vocabulary import Vocabulary, positions, renumber

# The test subsets, by the lowest and highest training count of their triplets.
SHOTS = {"zero_shot": (0, 0), "10_shot": (1, 10), "100_shot": (11, 100)}
_BASE = 2**21  # three indices below it fit one int64


def triplet_keys(triplets: Tensor) -> Tensor:
    """[T, 3] triplets as [T] integers that sort as the triplets do."""
    return (triplets[:, 0] * _BASE + triplets[:, 1]) * _BASE + triplets[:, 2]


@dataclass(frozen=True, eq=False)
class TripletCounts:
    """Sparse counts: memory follows the triplets that occur, not classes² × predicates."""

    vocabulary: Vocabulary
    triplets: Tensor  # [T, 3] distinct and sorted
    counts: Tensor  # [T]

    @classmethod
    def of(cls, graphs: GraphSet) -> "TripletCounts":
        """Count every relation that holds, repeats included."""
        triplets = graphs.require_labels().without_false_relations().triplets
        keys, counts = triplet_keys(triplets).unique(return_counts=True)
        return cls(graphs.vocabulary, _from_keys(keys), counts)

    def at_least(self, other: "TripletCounts") -> "TripletCounts":
        """For each triplet of this vocabulary, the higher of the two counts. A sum would count shared graphs twice."""
        theirs = _renumbered(other.triplets, other.vocabulary, self.vocabulary)
        is_named = (theirs >= 0).all(dim=1)
        keys, row = torch.cat([self._keys, triplet_keys(theirs[is_named])]).unique(return_inverse=True)
        counts = torch.zeros_like(keys).scatter_reduce(0, row, torch.cat([self.counts, other.counts[is_named]]), "amax")
        return TripletCounts(self.vocabulary, _from_keys(keys), counts)

    def __len__(self) -> int:
        return len(self.counts)

    def lookup(self, triplets: Tensor) -> Tensor:
        """The count of each of [T, 3] triplets, numbered as in `vocabulary`; 0 for any that is not there."""
        keys = triplet_keys(triplets)
        if not len(self):
            return torch.zeros_like(keys)
        rows = torch.searchsorted(self._keys, keys).clamp(max=len(self) - 1)
        return torch.where((self._keys[rows] == keys) & (triplets >= 0).all(dim=1), self.counts[rows], 0)

    def of_relations(self, graphs: GraphSet) -> Tensor:
        """[E] the count of each relation of graphs in any vocabulary."""
        if graphs.vocabulary == self.vocabulary:
            return self.lookup(graphs.triplets)
        return self.lookup(_renumbered(graphs.triplets, graphs.vocabulary, self.vocabulary))

    def seen_between(self, graphs: GraphSet, pairs: Tensor) -> Tensor:
        """[E, predicates] which triplets occur here, for [2, E] pairs of the objects of graphs in any vocabulary."""
        known = _renumbered(self.triplets, self.vocabulary, graphs.vocabulary)
        subjects, predicates, targets = known[(known >= 0).all(dim=1)].T
        keys, order = (subjects * _BASE + targets).sort()
        pair, row = join(graphs.y[pairs[0]] * _BASE + graphs.y[pairs[1]], keys)
        seen = torch.zeros(pairs.size(1), len(graphs.vocabulary.predicates), dtype=torch.bool)
        seen[pair, predicates[order[row]]] = True
        return seen

    @cached_property
    def _keys(self) -> Tensor:
        return triplet_keys(self.triplets)


def shot_masks(counts: Tensor) -> dict[str, Tensor]:
    """For each shot subset, which of the relations with these training counts belong to it."""
    return {name: (counts >= lowest) & (counts <= highest) for name, (lowest, highest) in SHOTS.items()}


def _from_keys(keys: Tensor) -> Tensor:
    return torch.stack([keys // _BASE**2, keys // _BASE % _BASE, keys % _BASE], dim=1)


def _renumbered(triplets: Tensor, old: Vocabulary, new: Vocabulary) -> Tensor:
    objects, predicates = positions(old.objects, new.objects), positions(old.predicates, new.predicates)
    return torch.stack(
        [renumber(*pair) for pair in zip(triplets.T, (objects, predicates, objects), strict=True)], dim=1
    )
