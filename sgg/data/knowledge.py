"""What a run knows of its dataset, besides its weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.triplets import TripletCounts
from graphs.core.vocabulary import UNLABELLED, Vocabulary, positions
from graphs.errors import InputError
from graphs.support.console import some
from graphs.text.word_vectors import embed_names
from sgg.data.inputs import pictured
from sgg.settings.settings import LOCAL

USUAL_ASPECT = 4 / 3
_PROBES = 20


@dataclass(frozen=True, eq=False)
class Knowledge:
    vocabulary: Vocabulary  # its `own`, then those that only its parents had
    vectors: Tensor  # [classes, D] of unit length, or zeros for a name with no known word
    predicate_vectors: Tensor  # [predicates, D] likewise
    vector_centre: Tensor  # [D] what embeddings take off the classes' vectors; a fine-tuned run keeps its first
    pictured: Tensor  # [classes] which it has learned from photos
    aspect: Tensor  # the median of its training photos' width over height
    train_counts: TripletCounts
    seen_counts: TripletCounts  # over training and validation, also its parents'
    own: Vocabulary  # the names of the training and validation splits

    @classmethod
    def of(cls, seen: GraphSet, vectors: Tensor, *, inherited: Vocabulary | None = None) -> "Knowledge":
        """From the training and validation graphs, and the vectors of all classes, then of all predicates."""
        own, seen = seen.vocabulary, seen.in_vocabulary(seen.vocabulary.extended(inherited or seen.vocabulary))
        (objects, predicates), training = vectors.tensor_split([seen.num_classes]), seen.in_split("train")
        in_photos = torch.bincount(training.y[pictured(training)[training.node_graph]], minlength=len(objects)) > 0
        sizes = training.image_size[pictured(training)]
        aspect = (sizes[:, 0] / sizes[:, 1]).nanmedian().nan_to_num(USUAL_ASPECT)
        counts = TripletCounts.of(training), TripletCounts.of(seen)
        return cls(
            seen.vocabulary, objects.clone(), predicates.clone(), centre_of(objects), in_photos, aspect, *counts, own
        )

    def embedded(self, names: Sequence[str], *, source: str) -> Tensor:
        """[names, D] stored ones as they are, and the others from `source`, which must be where those came from."""
        stored = torch.cat([self.vectors, self.predicate_vectors])
        rows = positions(names, (*self.vocabulary.objects, *self.vocabulary.predicates))
        if not (new := [name for name, row in zip(names, rows, strict=True) if row == UNLABELLED]):
            return stored[rows]
        if source.startswith(LOCAL):
            raise InputError(f"new names need --vectors, with the run's {source.removeprefix(LOCAL)}: {some(new)}")
        probes, old = self.vocabulary.objects[:_PROBES], self.vectors[:_PROBES]
        vectors, found = embed_names(new, source, optional=probes).tensor_split([len(new)])
        known = old.any(dim=1) & found.any(dim=1)
        if found.size(1) != old.size(1) or not found[known].allclose(old[known], atol=0.01):
            raise InputError(f"{source} is not the word vectors of the run")
        return stored[rows].index_put((rows == UNLABELLED,), vectors)

    @property
    def predicate_shares(self) -> Tensor:
        """[predicates] of the training relations; for an inherited name, of all that were seen. None is 0."""
        size = len(self.predicate_vectors)
        train, seen = (
            torch.bincount(part.triplets[:, 1], part.counts.float(), minlength=size).clamp(min=1)
            for part in (self.train_counts, self.seen_counts)
        )
        return torch.where(
            torch.arange(size) < len(self.own.predicates), train / train.sum(), seen / seen.sum()
        ).float()


def centre_of(vectors: Tensor) -> Tensor:
    """Nearly the mean of the known vectors; a lone one stays distinct from it."""
    return vectors.sum(dim=0) / (vectors.any(dim=1).sum() + 1)
