"""The fingerprints of a set of images, such as those that a run has learned from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from PIL import Image
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.datasets.fingerprints.annotation_search import AnnotationIndex
from graphs.datasets.fingerprints.annotations import Annotation, AnnotationMaker
from graphs.datasets.fingerprints.photo_search import PhotoIndex
from graphs.datasets.fingerprints.photos import StoredPhoto
from graphs.datasets.fingerprints.reading import PhotoReading, read_photos
from graphs.datasets.fingerprints.storage import from_tensors, to_tensors
from graphs.support.console import progress

_MANY_GRAPHS = 100  # fewer are done before a progress bar could be read


@dataclass(frozen=True, eq=False, repr=False)
class Fingerprints:
    """Knows images by their photos and their annotations. Neither ids nor file names count.

    Attributes:
        is_complete: False if some of the images were never recorded, as by a run of format version 1.
    """

    photos: list[StoredPhoto]
    annotations: list[Annotation]
    is_complete: bool = True

    @classmethod
    def of(cls, graphs: GraphSet) -> "Fingerprints":
        """A corrupted copy is recorded together with the photo that it was made from."""
        maker = AnnotationMaker(graphs)
        photos = []
        annotations = []
        for row, reading in enumerate(_readings(graphs)):
            photos += [photo.stored() for photo in (reading.own, reading.source) if photo is not None]
            annotation = maker.annotation(row, reading.image_size, has_photo=reading.has_photo)
            if annotation is not None:
                annotations.append(annotation)
        return cls(_distinct_photos(photos), list(dict.fromkeys(annotations)))

    @classmethod
    def empty(cls) -> "Fingerprints":
        """Those of a run of format version 1, which recorded none of its images."""
        return cls([], [], is_complete=False)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Fingerprints":
        return cls(*from_tensors(tensors))

    def tensors(self) -> dict[str, Tensor]:
        return to_tensors(self.photos, self.annotations, self.is_complete)

    def joined(self, other: "Fingerprints") -> "Fingerprints":
        photos = _distinct_photos(self.photos + other.photos)
        annotations = list(dict.fromkeys(self.annotations + other.annotations))
        return Fingerprints(photos, annotations, self.is_complete and other.is_complete)

    def recognises(self, graphs: GraphSet, *, decode: bool = True) -> Tensor:
        """[G] which graphs are among these. Where both sides have a photo, the photos alone decide.

        Args:
            decode: Without it, a photo is found only if it is a copy that remembers its source.
        """
        makers = [AnnotationMaker(graphs)]
        if not graphs.holds.all():  # a run of format 2 or 3 took false relations for true ones
            makers.append(AnnotationMaker(replace(graphs, holds=torch.ones_like(graphs.holds))))
        found = []
        for row, reading in enumerate(_readings(graphs, decode=decode and bool(self.photos))):
            if reading.original is not None and self._photo_index.contains(reading.original):
                found.append(True)
                continue
            asked = [maker.annotation(row, reading.image_size, has_photo=reading.has_photo) for maker in makers]
            found.append(any(self._annotation_index.contains(annotation) for annotation in asked if annotation))
        return torch.tensor(found, dtype=torch.bool)

    def may_hold(self, picture: Image.Image) -> bool:
        """A quick test of an RGB picture that is decoded anyway. If it says no, the photo is none of these."""
        return self._photo_index.may_hold(picture)

    @cached_property
    def _photo_index(self) -> PhotoIndex:
        return PhotoIndex(self.photos)

    @cached_property
    def _annotation_index(self) -> AnnotationIndex:
        return AnnotationIndex(self.annotations)


def _readings(graphs: GraphSet, *, decode: bool = True) -> Iterable[PhotoReading]:
    readings = read_photos(graphs, decode=decode)
    return progress(readings, "Fingerprinting", total=len(graphs), show=len(graphs) >= _MANY_GRAPHS)


def _distinct_photos(photos: list[StoredPhoto]) -> list[StoredPhoto]:
    """Each photo once. One that has spots replaces the same photo without, as an older parent stored it."""
    with_spots = {photo.levels for photo in photos if photo.spots}
    return [photo for photo in dict.fromkeys(photos) if photo.spots or photo.levels not in with_spots]
