"""A report as sections of text, tables and pictures."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphs.drawing.pages import render_page
from graphs.drawing.plots import data_address
from graphs.support.console import cell_text, print_json, print_table
from graphs.support.files import write_text


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    header: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    picture: bytes = b""  # a PNG

    def print(self) -> None:
        print_table(self.header, self.rows, title=self.title)


def print_results(results: dict[str, Any], sections: Iterable[Section], *, as_json: bool) -> None:
    if as_json:
        print_json(results)
    else:
        for section in sections:
            section.print()


def write_page(path: Path, title: str, summary: str, sections: Sequence[Section]) -> None:
    context = {"title": title, "summary": summary, "sections": sections}
    write_text(path, render_page("sgg", "study.html", **context, cell_text=cell_text, data_address=data_address))


def write_markdown(path: Path, title: str, summary: str, sections: Sequence[Section]) -> None:
    """The text and the tables."""
    blocks = [f"# {_escaped(title)}", _escaped(summary)]
    for section in (section for section in sections if section.rows):
        lines = [[_escaped(cell_text(cell)) for cell in row] for row in (section.header, *section.rows)]
        table = "\n".join(f"| {' | '.join(line)} |" for line in (lines[0], ["---"] * len(lines[0]), *lines[1:]))
        blocks += [f"## {_escaped(section.title)}", _escaped(section.text), table]
    write_text(path, "\n\n".join(filter(None, blocks)) + "\n")


def _escaped(text: str) -> str:
    plain = re.sub(r"[\\`*_|~$]|(?<=\])[(\[:]", r"\\\g<0>", " ".join(text.split()))
    return plain.replace("&", "&amp;").replace("<", "&lt;")
