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
from sgg.data.inputs import photo_mask
from sgg.settings.settings import LOCAL

USUAL_ASPECT = 4 / 3
_PROBES = 20  # so many of the run's classes are embedded again, to check that the word vectors are the run's


@dataclass(frozen=True, eq=False)
class Knowledge:
    vocabulary: Vocabulary  # its `own` names, then those that only its parents had
    vectors: Tensor  # [classes, D] of unit length, or zeros for a name with no known word
    predicate_vectors: Tensor  # [predicates, D] likewise
    vector_centre: Tensor  # [D] what embeddings take off the classes' vectors; a fine-tuned run keeps its first
    seen_in_photos: Tensor  # [classes] which of them it has learned from photos
    aspect: Tensor  # the median of its training photos' width over height
    train_counts: TripletCounts
    seen_counts: TripletCounts  # over training and validation, also its parents'
    own: Vocabulary  # the names of the training and validation splits

    @classmethod
    def of(cls, seen: GraphSet, vectors: Tensor, *, inherited: Vocabulary | None = None) -> "Knowledge":
        """From the training and validation graphs, and the vectors of all classes, then of all predicates."""
        own = seen.vocabulary
        seen = seen.in_vocabulary(own.extended(inherited or own))
        class_vectors, predicate_vectors = vectors.tensor_split([seen.num_classes])
        training = seen.in_split("train")
        has_photo = photo_mask(training)
        labels_in_photos = training.y[has_photo[training.node_graph]]
        widths, heights = training.image_size[has_photo].T
        return cls(
            vocabulary=seen.vocabulary,
            vectors=class_vectors.clone(),
            predicate_vectors=predicate_vectors.clone(),
            vector_centre=centre_of(class_vectors),
            seen_in_photos=torch.bincount(labels_in_photos, minlength=seen.num_classes) > 0,
            aspect=(widths / heights).nanmedian().nan_to_num(USUAL_ASPECT),
            train_counts=TripletCounts.of(training),
            seen_counts=TripletCounts.of(seen),
            own=own,
        )

    def embedded(self, names: Sequence[str], *, source: str) -> Tensor:
        """[names, D] the stored vectors of the run's names, and those of new ones from `source`."""
        stored = torch.cat([self.vectors, self.predicate_vectors])
        rows = positions(names, (*self.vocabulary.objects, *self.vocabulary.predicates))
        new = [name for name, row in zip(names, rows, strict=True) if row == UNLABELLED]
        if not new:
            return stored[rows]
        if source.startswith(LOCAL):
            raise InputError(f"new names need --vectors, with the run's {source.removeprefix(LOCAL)}: {some(new)}")

        embedded = embed_names(new, source, optional=self.vocabulary.objects[:_PROBES])
        new_vectors, probes = embedded.tensor_split([len(new)])
        expected = self.vectors[:_PROBES]
        is_known = expected.any(dim=1) & probes.any(dim=1)
        if probes.size(1) != expected.size(1) or not probes[is_known].allclose(expected[is_known], atol=0.01):
            raise InputError(f"{source} is not the word vectors of the run")
        return stored[rows].index_put((rows == UNLABELLED,), new_vectors)

    @property
    def predicate_shares(self) -> Tensor:
        """[predicates] each one's share of the training relations; an inherited one's, of all that were seen."""
        size = len(self.predicate_vectors)

        def shares(counts: TripletCounts) -> Tensor:
            uses = torch.bincount(counts.triplets[:, 1], counts.counts.float(), minlength=size).clamp(min=1)
            return uses / uses.sum()

        is_own = torch.arange(size) < len(self.own.predicates)
        return torch.where(is_own, shares(self.train_counts), shares(self.seen_counts)).float()


def centre_of(vectors: Tensor) -> Tensor:
    """Nearly the mean of the known vectors; a lone one stays distinct from it."""
    return vectors.sum(dim=0) / (vectors.any(dim=1).sum() + 1)
