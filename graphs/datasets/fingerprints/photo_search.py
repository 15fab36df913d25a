"""Finding a photo among the stored ones.

The answer follows from the asked photo's pixels and never from its annotations. So it is the same for a bare photo,
and for one that another dataset annotated in its own way.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from graphs.datasets.fingerprints.photos import (
    CELLS,
    MEANS,
    WRAP,
    Levels,
    ReducedPhoto,
    StoredPhoto,
    as_levels,
    contrast,
    sampled_means,
)

Rows = NDArray[np.intp]

# All tolerances are in levels of 255. experiments/recognition.py measures what they find, and what they mistake.
_ROUNDING = 1
_QUIET_GAP = 2  # saving a photo as a JPEG often moves a cell this far
_TOLERANCE = 3  # and a coarse JPEG this far
_MOST_TOLERANCE = 12
_SAMPLING_TOLERANCE = 12  # for the means of `sampled_means`
# Scaling shifts edges a little, so each so many levels of contrast around a cell add one level to its tolerance.
_CELL_CONTRAST_PER_LEVEL = 24
_SPOT_CONTRAST_PER_LEVEL = 3
# A copy differs a little everywhere, and another frame in one place: a copy's largest gap goes with its mean gap.
_LARGEST_PER_MEAN_GAP = 14
# A match means nothing where other frames are nearly as close. One rival may be the same photo from another dataset.
_RIVAL_REACH = 3
_MOST_RIVALS = 1
_COLUMNS_AT_ONCE = 4


class PhotoIndex:
    """P stored photos. A search narrows them down by their means, then by their spots, and then by their cells."""

    def __init__(self, photos: Sequence[StoredPhoto]) -> None:
        levels = as_levels(b"".join(photo.levels for photo in photos)).reshape(-1, MEANS + CELLS)
        self._means = levels[:, :MEANS].T.astype(np.int16, order="C")  # [MEANS, P]
        self._cells = levels[:, MEANS:]  # [P, CELLS]
        self._spots = [as_levels(photo.spots).reshape(-1, 3) for photo in photos]

    def contains(self, photo: ReducedPhoto) -> bool:
        """Whether this is one of the stored photos, perhaps scaled or saved again."""
        similar = self._with_means(photo.means, _TOLERANCE)
        if not len(similar):
            return False
        tolerances = np.minimum(_TOLERANCE + photo.cell_contrast() // _CELL_CONTRAST_PER_LEVEL, _MOST_TOLERANCE)
        candidates = similar if photo.fine is None else self._with_spots_of(photo.fine, similar)
        for row, gaps in _rows_within(self._cells, candidates, photo.cells, tolerances):
            spots_agree = photo.fine is not None and len(self._spots[row]) > 0
            if gaps.max() <= (_QUIET_GAP if spots_agree else _ROUNDING):
                return True
            if _is_even(gaps) and self._stands_out(gaps, similar, photo.cells, tolerances):
                return True
        return False

    def may_hold(self, picture: Image.Image) -> bool:
        """A quick test of a decoded RGB picture, which rules out most photos that `contains` would."""
        return len(self._with_means(sampled_means(picture), _SAMPLING_TOLERANCE)) > 0

    def _with_means(self, means: Levels, tolerance: int) -> Rows:
        """The stored photos whose means are all within the tolerance of these."""
        rows = np.flatnonzero(np.abs(self._means[0] - means[0]) <= tolerance)
        gaps = np.abs(self._means[:, rows] - means[:, None])  # [MEANS, rows]
        return rows[(gaps <= tolerance).all(axis=0)]

    def _with_spots_of(self, fine: Levels, rows: Rows) -> Rows:
        """Those of these stored photos whose spots all agree with the fine grid, or that have none."""
        spots = [self._spots[row] for row in rows]
        owners = np.repeat(rows, [len(own) for own in spots])
        down, across, brightness = np.concatenate(spots).T
        tolerances = _TOLERANCE + contrast(fine)[down, across] / _SPOT_CONTRAST_PER_LEVEL
        gaps = np.abs(fine[down, across].astype(np.int16) - brightness)
        return np.setdiff1d(rows, owners[gaps > tolerances])

    def _stands_out(self, gaps: NDArray, similar: Rows, cells: Levels, tolerances: Levels) -> bool:
        """Whether the match with these gaps is much closer than the other frames of its scene are."""
        room = tolerances - _ROUNDING
        share_used = ((gaps - _ROUNDING) / room).max()
        reach = np.minimum(_ROUNDING + _RIVAL_REACH * share_used * room, _MOST_TOLERANCE)
        near = _rows_within(self._cells, similar, cells, reach)
        allowed = 1 + _MOST_RIVALS  # the match itself is among them
        return len(list(islice(near, allowed + 1))) <= allowed


def _is_even(gaps: NDArray) -> bool:
    """Whether the gaps [CELLS] are spread over the whole photo, as those of a copy are."""
    return bool(gaps.max() <= _QUIET_GAP + _LARGEST_PER_MEAN_GAP * gaps.mean())


def _rows_within(table: Levels, rows: Rows, cells: Levels, tolerances: NDArray) -> Iterator[tuple[int, NDArray]]:
    """Each of these rows of the table that is within the tolerance of every cell, with its gaps [CELLS].

    The columns in which one row fails rule out most others, so a fixed camera's frames are not all compared in full.
    """
    while len(rows):
        row = rows[0]
        rows = rows[1:]
        gaps = _wrapped_gaps(table[row], cells)
        failed = np.flatnonzero(gaps > tolerances)
        if not len(failed):
            yield row, gaps
            continue
        spread_out = failed[:: 1 + len(failed) // _COLUMNS_AT_ONCE]
        for column in spread_out:
            rows = rows[_wrapped_gaps(table[rows, column], cells[column]) <= tolerances[column]]


def _wrapped_gaps(first: Levels, second: Levels) -> NDArray[np.int16]:
    """How far apart two levels are at least, if only their remainders are known: 1 and 31 are 2 apart."""
    return np.abs((first.astype(np.int16) - second + WRAP // 2) % WRAP - WRAP // 2)
