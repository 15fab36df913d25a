"""Reading images as a viewer shows them."""

import io
import math
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import torch
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError
from pillow_heif import register_heif_opener

from graphs.core.frames import misfit_boxes
from graphs.core.graph_set import GraphSet
from graphs.errors import InputError, raise_faults
from graphs.images.colours import scale_deep_colours
from graphs.images.greys import is_deep_grey, to_8_bits
from graphs.images.videos import IS_A_VIDEO, has_several_frames, is_video
from graphs.support.console import note, progress, some

register_heif_opener()

MAX_PIXELS = 120_000_000
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".jfi", ".pjpeg", ".pjp", ".mpo", ".jp2", ".heic", ".heif", ".hif"}
    | {".png", ".apng", ".webp", ".gif", ".bmp", ".dib", ".tif", ".tiff", ".avif", ".ppm", ".pgm", ".pbm", ".pnm"}
)
_TURN_OF_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_HOLD_ORIENTATION = ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp")


def read_image(path: Path | str | bytes) -> Image.Image:
    """An image file, or its content, in 8-bit RGB, upright by EXIF, with white behind what is transparent."""
    with opened_image(path) as stored:
        scale_deep_colours(stored, path)
        return to_rgb(stored)


def to_rgb(image: Image.Image) -> Image.Image:
    """`read_image` for an image in memory, which stays as it is. Of 16-bit colours, it holds only the high byte."""
    image.load()  # this turns a TIFF upright
    turn = _TURN_OF_ORIENTATION.get(_orientation(image))
    if is_deep_grey(image):
        image = to_8_bits(image)
    # Not ImageOps.exif_transpose: it writes the tags back, which fails on those of some cameras.
    if turn is not None:
        image = image.transpose(turn)
        image.info = {key: value for key, value in image.info.items() if key not in _HOLD_ORIENTATION}
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def upright_size(path: Path | str) -> tuple[int, int]:
    """The width and height that `read_image` gives, from the file's header."""
    with opened_image(path) as stored:
        return (stored.height, stored.width) if _is_sideways(stored) else stored.size


def with_image_sizes(graphs: GraphSet) -> GraphSet:
    """Check that every graph's image opens, has the size stated and fits the boxes, and fill in the sizes left out."""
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
    graphs = replace(graphs, image_size=torch.tensor(sizes, dtype=torch.long).view(-1, 2))
    misfits = {index: f"{graphs.place(index)}: {cause}" for index, cause in misfit_boxes(graphs).items()}
    return graphs, dict(sorted((misfits | faults).items()))


def with_true_sizes(graphs: GraphSet, *, keep_stated: bool = False, wrong_share: float = 0) -> GraphSet:
    """Take the size of every image that opens from the image. Commands that need the others report them.

    Args:
        keep_stated: Fill in only the sizes that are left out.
        wrong_share: The share of stated sizes that may be wrong. Beyond it, the boxes are taken to be wrong too.
    """
    sizes, opened, sideways, resized = graphs.image_size.tolist(), 0, [], {}
    for index, path in enumerate(progress(graphs.image_path, "Reading image sizes")):
        stated = tuple(sizes[index])
        if not (keep_stated and all(stated)) and Path(path).is_file():
            with suppress(InputError), opened_image(path) as stored:
                sizes[index] = size = (stored.height, stored.width) if _is_sideways(stored) else stored.size
                opened += 1
                if all(stated) and stated != size:
                    fault = f"{graphs.place(index)}: {_other_size(path, stated, size)}"
                    if _is_sideways(stored) and stated == stored.size:
                        sideways.append(fault)
                    else:
                        resized[graphs.image_id[index]] = fault
    too_many = len(resized) > math.ceil(wrong_share * opened)
    raise_faults([*sideways, *(resized.values() if too_many else ())], "images do not have the size given")
    if resized:
        note(f"{graphs.source}: the image's own size replaces the stored one for {some(list(resized))}")
    return replace(graphs, image_size=torch.tensor(sizes, dtype=torch.long).view(-1, 2))


def _checked_size(path: str, width: int, height: int) -> tuple[int, int]:
    if not path:
        return width, height
    size = upright_size(path)
    if width not in (0, size[0]) or height not in (0, size[1]):
        raise InputError(_other_size(path, (width, height), size))
    return size


def _other_size(path: str, stated: tuple[int, ...], size: tuple[int, int]) -> str:
    turned = stated == size[::-1]
    cause = "boxes must be in the upright frame, with EXIF rotation applied" if turned else "was the image resized?"
    return f"the size given is {stated[0]}×{stated[1]}, but {path} shows as {size[0]}×{size[1]}; {cause}"


def _orientation(image: Image.Image) -> int:
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, struct.error):  # viewers pass over damaged tags
        return 1


def _is_sideways(stored: Image.Image) -> bool:
    """Pillow gives the upright size of a TIFF, but the stored size of the other formats."""
    return stored.format != "TIFF" and _orientation(stored) in (5, 6, 7, 8)


@contextmanager
def opened_image(file: Path | str | bytes) -> Iterator[Image.Image]:
    """A still image that is not decoded yet. What goes wrong with it, also while it is open, raises `InputError`."""
    path = f"the {len(file):,} bytes given" if isinstance(file, bytes) else file
    too_large = InputError(f"{path}: more than the limit of {MAX_PIXELS:,} pixels")
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(file) if isinstance(file, bytes) else file)
        with image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            if has_several_frames(image):
                kind = "a TIFF of several pages" if image.format == "TIFF" else f"an animated {image.format}"
                raise InputError(f"{path}: {kind}, but only still images are read; save each frame as its own image")
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except FileNotFoundError:
        raise InputError(f"{path}: no such image") from None
    except UnidentifiedImageError:
        raise InputError(f"{path}: {_why_unidentified(file)}") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:  # the last three are libheif's
        raise InputError(f"{path}: unreadable image: {error}") from None


def _why_unidentified(file: Path | str | bytes) -> str:
    if is_video(file):
        return IS_A_VIDEO
    with io.BytesIO(file) if isinstance(file, bytes) else Path(file).open("rb") as stream:
        is_tiff = stream.read(4) in TiffImagePlugin.PREFIXES
    if is_tiff:
        return "a TIFF that is damaged, or holds 64-bit or colour floats or further bands; convert it to 8 bits"
    return "not an image, or empty"


def require_images(graphs: GraphSet, reason: str) -> GraphSet:
    """This set, if every graph names an image."""
    if "" in graphs.image_path:
        raise InputError(f"{graphs.place(graphs.image_path.index(''))}: names no image, {reason}")
    return graphs


def with_present_images(graphs: GraphSet) -> GraphSet:
    """A graph whose image is not on disk becomes a graph without one."""
    paths = [path if Path(path).is_file() else "" for path in graphs.image_path]
    if lost := paths.count("") - graphs.image_path.count(""):
        note(f"{graphs.source}: {lost:,} of {len(graphs):,} graphs go without their missing images")
    return replace(graphs, image_path=paths)
