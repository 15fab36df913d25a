"""Terminal output. Results go to standard output, notes and progress to standard error."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import track
from rich.table import Table
from rich.text import Text

Item = TypeVar("Item")

# Control characters but tab and newline, those that reorder a line, and the halves of undecodable file names.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with the characters that a terminal would act on spelled out."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


class _TextConsole(Console):
    """Every string that it prints, in a table too, passes through `render_str`."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)


# Markup and emoji codes are off: a label such as "[red]" or ":dog:" is text.
results = _TextConsole(markup=False, emoji=False, highlight=False)
notes = _TextConsole(markup=False, emoji=False, highlight=False, stderr=True)


def note(message: str) -> None:
    notes.print(message, soft_wrap=True)


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few names for a note, and how many more there are."""
    listed = ", ".join(map(repr, names[:most]))
    return listed if len(names) <= most else f"{listed} and {len(names) - most} more"


def progress(items: Iterable[Item], description: str, *, total: int | None = None, show: bool = True) -> Iterable[Item]:
    """Yield `items` under a progress bar, which appears only on a terminal."""
    if not (show and notes.is_terminal):
        return items
    return track(items, escape(printable(description)), total=total, console=notes, transient=True)


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, indent=1, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, title: str | None = None) -> None:
    """Print rows, with floats to one decimal and `None` as a dash. Columns of numbers align right."""
    rows = list(rows)
    table = Table(box=None, pad_edge=False)
    for column, name in enumerate(header):
        is_text = all(isinstance(row[column], str) for row in rows)
        table.add_column(name, justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(cell_text, row))
    if title:  # as the table's own, it would be folded at the table's width
        results.print(title, style="table.title", soft_wrap=True)
    results.print(table)


def cell_text(cell: object) -> str:
    return "-" if cell is None else f"{cell:.1f}" if isinstance(cell, float) else str(cell)
