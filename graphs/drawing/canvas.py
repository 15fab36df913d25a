"""A sheet to draw on, in points, with y downwards. It uses matplotlib, but neither pyplot nor the user's settings."""

import base64
import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch, PathPatch
from matplotlib.path import Path
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D
from PIL import Image

from graphs.drawing.fonts import font_families, noting_missing_glyphs
from graphs.drawing.layout import Point, Rect, Size

INK, MUTED, TINT = "#1f2933", "#66727f", "#f1f3f6"
PIXELS_PER_POINT = 2
MAX_PIXELS = 40_000_000
DASHES = (0, (3, 2))
_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "sgg", "text.hinting": "none", "text.parse_math": False}
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_STAND_IN = re.compile(rb'<image [^>]*transform="([^"]+)"[^>]*/>')
_SVG_PHOTO = (
    b'<image width="1" height="1" preserveAspectRatio="none" transform="%b" xlink:href="data:image/jpeg;base64,%b"/>'
)


@dataclass(frozen=True)
class Text:
    words: str
    size: float = 11
    colour: str = INK
    bold: bool = False

    @property
    def width(self) -> float:
        return _width(self.words, self.size, self.bold)


def shortened(words: str, most: int = 32) -> str:
    """Users' text as one line of at most `most` characters, all of which XML allows."""
    words = " ".join(words.split())
    words = words if len(words) <= most else f"{words[: most - 1]}…"
    return _NOT_TEXT.sub("\ufffd", words)


class Canvas:
    """Becomes a file of the `kind` "png" or "svg"."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._svg_photos: list[bytes] = []
        self._figure = Figure()
        self._axes = self._figure.add_axes((0, 0, 1, 1))
        self._axes.set_axis_off()
        self._transform = self._axes.transData

    @contextmanager
    def moved(self, x: float, y: float) -> Iterator[None]:
        """Draw with the origin at (x, y)."""
        before = self._transform
        self._transform = Affine2D().translate(x, y) + before
        yield
        self._transform = before

    def text(self, text: Text, left: float, middle: float) -> None:
        # Anchored at its centre, it stays in its frame when an SVG viewer picks a narrower font.
        x, baseline = left + text.width / 2, middle + 0.34 * text.size
        font = _font(text.size, text.bold)
        self._axes.text(x, baseline, text.words, font=font, color=text.colour, ha="center", **self._placed())

    def rect(
        self, at: Rect, *, fill: str = "none", line: str = "none", width: float = 1, radius: float = 0, **style: Any
    ) -> None:
        shape = f"round,pad=0,rounding_size={radius}" if radius else "square,pad=0"
        style |= self._placed()
        self._axes.add_artist(
            FancyBboxPatch((at.left, at.top), at.width, at.height, shape, fc=fill, ec=line, lw=width, **style)
        )

    def line(self, points: list[Point], *, colour: str, width: float, dashed: bool, arrow: bool) -> None:
        """A level stretch, a smooth step and another level stretch, through four points."""
        start, (x1, y1), (x2, y2), (x3, _) = points
        head = math.copysign(5 + width, x2 - x1) if arrow else 0
        x2 -= head
        bend = [((x1 + x2) / 2, y1), ((x1 + x2) / 2, y2), (x2, y2)]
        codes = [Path.MOVETO, Path.LINETO, *[Path.CURVE4] * 3, Path.LINETO]
        path = Path([start, (x1, y1), *bend, (x3 - head, y2)], codes)
        style = DASHES if dashed else "solid"
        self._axes.add_artist(PathPatch(path, fill=False, ec=colour, lw=width, ls=style, **self._placed()))
        if arrow:
            tip = Path([(x3, y2), (x3 - head, y2 - head / 2), (x3 - head, y2 + head / 2), (x3, y2)], closed=True)
            self._axes.add_artist(PathPatch(tip, fc=colour, lw=0, **self._placed()))

    def photo(self, image: Image.Image, size: Size) -> None:
        pixels = [max(1, round(side * PIXELS_PER_POINT)) for side in size]
        image = image.resize((pixels[0], pixels[1]), Image.Resampling.LANCZOS, reducing_gap=3)
        if self._kind == "svg":
            # matplotlib would embed a PNG, which is slow and large. It places one pixel, and `encoded` swaps that.
            jpeg = io.BytesIO()
            image.save(jpeg, "JPEG", quality=80)
            self._svg_photos.append(base64.b64encode(jpeg.getvalue()))
            image = Image.new("RGB", (1, 1))
        extent = (0, size[0], size[1], 0)
        self._axes.imshow(
            image, extent=extent, aspect="auto", interpolation="none", transform=self._transform, clip_on=False
        )

    def encoded(self, size: Size) -> bytes:
        """The file's content, with the sheet cut to `size`."""
        width, height = map(math.ceil, size)
        self._figure.set_size_inches(width / 72, height / 72)
        self._axes.set(xlim=(0, width), ylim=(height, 0))
        dpi = 72 * min(PIXELS_PER_POINT, math.sqrt(MAX_PIXELS / (width * height)), 60_000 / max(width, height))
        content = io.BytesIO()
        self._figure.savefig(content, format=self._kind, dpi=dpi, metadata={"Date": None})
        if self._kind == "png":
            return content.getvalue()
        photos = iter(self._svg_photos)
        return _STAND_IN.sub(lambda found: _SVG_PHOTO % (found[1], next(photos)), content.getvalue())

    def _placed(self) -> dict[str, Any]:
        return {"transform": self._transform, "zorder": 1, "clip_on": False}  # what is drawn later lies on top


@contextmanager
def new_canvas(kind: str) -> Iterator[Canvas]:
    """Text must be measured, drawn and encoded inside this block."""
    remedy = "draw .svg or .html instead" if kind == "png" else None
    with matplotlib.style.context(["default", _SETTINGS]), noting_missing_glyphs(remedy):
        yield Canvas(kind)


@cache
def _font(size: float, bold: bool) -> FontProperties:
    return FontProperties(font_families(), size=size, weight="bold" if bold else "normal")


@lru_cache(maxsize=4096)
def _width(words: str, size: float, bold: bool) -> float:
    return text_to_path.get_text_width_height_descent(words, _font(size, bold), ismath=False)[0]
