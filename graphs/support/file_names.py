"""File names made from users' text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

MAX_BYTES = 100
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def safe_stems(ids: Sequence[str]) -> list[str]:
    """A file stem for each id: safe on any system, and distinct even where case and accents' encoding do not count.

    An id that is already such a stem is kept.
    """
    stems = [_safe(image_id) for image_id in ids]
    owner: dict[str, int] = {}
    for index in sorted(range(len(ids)), key=lambda index: stems[index] != ids[index]):  # safe ids choose first
        owner.setdefault(_key(stems[index]), index)
    suffixes: Counter[str] = Counter()
    for index, stem in enumerate(stems):
        while owner.setdefault(_key(stems[index]), index) != index:
            suffixes[_key(stem)] += 1
            stems[index] = f"{stem}-{suffixes[_key(stem)] + 1}"
    return stems


def _safe(image_id: str) -> str:
    # Letters, numbers and marks of every script stay.
    kept = "".join(
        character if character in "-." or unicodedata.category(character)[0] in "LNM" else "_"
        for character in unicodedata.normalize("NFC", image_id)
    )
    stem = kept.encode()[:MAX_BYTES].decode(errors="ignore").lstrip(".-").rstrip(".")
    return f"_{stem}" if not stem or _WINDOWS_DEVICE.match(stem) else stem


def _key(stem: str) -> str:
    return unicodedata.normalize("NFD", stem.upper().casefold())
