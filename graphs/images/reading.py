"""Reading images as a viewer shows them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from graphs.core.graph_set import GraphSet
from graphs.errors import InputError, raise_faults
from graphs.support.console import note, progress, some

MAX_PIXELS = 120_000_000
IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif"})


def read_image(path: Path | str) -> Image.Image:
    """The image in 8-bit RGB, upright by its EXIF orientation, with white behind what is transparent."""
    with _opened(path) as stored:
        return to_rgb(stored)


def to_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit greys, not scale them
        image = Image.fromarray((np.asarray(image).clip(0, 2**16 - 1) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def upright_size(path: Path | str) -> tuple[int, int]:
    """The width and height that `read_image` gives, from the file's header."""
    with _opened(path) as stored:
        # Pillow gives the upright size of a TIFF, but the stored size of the other formats.
        turned = stored.format != "TIFF" and stored.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (stored.height, stored.width) if turned else stored.size


def with_image_sizes(graphs: GraphSet) -> GraphSet:
    """Check that every graph's image opens and has the size stated, and fill in the sizes left out."""
    graphs, faults = sized_images(graphs)
    raise_faults(list(faults.values()), "images cannot be used")
    return graphs


def sized_images(graphs: GraphSet) -> tuple[GraphSet, dict[int, str]]:
    """The graphs with the sizes that their images' headers give, and a message for each row where that fails."""
    sizes, faults = graphs.image_size.tolist(), {}
    for index, path in enumerate(graphs.image_path):
        try:
            sizes[index] = _checked_size(path, *sizes[index])
        except InputError as error:
            faults[index] = f"{graphs.place(index)}: {error}"
    return replace(graphs, image_size=torch.tensor(sizes, dtype=torch.long).view(-1, 2)), faults


def _checked_size(path: str, width: int, height: int) -> tuple[int, int]:
    if not path:
        raise InputError("names no image")
    size = upright_size(path)
    if width not in (0, size[0]) or height not in (0, size[1]):
        cause = "boxes must be in the upright frame" if (height, width) == size else "was the image resized?"
        raise InputError(f"the size given is {width}×{height}, but {path} shows as {size[0]}×{size[1]}; {cause}")
    return size


def with_true_sizes(graphs: GraphSet, *, keep_stated: bool = False) -> GraphSet:
    """Take the size of every image that opens from the image. Commands that need the others report them.

    Args:
        keep_stated: Fill in only the sizes that are left out.
    """
    sizes, corrected = graphs.image_size.tolist(), []
    for index, path in enumerate(progress(graphs.image_path, "Reading image sizes")):
        stated = sizes[index]
        if not (keep_stated and all(stated)) and Path(path).is_file():
            with suppress(InputError):
                sizes[index] = list(upright_size(path))
            if all(stated) and stated != sizes[index]:
                corrected.append(graphs.image_id[index])
    if corrected:
        note(f"{graphs.source}: the image's own size replaces the stored one for {some(corrected)}")
    return replace(graphs, image_size=torch.tensor(sizes, dtype=torch.long).view(-1, 2))


@contextmanager
def _opened(path: Path | str) -> Iterator[Image.Image]:
    too_large = InputError(f"{path}: more than the limit of {MAX_PIXELS:,} pixels")
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(path)
        with image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except FileNotFoundError:
        raise InputError(f"{path}: no such image; --images says where a dataset's images are") from None
    except UnidentifiedImageError:
        raise InputError(f"{path}: not an image, or empty") from None
    except (OSError, SyntaxError) as error:
        raise InputError(f"{path}: unreadable image: {error}") from None
