"""How a corrupted copy remembers the photo that it was made from.

It holds that photo's fingerprint twice. The one in the image's EXIF tags goes wherever the file goes. The one among
the graph's keys stays when the file is missing, or another program has restored the image.
"""

import base64
import json
import struct
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image

from graphs.datasets.fingerprints.photos import CELLS, FINE_SIDE, MEANS, ReducedPhoto, as_levels
from graphs.errors import InputError

SOURCE_KEY = "source_fingerprint"
_TAG = ExifTags.Base.ImageDescription
_TAG_PREFIX = f"{SOURCE_KEY} "


def source_keys(source: ReducedPhoto | None) -> dict[str, str]:
    """The keys to add to a copy's graph."""
    return {} if source is None else {SOURCE_KEY: _as_text(source)}


def source_tags(source: ReducedPhoto | None) -> Image.Exif:
    """The tags with which to save a copy's image."""
    tags = Image.Exif()
    if source is not None:
        tags[_TAG] = _TAG_PREFIX + _as_text(source)
    return tags


def source_in_keys(extras: str) -> ReducedPhoto | None:
    """The source that a graph's own keys remember."""
    if SOURCE_KEY not in extras:  # spares parsing
        return None
    text = json.loads(extras).get(SOURCE_KEY)
    return None if text is None else _from_text(text)


def source_in_tags(image: Image.Image) -> ReducedPhoto | None:
    """The source that an opened image remembers."""
    if image.format == "PNG" and "exif" not in image.info:  # Pillow would decode all of it to look for tags at its end
        return None
    if image.format not in ("PNG", "TIFF", "WEBP"):  # `corrupt` writes tags into no other
        return None
    with suppress(InputError, SyntaxError, struct.error):  # damaged tags are passed over, as viewers do
        text = image.getexif().get(_TAG)
        if isinstance(text, str) and text.startswith(_TAG_PREFIX):
            return _from_text(text.removeprefix(_TAG_PREFIX))
    return None


def _as_text(photo: ReducedPhoto) -> str:
    return base64.b64encode(photo.means.tobytes() + photo.cells.tobytes() + photo.spots.tobytes()).decode()


def _from_text(text: str) -> ReducedPhoto:
    damaged = InputError(f"its {SOURCE_KEY} is damaged; it must stay as `corrupt` wrote it")
    try:
        means, cells, spots = np.split(as_levels(base64.b64decode(text, validate=True)), [MEANS, MEANS + CELLS])
        spots = spots.reshape(-1, 3)
    except (TypeError, ValueError):
        raise damaged from None
    if len(cells) != CELLS or (spots[:, :2] >= FINE_SIDE).any():
        raise damaged
    return ReducedPhoto(means, cells, spots, fine=None)
