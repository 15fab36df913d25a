"""`python predict.py PHOTO` prints the photo's scene graph, as one line of a graph file.

It needs onnxruntime 1.32 or newer, NumPy and Pillow, and `model.onnx` beside it.
"""

import argparse
import json
import mimetypes
import os
import struct
import warnings
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when ONNX Runtime starts

MAX_PIXELS = 120_000_000
TURNS = ("FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90")
ANIMATED_FORMATS = ("GIF", "WEBP", "PNG", "AVIF")  # not MPO, whose further images are a camera's previews

# An image of more than 8 bits does not say which value is white, so its own values tell.
INTEGER_WHITES = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
FLOAT_WHITES = (1, 255)
LEAST_SHARE_OF_WHITE = 0.25  # an image that stays below this share of a usual white is on another scale
OUTLIER_SHARE = 1e-4  # so that a sensor's few hot pixels do not set the scale
NO_DATA = 1e30  # maps mark missing pixels with float32's extremes

TIFF_UNSIGNED = (1,)
TIFF_WHITE_IS_ZERO = 0
TIFF_PREVIEW_OR_MASK = 0b101  # bits of the tag NewSubfileType


def read_image(path: Path) -> Image.Image:
    """A still image in 8-bit RGB, upright by EXIF, with white behind what is transparent."""
    image = open_image(path)
    with image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"more than the limit of {MAX_PIXELS:,} pixels")
        if has_several_frames(image):
            raise ValueError("it has several frames or pages; save each as its own image")
        if is_deep_colour(image) and not uses_whole_range(image):
            raise ValueError(
                "its 16-bit colour values use only part of their range, which Pillow would read as nearly black; "
                "convert it to 8 bits, or use `sgg predict`"
            )
        image.load()  # this turns a TIFF upright
        try:
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        except (SyntaxError, struct.error):  # viewers pass over damaged tags
            orientation = 1
        if image.mode.startswith(("I", "F")):
            image = to_8_bits(image)
        if turn := dict(enumerate(TURNS, start=2)).get(orientation):
            image = image.transpose(Image.Transpose[turn])
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")


def open_image(path: Path) -> Image.Image:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            return Image.open(path)
    except UnidentifiedImageError:
        media_type = mimetypes.guess_type(path)[0] or ""
        if media_type.startswith("video/"):
            raise ValueError("a video, but only still images are read; save its frames first") from None
        raise


def has_several_frames(image: Image.Image) -> bool:
    """Whether it is an animation, or a TIFF with a second page that is not a smaller copy or a mask of the first."""
    if not getattr(image, "is_animated", False):
        return False
    if image.format != "TIFF":
        return image.format in ANIMATED_FORMATS
    with suppress(EOFError, SyntaxError, TypeError):  # the end, a kind of page that is no picture, or a damaged one
        for page in count(1):
            image.seek(page)
            if not image.getexif().get(ExifTags.Base.NewSubfileType, 0) & TIFF_PREVIEW_OR_MASK:
                return True
    image.seek(0)
    return False


def is_deep_colour(image: Image.Image) -> bool:
    """From the header alone. A PNG's `tile` names the stored form, such as "RGB;16B", until it is decoded."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return 16 in image.tag_v2.get(ExifTags.Base.BitsPerSample, ())
    return isinstance(image, PngImagePlugin.PngImageFile) and any(";16" in str(tile.args) for tile in image.tile)


def uses_whole_range(image: Image.Image) -> bool:
    """Whether a 16-bit colour image is bright enough in its high bytes, which are all that Pillow decodes."""
    high_bytes = np.asarray(image)[..., :3]  # [H, W, 3]
    return bool(np.quantile(high_bytes, 1 - OUTLIER_SHARE, method="nearest") >= LEAST_SHARE_OF_WHITE * 255)


def to_8_bits(image: Image.Image) -> Image.Image:
    """A grey image of integers or floats, which Pillow would clip and not scale. NaN becomes black."""
    tiff_tags = getattr(image, "tag_v2", None)
    values = np.asarray(image)
    if tiff_tags and image.mode == "I" and tiff_tags.get(ExifTags.Base.SampleFormat, TIFF_UNSIGNED) == TIFF_UNSIGNED:
        values = values.view(np.uint32)  # Pillow takes all 32-bit integers for signed
    values = values.astype(np.float32)
    has_value = np.abs(values) < NO_DATA
    black, white = black_and_white(values[has_value], FLOAT_WHITES if image.mode == "F" else INTEGER_WHITES)

    values[~has_value] = black
    levels = np.rint((values.clip(black, white) - black) / (white - black) * 255).astype(np.uint8)
    if tiff_tags and tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == TIFF_WHITE_IS_ZERO:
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


def overflows(product: Any) -> bool:
    """Whether this CPU gets an 8-bit matrix product wrong, as x86 without VNNI does."""
    (sums,) = product.run(None, {"a": np.full((64, 64), 255, np.uint8), "b": np.full((64, 64), 127, np.int8)})
    return bool((sums != 64 * 255 * 127).any())


class Model:
    """Load it once, and call it with each photo's path."""

    def __init__(self) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        load = partial(onnxruntime.InferenceSession, providers=["CPUExecutionProvider"])
        path = str(Path(__file__).with_name("model.onnx"))
        self.session = load(path)
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.about = json.loads(metadata["names.json"])
        if "product" in metadata and overflows(load(bytes.fromhex(metadata["product"]))):
            options = onnxruntime.SessionOptions()
            options.add_session_config_entry("session.x64quantprecision", "1")  # exact, but slower on any x86 CPU
            self.session = load(path, options)

    def __call__(self, path: "Path | str") -> dict[str, Any]:
        path = Path(path)
        image = read_image(path)
        classes = self.about["classes"]
        predicates = self.about["predicates"]
        inputs = {"pixels": self.pixels(image), "size": np.array(image.size, dtype=np.int64)}
        boxes, labels, scores, *relations = (part.tolist() for part in self.session.run(None, inputs))
        return {
            "id": path.stem if path.stem.strip() else path.name,
            "image": str(path.absolute()),
            "width": image.width,
            "height": image.height,
            "objects": [
                {"label": classes[label], "box": [round(edge, 2) for edge in box], "score": score}
                for box, label, score in zip(boxes, labels, scores, strict=True)
            ],
            "relations": [
                {"subject": first, "predicate": predicates[kind], "object": second, "score": own, "triplet_score": full}
                for (first, second), kind, own, full in zip(*relations, strict=True)
            ],
        }

    def pixels(self, image: Image.Image) -> np.ndarray:
        """[1, 3, side, side] in 8 bits: stretched or, with `pad`, black at its right and bottom."""
        side = self.about["side"]
        low, high = self.about["aspects"]
        if not low <= image.width / image.height <= high:
            raise ValueError(
                f"its width must be {low:.2g} to {high:.2g} times its height; cut it into parts, or use `sgg predict`"
            )
        size = np.array(image.size, dtype=np.float32)
        extent = size / size.max() if self.about["pad"] else np.ones(2)
        width, height = (max(round(side * share), 1) for share in extent)
        square = Image.new("RGB", (side, side))
        square.paste(image.resize((width, height), Image.Resampling.BICUBIC))
        return np.asarray(square).transpose(2, 0, 1)[None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo")
    photo = parser.parse_args().photo
    model = Model()
    try:
        print(json.dumps(model(photo)))
    except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError) as error:
        parser.exit(2, f"error: {photo!r}: {error}\n")


if __name__ == "__main__":
    main()
