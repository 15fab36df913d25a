"""Finding a graph's annotations among the stored ones.

The candidates are the stored graphs with the same labels and triplets. The nearest of them is a match if its boxes
are within the slack, and if chance would hardly bring any of the candidates that near.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from graphs.datasets.fingerprints.annotations import COARSE_STEPS, Annotation

Floats = NDArray[np.float64]

# experiments/recognition.py measures what these find, and what they mistake.
_MOST_CHANCE = 1e-4  # so that a test set of thousands loses hardly a graph
_SAME_PIXEL = 0.5
_COMMON_SHARE = 0.01  # of the stored graphs; names that fewer have are evidence themselves
# Among so many candidates, a match must also be rarer than the best chance matches that they have with each other.
_LEAST_CROWD = 10
_MOST_SAMPLED = 1000
_BEST_SHARE = 0.01  # and not the very best, which may be one graph that two datasets hold
_RARER_BY = 100


class AnnotationIndex:
    """The stored graphs, grouped by the digest of their names."""

    def __init__(self, annotations: Sequence[Annotation]) -> None:
        self._with_names: defaultdict[int, list[Annotation]] = defaultdict(list)
        for annotation in annotations:
            self._with_names[annotation.names].append(annotation)
        self._count = len(annotations)
        self._groups: dict[tuple[int, bool, bool], list[_Candidates]] = {}

    def contains(self, asked: Annotation) -> bool:
        """Whether these are the annotations of a stored graph. A graph with a photo is compared with those without."""
        if asked.names not in self._with_names:
            return False
        key = (asked.names, asked.has_photo, asked.has_size)
        if key not in self._groups:
            self._groups[key] = self._candidates_for(asked)
        return any(candidates.contains(asked) for candidates in self._groups[key])

    def _candidates_for(self, asked: Annotation) -> list["_Candidates"]:
        """The stored graphs with its names, in groups that are compared with it in the same way."""
        groups: defaultdict[tuple[bool, bool], list[Annotation]] = defaultdict(list)
        for stored in self._with_names[asked.names]:
            photos_decide = stored.has_photo and asked.has_photo
            if not photos_decide and len(stored.layout) == len(asked.layout):
                groups[stored.is_coarse, stored.has_size and asked.has_size].append(stored)
        share = len(self._with_names[asked.names]) / self._count
        chance_of_names = min(share / _COMMON_SHARE, 1)
        return [
            _Candidates(group, chance_of_names, is_coarse=is_coarse, by_size=by_size)
            for (is_coarse, by_size), group in groups.items()
        ]


class _Candidates:
    """Stored graphs with the same names, whose boxes are compared in fractions of a frame.

    Args:
        chance_of_names: A cautious estimate of the chance that another image has these names.
        is_coarse: They come from a run of format 2 or 3.
        by_size: The frame is the image, since both sides know its size. Otherwise it is the extent of the boxes.
    """

    def __init__(self, stored: Sequence[Annotation], chance_of_names: float, *, is_coarse: bool, by_size: bool) -> None:
        from scipy.spatial import KDTree

        self._stored = stored
        self._tries = chance_of_names * len(stored)  # how many chances another image has to match one of these
        self._is_coarse = is_coarse
        self._by_size = by_size
        self._tree = KDTree([self._sides(annotation).flatten() for annotation in stored])

    def contains(self, asked: Annotation) -> bool:
        """Whether the nearest candidate has the same pixels, or is within the slack and too near for chance."""
        gap, row = self._tree.query(self._sides(asked).flatten(), p=np.inf)  # the largest gap of any side
        nearest = self._stored[row]
        if _is_lone_box(asked) or _has_same_pixels(nearest, asked):
            return True
        if round(gap * COARSE_STEPS, 6) > max(nearest.slack, asked.slack):
            return False
        return self._log_chance(asked, gap) <= self._most_log_chance

    def _log_chance(self, asked: Annotation, gap: float) -> float:
        """The log of the chance that one of the candidates is within this gap, although it is another image."""
        # Even equal sides are known to be equal only as far as they were rounded.
        frame = asked.image_size if self._by_size else asked.extent
        rounding = 1 / COARSE_STEPS if self._is_coarse else 1 / max(frame)
        window = 2 * gap + rounding
        return math.log(self._tries) + _log_chance_of_sides(self._sides(asked), window)

    @cached_property
    def _most_log_chance(self) -> float:
        """The estimate of chance takes the sides to be independent, which those of a rigid layout are not.

        So a crowd of candidates is asked about its own members, which shows how small the estimate gets by chance.
        """
        limit = math.log(_MOST_CHANCE)
        if len(self._stored) < _LEAST_CROWD:
            return limit
        rows = range(0, len(self._stored), math.ceil(len(self._stored) / _MOST_SAMPLED))
        gaps, _ = self._tree.query(self._tree.data[rows], k=[2], p=np.inf)  # the first is the member itself
        by_chance = [self._log_chance(self._stored[row], gap) for row, gap in zip(rows, gaps[:, 0], strict=True)]
        return min(limit, float(np.quantile(by_chance, _BEST_SHARE)) - math.log(_RARER_BY))

    def _sides(self, annotation: Annotation) -> Floats:
        """[N, 4] in fractions of the frame."""
        if self._by_size:
            return _pixels(annotation) / np.tile(annotation.image_size, 2)
        if self._is_coarse:
            return np.rint(annotation.sides() * COARSE_STEPS) / COARSE_STEPS
        return annotation.sides()


def _pixels(annotation: Annotation) -> Floats:
    return annotation.sides() * np.tile(annotation.extent, 2)


def _is_lone_box(annotation: Annotation) -> bool:
    """The digest of such a graph holds its pixels, so equal names are a match."""
    coarse = np.rint(annotation.sides() * COARSE_STEPS)
    return bool((coarse == coarse[0]).all())


def _has_same_pixels(stored: Annotation, asked: Annotation) -> bool:
    """Such a graph is the same example to learn from, even if chance made it so."""
    return not stored.is_coarse and bool(np.abs(_pixels(stored) - _pixels(asked)).max() < _SAME_PIXEL)


def _log_chance_of_sides(sides: Floats, window: float) -> float:
    """The log of the chance that another graph with these names has each side [N, 4] within a window around it.

    A side may fall anywhere along the length of its own box, as a hat's does on a head. A side at the frame's edge,
    or level with another, tells nothing more.
    """
    log_chance = 0.0
    for axis in range(2):
        starts = sides[:, axis]
        ends = sides[:, axis + 2]
        places, first_rows = np.unique([starts, ends], return_index=True)
        lengths = np.tile(np.abs(ends - starts), 2)[first_rows]  # of the box that each place belongs to
        is_inside = (places > 0) & (places < 1)
        log_chance += np.log(window / np.maximum(lengths[is_inside], window)).sum()
    return log_chance
