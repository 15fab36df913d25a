"""Grey images of more than 8 bits, which Pillow would clip and not scale.

Such a file does not say which value is white: a camera stores 12 bits in 16, and floats run to 1, to 255 or to
anything else. The image's own values tell. sgg/export/predict.py repeats this for machines without the package.
"""

import numpy as np
from PIL import ExifTags, Image

INTEGER_WHITES = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_FLOAT_WHITES = (1, 255)
LEAST_SHARE_OF_WHITE = 0.25  # an image that stays below this share of a usual white is on another scale
OUTLIER_SHARE = 1e-4  # so that a sensor's few hot pixels do not set the scale
_NO_DATA = 1e30  # maps mark missing pixels with float32's extremes
_TIFF_UNSIGNED = (1,)
_TIFF_WHITE_IS_ZERO = 0


def is_deep_grey(image: Image.Image) -> bool:
    """Whether the pixels are 16-bit or 32-bit integers, or floats."""
    return image.mode.startswith(("I", "F"))


def to_8_bits(image: Image.Image) -> Image.Image:
    """A deep grey image in 8 bits. Pixels without a value, such as NaN, become black."""
    tiff_tags = getattr(image, "tag_v2", None)
    values = np.asarray(image)
    if tiff_tags and image.mode == "I" and tiff_tags.get(ExifTags.Base.SampleFormat, _TIFF_UNSIGNED) == _TIFF_UNSIGNED:
        values = values.view(np.uint32)  # Pillow takes all 32-bit integers for signed
    values = values.astype(np.float32)
    has_value = np.abs(values) < _NO_DATA
    black, white = black_and_white(values[has_value], _FLOAT_WHITES if image.mode == "F" else INTEGER_WHITES)

    values[~has_value] = black
    levels = np.rint((values.clip(black, white) - black) / (white - black) * 255).astype(np.uint8)
    if tiff_tags and tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == _TIFF_WHITE_IS_ZERO:
        levels = 255 - levels
    return Image.fromarray(levels)


def black_and_white(values: np.ndarray, usual_whites: tuple[int, ...]) -> tuple[float, float]:
    """Black is 0, or the darkest value if that is negative. White is a usual one that fits, or else the brightest."""
    if not values.size:
        return 0, 1
    darkest, brightest = np.quantile(values, [OUTLIER_SHARE, 1 - OUTLIER_SHARE], method="nearest").tolist()
    black = min(darkest, 0)
    for white in usual_whites:
        if LEAST_SHARE_OF_WHITE * white <= brightest <= white:
            return black, white
    return (black, brightest) if brightest > black else (black, 1)
