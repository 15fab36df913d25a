"""What the judge's networks read. Gathering it needs the photos and the relation model; judging it needs neither."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from graphs.core.segments import expand_ranges, pointers

DETECTOR_WIDTH = 4
BELIEF_WIDTH = 8
RIVAL_BELIEF_WIDTH = 6


class Objects(NamedTuple):
    """N named boxes. Where there is no photo, `tokens` and `detector` are zeros."""

    vectors: Tensor  # [N, D] the word vectors of their names, in float16
    boxes: Tensor  # [N, 4] in fractions of the photo
    tokens: Tensor  # [N, C] the detector's hidden tokens at the boxes, in float16
    detector: Tensor  # [N, DETECTOR_WIDTH] its logits for them: see `objects_of`

    def select(self, rows: Tensor) -> "Objects":
        return Objects._make(column[rows] for column in self)

    @classmethod
    def joined(cls, parts: Sequence["Objects"]) -> "Objects":
        return cls._make(torch.cat(columns) for columns in zip(*parts, strict=True))


class Evidence(NamedTuple):
    """K claims about some objects, with R rivals in all. The rivals stand claim by claim."""

    objects: Objects
    ends: Tensor  # [K, 2] the subject's and the object's row
    predicate: Tensor  # [K, 2] the rows of its action and its place in the `Lexicon`
    beliefs: Tensor  # [K, BELIEF_WIDTH] of the relation model, or zeros: see `Scene.evidence`
    rival_counts: Tensor  # [K]
    rivals: Tensor  # [R] rows of the objects
    rival_beliefs: Tensor  # [R, RIVAL_BELIEF_WIDTH]

    @property
    def claim_of_rival(self) -> Tensor:
        """[R]"""
        return torch.repeat_interleave(self.rival_counts)

    def select(self, claims: Tensor) -> "Evidence":
        """These claims. All objects stay, so that none has to be copied."""
        counts = self.rival_counts[claims]
        _, rival_rows = expand_ranges(pointers(self.rival_counts)[claims], counts)
        by_claim = (self.ends[claims], self.predicate[claims], self.beliefs[claims], counts)
        return Evidence(self.objects, *by_claim, self.rivals[rival_rows], self.rival_beliefs[rival_rows])

    def compact(self) -> "Evidence":
        """With only the objects that the claims need."""
        needed, new_rows = torch.cat([self.ends.flatten(), self.rivals]).unique(return_inverse=True)
        ends, rivals = new_rows.tensor_split([self.ends.numel()])
        return self._replace(objects=self.objects.select(needed), ends=ends.view(-1, 2), rivals=rivals)

    def without_beliefs(self, is_hidden: Tensor) -> "Evidence":
        """As if the relation model had said nothing about the claims that the mask [K] names."""
        return self._replace(
            beliefs=self.beliefs * ~is_hidden[:, None],
            rival_beliefs=self.rival_beliefs * ~is_hidden[self.claim_of_rival, None],
        )

    @classmethod
    def joined(cls, parts: Sequence["Evidence"]) -> "Evidence":
        first_rows = pointers(torch.tensor([len(part.objects.boxes) for part in parts]))[:-1]
        shifted = [
            part._replace(ends=part.ends + first, rivals=part.rivals + first)
            for part, first in zip(parts, first_rows, strict=True)
        ]
        objects, *columns = zip(*shifted, strict=True)
        return cls(Objects.joined(objects), *map(torch.cat, columns))
