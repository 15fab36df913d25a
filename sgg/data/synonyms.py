"""Helping a user's rare words, such as "gentleman", with the run's everyday ones, such as "man"."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

# These three were chosen with experiments/short_lists.py. The first two are cosines of the detector's queries.
_LOOKALIKE = 0.55  # as of "pig" and "cow": up to here, nothing is borrowed
_SYNONYM = 0.7  # as of "gentleman" and "man": from here on, the most is borrowed
_MOST_BORROWED = 0.8  # below 1, so that two names with one synonym still differ


class Synonyms(NamedTuple):
    """For each of C classes, the nearest class that the run was trained on, and how much it borrows from that."""

    nearest: Tensor  # [C]
    borrowed: Tensor  # [C] from 0 to 1

    @classmethod
    def of(cls, names: tuple[str, ...], queries: Tensor, offered: Tensor, *, trained: int) -> "Synonyms":
        """Find the synonyms by the detector's embeddings of the names.

        A class borrows nothing if its synonym is offered too, since the user then tells the two apart. Nor does it
        borrow from a name with fewer words: not every car is a red car.

        Args:
            queries: [C, D] the detector's unit embeddings of the `names`.
            offered: [C] the classes in the user's list.
            trained: So many of the first classes are the run's own.
        """
        cosine, nearest = (queries @ queries[:trained].T).max(dim=1)
        likeness = ((cosine - _LOOKALIKE) / (_SYNONYM - _LOOKALIKE)).clamp(0, 1)
        word_counts = torch.tensor([len(name.replace("_", " ").split()) for name in names])
        has_synonym = offered & ~offered[nearest] & (word_counts <= word_counts[nearest]) & (likeness > 0)

        # Names with one synonym borrow the same share, so that the detector's choice between them stands.
        mean_likeness = torch.zeros(trained).scatter_reduce(
            0, nearest[has_synonym], likeness[has_synonym], "mean", include_self=False
        )
        return cls(nearest, _MOST_BORROWED * mean_likeness[nearest] * has_synonym)

    def blend_vectors(self, vectors: Tensor) -> Tensor:
        """Move each class's word vector [C, D] towards its synonym's."""
        return normalize(vectors.lerp(vectors[self.nearest], self.borrowed[:, None]))

    def raise_logits(self, logits: Tensor) -> Tensor:
        """Raise the detector's logits [..., C] towards those of the synonyms. A name that leads is not pulled down."""
        shortfall = (logits.index_select(-1, self.nearest) - logits).relu()
        return logits + self.borrowed * shortfall

    def to(self, device: torch.device) -> "Synonyms":
        return Synonyms(self.nearest.to(device, non_blocking=True), self.borrowed.to(device, non_blocking=True))
