"""Writing a folder of results."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from graphs.errors import InputError
from graphs.support.files import atomic, refuse_overwrite

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def prepare_folder(folder: Path, names: Iterable[str], *, inputs: Sequence[Path]) -> None:
    """Make the folder for files of these names, so that a bad `--out` stops a command before its long work."""
    if folder.is_file():
        raise InputError(f"{folder} is a file; --out names a folder")
    for name in names:
        refuse_overwrite(folder / name, *inputs)
    folder.mkdir(parents=True, exist_ok=True)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write rows, with floats to four decimals. Text that a spreadsheet would run as a formula gets a leading `'`."""
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"
    return round(value, 4) if isinstance(value, float) else value
