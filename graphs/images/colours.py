"""Colour images of 16 bits a channel, of which Pillow decodes only the high byte.

That serves an image that uses the whole range, but one that holds 10 or 12 bits would be nearly black. Such an image is
decoded again by OpenCV, and scaled as a deep grey one is. sgg/export/predict.py has no OpenCV, and refuses it.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, TiffImagePlugin

from graphs.images.greys import INTEGER_WHITES, LEAST_SHARE_OF_WHITE, OUTLIER_SHARE, black_and_white

_TIFF_SEPARATE_PLANES = 2
_CANNOT_SCALE = (
    "its 16-bit colour values use only part of their range, and are stored in a form that cannot be scaled; "
    "convert it to 8 bits"
)


def scale_deep_colours(stored: Image.Image, file: Path | str | bytes) -> None:
    """Replace the pixels of an image that was just opened from `file`, if they use only part of their 16 bits."""
    if not _is_deep_colour(stored):
        return
    high_bytes = np.asarray(stored)[..., :3]  # [H, W, 3]
    if np.quantile(high_bytes, 1 - OUTLIER_SHARE, method="nearest") >= LEAST_SHARE_OF_WHITE * 255:
        return

    # OpenCV misreads some TIFFs without a word. Pillow's high bytes show that, unless they are all zero.
    if stored.format == "TIFF" and stored.getexif().get(ExifTags.Base.PlanarConfiguration) == _TIFF_SEPARATE_PLANES:
        raise ValueError(_CANNOT_SCALE)
    values = _decoded_by_opencv(file)
    colours = values[..., 2::-1]  # [H, W, 3] in RGB order
    if not np.array_equal(colours >> 8, high_bytes):
        raise ValueError(_CANNOT_SCALE)

    stored.paste(_scaled(colours))  # in place, so that the tags stay with the pixels
    if stored.has_transparency_data and values.shape[2] == 4:
        stored.putalpha(_scaled(values[..., 3]))  # on its own scale: beside 12-bit colours, opaque is 4,095 or 65,535


def _is_deep_colour(stored: Image.Image) -> bool:
    """From the header alone. A PNG's `tile` names the stored form, such as "RGB;16B", until it is decoded."""
    if stored.mode not in ("RGB", "RGBA"):
        return False
    if isinstance(stored, TiffImagePlugin.TiffImageFile):
        return 16 in stored.tag_v2.get(ExifTags.Base.BitsPerSample, ())
    return isinstance(stored, PngImagePlugin.PngImageFile) and any(";16" in str(tile.args) for tile in stored.tile)


def _decoded_by_opencv(file: Path | str | bytes) -> np.ndarray:
    """[H, W, 3 or 4] in 16 bits, blue first. Like Pillow, OpenCV turns a TIFF upright, and not a PNG."""
    import cv2

    content = file if isinstance(file, bytes) else Path(file).read_bytes()
    with suppress(cv2.error):
        values = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
        if values is not None and values.dtype == np.uint16:
            return values
    raise ValueError(_CANNOT_SCALE)


def _scaled(values: np.ndarray) -> Image.Image:
    """16-bit values in 8 bits. All channels share one scale, so that the colours stay as they are."""
    _, white = black_and_white(values, INTEGER_WHITES)
    level_of_value = np.rint(np.arange(2**16).clip(max=white) / white * 255).astype(np.uint8)
    return Image.fromarray(level_of_value[values])
