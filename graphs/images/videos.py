"""Telling videos, animations and stacks of pages from still images."""

import re
from contextlib import suppress
from itertools import count
from pathlib import Path

from PIL import ExifTags, Image

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".mpg", ".mpeg", ".mts", ".m2ts", ".ogv"}
)
IS_A_VIDEO = "a video, but only still images are read; save its frames first, as `ffmpeg -i VIDEO %05d.jpg` does"

_VIDEO_START = re.compile(
    rb"....ftyp(iso|mp4|avc1|M4V|qt  |3g|dash)"  # MP4 and QuickTime; HEIC and AVIF have other brands
    rb"|\x1a\x45\xdf\xa3"  # Matroska and WebM
    rb"|RIFF....AVI ",
    re.DOTALL,
)
_START_LENGTH = 12
# The further images of an MPO or HEIC file are previews, depth maps or other takes of the photo that it names as main.
_ANIMATED_FORMATS = ("GIF", "WEBP", "PNG", "AVIF")
_TIFF_PREVIEW_OR_MASK = 0b101  # bits of the tag NewSubfileType


def is_video(file: Path | str | bytes) -> bool:
    """Whether a file that is no image, or its content, is a video, by its first bytes or its extension."""
    if isinstance(file, bytes):
        return bool(_VIDEO_START.match(file))
    with Path(file).open("rb") as stream:
        start = stream.read(_START_LENGTH)
    return is_video(start) or (bool(start) and Path(file).suffix.lower() in VIDEO_SUFFIXES)


def has_several_frames(image: Image.Image) -> bool:
    """Whether an image that was just opened is an animation or a TIFF of several pages."""
    if image.format == "TIFF":
        return _has_second_page(image)
    return image.format in _ANIMATED_FORMATS and getattr(image, "is_animated", False)


def stands_at_first_frame(image: Image.Image) -> bool:
    """Whether a caller's image is the first of several frames. This never seeks, which would undo edits to it."""
    if image.tell() != 0:
        return False
    if image.format == "GIF":  # only seeking counts its frames, but a still one has no use for timing
        return "loop" in image.info or bool(image.info.get("duration"))
    return image.format in (*_ANIMATED_FORMATS, "TIFF") and getattr(image, "is_animated", False)


def _has_second_page(tiff: Image.Image) -> bool:
    """Scanners and maps store smaller copies of their one image as further pages, which do not count."""
    if not getattr(tiff, "is_animated", False):
        return False
    found = False
    with suppress(EOFError, SyntaxError, TypeError):  # the end, a kind of page that is no picture, or a damaged one
        for page in count(1):
            tiff.seek(page)
            if not tiff.getexif().get(ExifTags.Base.NewSubfileType, 0) & _TIFF_PREVIEW_OR_MASK:
                found = True
                break
    tiff.seek(0)
    return found
