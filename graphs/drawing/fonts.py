"""The fonts of drawings and charts."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import matplotlib
from matplotlib.font_manager import get_font_names

from graphs.support.console import note

# matplotlib's own font has no Chinese, Japanese, Korean or Indic glyphs.
_WIDER_FONTS = ("Noto Sans CJK JP", "Noto Sans Devanagari", "Arial Unicode MS", "Microsoft YaHei", "Nirmala UI")


@cache
def font_families() -> list[str]:
    return ["DejaVu Sans", *(name for name in _WIDER_FONTS if name in get_font_names()), "sans-serif"]


@contextmanager
def noting_missing_glyphs(remedy: str | None) -> Iterator[None]:
    """One note in place of matplotlib's warning for each letter; none without a `remedy`."""
    with warnings.catch_warnings(record=True) as raised:
        warnings.filterwarnings("always", "Glyph")
        yield
    if remedy and any(str(warning.message).startswith("Glyph") for warning in raised):
        _note_once(remedy)


@cache
def _note_once(remedy: str) -> None:
    # matplotlib lists the system's fonts once, and does not notice those installed later.
    note(
        f"some letters appear as boxes in the PNG; {remedy}. For Chinese, Japanese, Korean or "
        f"Devanagari, you can also install the Noto fonts and delete fontlist-*.json in {matplotlib.get_cachedir()}"
    )
