"""`python predict.py PHOTO` prints the photo's scene graph, as one line of a graph file.

It needs onnxruntime 1.32 or newer, NumPy and Pillow, and `model.onnx` beside it.
"""

import argparse
import json
import os
import struct
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when ONNX Runtime starts

MAX_PIXELS = 120_000_000
TURNS = ("FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90")


def read_image(path: Path) -> Image.Image:
    """In 8-bit RGB, upright by EXIF, with white behind what is transparent."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        image: Image.Image = Image.open(path)
    with image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"more than the limit of {MAX_PIXELS:,} pixels")
        image.load()  # this turns a TIFF upright
        try:
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        except (SyntaxError, struct.error):  # viewers pass over damaged tags
            orientation = 1
        if turn := dict(enumerate(TURNS, start=2)).get(orientation):
            image = image.transpose(Image.Transpose[turn])
        if image.mode.startswith("I"):  # Pillow would clip 16-bit greys, not scale them
            image = Image.fromarray((np.asarray(image).clip(0, 2**16 - 1) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")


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
        self.session = load(path := str(Path(__file__).with_name("model.onnx")))
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.about = json.loads(metadata["names.json"])
        if "product" in metadata and overflows(load(bytes.fromhex(metadata["product"]))):
            options = onnxruntime.SessionOptions()
            options.add_session_config_entry("session.x64quantprecision", "1")  # exact, but slower on any x86 CPU
            self.session = load(path, options)

    def __call__(self, path: "Path | str") -> dict[str, Any]:
        image, classes, predicates = read_image(path := Path(path)), self.about["classes"], self.about["predicates"]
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
        side, (low, high), size = self.about["side"], self.about["aspects"], np.array(image.size, dtype=np.float32)
        if not low <= image.width / image.height <= high:
            raise ValueError(
                f"its width must be {low:.2g} to {high:.2g} times its height; cut it into parts, or use `sgg predict`"
            )
        extent = size / size.max() if self.about["pad"] else np.ones(2)
        width, height = (max(round(side * share), 1) for share in extent)
        square = Image.new("RGB", (side, side))
        square.paste(image.resize((width, height), Image.Resampling.BICUBIC))
        return np.asarray(square).transpose(2, 0, 1)[None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo")
    photo, model = parser.parse_args().photo, Model()
    try:
        print(json.dumps(model(photo)))
    except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError) as error:
        parser.exit(2, f"error: {photo!r}: {error}\n")


if __name__ == "__main__":
    main()
