"""The fingerprint of a photo: a coarse grid of the whole, and a few finer spots where its boxes are."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from graphs.images.reading import to_rgb

Levels = NDArray[np.uint8]  # of brightness or colour, from 0 to 255

# Runs and corrupted copies store what these define, so they must not change.
MEAN_SIDE = 4  # the coarsest grid, by which photos are searched
GREY_SIDE = 32
COLOUR_SIDE = 8
FINE_SIDE = 128  # the grid on which the spots lie
MEANS = MEAN_SIDE**2
CELLS = GREY_SIDE**2 + 2 * COLOUR_SIDE**2
WRAP = 32  # a stored cell keeps only this remainder, so that a run carries no thumbnails of its photos

_DECODED_SIDE = 256  # a JPEG is decoded at a fraction of its size, down to this
_LEAST_SIDE_FOR_SPOTS = 2 * FINE_SIDE  # a smaller photo is blurred on the fine grid
_SMOOTH = Image.Resampling.BILINEAR
# In fractions of a box: its centre shows whether the thing is there, and its four sides whether it has moved.
_SPOTS_IN_BOX = np.array([[0.5, 0.5], [0, 0.5], [1, 0.5], [0.5, 0], [0.5, 1]])


class StoredPhoto(NamedTuple):
    """What a run keeps of a photo. The fields are bytes, so that a set finds repeats."""

    levels: bytes  # the means, then the remainders of the cells
    spots: bytes  # [S, 3] row, column and brightness; none from a run of format 2 or 3


@dataclass(frozen=True, eq=False)
class ReducedPhoto:
    """A photo, reduced to all that is needed to store it or to look for it."""

    means: Levels  # [MEANS] of brightness
    cells: Levels  # [CELLS] brightness, and then the two bands of colour, each row by row
    spots: Levels  # [S, 3]
    fine: Levels | None  # [FINE_SIDE, FINE_SIDE] brightness; None if the photo is small, or only remembered by a copy

    @classmethod
    def of(cls, image: Image.Image, unit_boxes: NDArray[np.floating]) -> "ReducedPhoto":
        """Reduce an image that was just opened. `unit_boxes` [N, 4] are in fractions of its upright size."""
        is_small = min(image.size) < _LEAST_SIDE_FOR_SPOTS
        coarse, fine_image = _grids(image)
        grey, blue, red = coarse.convert("YCbCr").split()
        colours = [band.reduce(GREY_SIDE // COLOUR_SIDE) for band in (blue, red)]
        means = np.asarray(grey.reduce(GREY_SIDE // MEAN_SIDE)).flatten()
        cells = np.concatenate([np.asarray(band) for band in (grey, *colours)], axis=None)
        if is_small:
            return cls(means, cells, spots=np.zeros((0, 3), dtype=np.uint8), fine=None)
        fine = np.asarray(fine_image.convert("L"))
        return cls(means, cells, _spots(fine, unit_boxes), fine)

    def stored(self) -> StoredPhoto:
        return StoredPhoto(self.means.tobytes() + (self.cells % WRAP).tobytes(), self.spots.tobytes())

    def cell_contrast(self) -> Levels:
        """[CELLS] the contrast around each cell, within its own band."""
        grey = self.cells[: GREY_SIDE**2].reshape(GREY_SIDE, GREY_SIDE)
        blue, red = self.cells[GREY_SIDE**2 :].reshape(2, COLOUR_SIDE, COLOUR_SIDE)
        return np.concatenate([contrast(band) for band in (grey, blue, red)], axis=None)


def sampled_means(picture: Image.Image) -> Levels:
    """[MEANS] an estimate of a decoded RGB picture's means, which takes a millisecond at any size."""
    sample = picture.resize((_DECODED_SIDE, _DECODED_SIDE), Image.Resampling.NEAREST).convert("L")
    grey = sample.resize((GREY_SIDE, GREY_SIDE), _SMOOTH)
    return np.asarray(grey.reduce(GREY_SIDE // MEAN_SIDE)).flatten()


def contrast(grid: Levels) -> Levels:
    """For each cell of a grid, the brightest less the darkest of the 3×3 cells around it."""
    height, width = grid.shape
    padded = np.pad(grid, 1, mode="edge")
    shifted = [padded[down : down + height, right : right + width] for down in range(3) for right in range(3)]
    return np.ptp(shifted, axis=0)


def as_levels(content: bytes) -> Levels:
    return np.frombuffer(content, dtype=np.uint8)


def _grids(image: Image.Image) -> tuple[Image.Image, Image.Image]:
    """The upright image in RGB, at GREY_SIDE and at FINE_SIDE."""
    coarse_size = (GREY_SIDE, GREY_SIDE)
    fine_size = (FINE_SIDE, FINE_SIDE)
    # A HEIC file's draft is its embedded preview, which differs from the photo by more than a copy does.
    is_jpeg = image.format in ("JPEG", "MPO")
    draft = image.draft("RGB", (_DECODED_SIDE, _DECODED_SIDE)) if is_jpeg else None
    if draft is None:
        upright = to_rgb(image)
        return upright.resize(coarse_size, _SMOOTH), upright.resize(fine_size, _SMOOTH, reducing_gap=3)
    # The last pixels of a JPEG that is decoded at a fraction of its size are partial. The box says where it ends.
    _, box = draft
    return to_rgb(image.resize(coarse_size, _SMOOTH, box=box)), to_rgb(image.resize(fine_size, _SMOOTH, box=box))


def _spots(fine: Levels, unit_boxes: NDArray[np.floating]) -> Levels:
    """[S, 3] the row, column and brightness of the fine cells at the centre and the sides of each box."""
    starts = unit_boxes[:, None, :2]  # [N, 1, 2]
    ends = unit_boxes[:, None, 2:]
    points = (starts + _SPOTS_IN_BOX * (ends - starts)).reshape(-1, 2)  # [5 N, 2]
    places = (points * FINE_SIDE).clip(0, FINE_SIDE - 1).astype(np.uint8)
    columns, rows = np.unique(places, axis=0).T
    return np.stack([rows, columns, fine[rows, columns]], axis=1)
