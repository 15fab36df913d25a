"""The graph file: JSON Lines, one image a line. docs/datasets.md describes it."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic_core import from_json

from graphs.boxes import misread_boxes
from graphs.errors import InputError
from graphs.files import atomic
from graphs.graph_set import GraphSet
from graphs.records import GraphSetBuilder, to_records

MAX_LINE_LENGTH = 2**24


def read_graphs(path: Path | str) -> GraphSet:
    """Read a graph file as it stands: nothing is dropped, renumbered or given a split."""
    path = Path(path)
    builder = GraphSetBuilder(str(path), image_folder=path.parent)
    try:
        for place, record in _records(path):
            builder.add(record, place)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; a graph file is JSON Lines, saved as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    graphs = builder.build()
    if fault := misread_boxes(graphs.boxes):
        node, cause = fault
        raise InputError(f"{builder.place(int(graphs.node_graph[node]))}: {cause}")
    return graphs


def write_graphs(graphs: GraphSet | Iterable[GraphSet], path: Path | str) -> None:
    """Write a graph file, whole or not at all. Image paths become relative to it.

    Several sets are written as they come, so a stream of them is never held in memory.
    """
    path = Path(path)
    folder = path.parent.resolve()
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as file:
        for part in [graphs] if isinstance(graphs, GraphSet) else graphs:
            for record in to_records(part):
                if "image" in record:
                    record["image"] = os.path.relpath(record["image"], folder).replace(os.sep, "/")
                file.write(json.dumps(record, ensure_ascii=False) + "\n")


def _records(path: Path) -> Iterator[tuple[str, object]]:
    with path.open(encoding="utf-8-sig") as file:
        started = False
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH + 1), ""), start=1):
            if len(line) > MAX_LINE_LENGTH:
                raise InputError(f"{path}, line {number}: longer than the limit of {MAX_LINE_LENGTH:,} characters")
            if not started and line.lstrip().startswith("["):  # the whole file is one JSON array
                entries = _parse("\n" * (number - 1) + line + file.read(), str(path))
                yield from ((f"entry {count}", entry) for count, entry in enumerate(entries, start=1))
            elif line.strip():
                started = True
                yield f"line {number}", _parse(line.rstrip(), f"{path}, line {number}")


def _parse(text: str, place: str) -> list[object]:
    try:
        return from_json(text)
    except ValueError as error:
        raise InputError(f"{place}: not valid JSON: {str(error).replace('line 1 column', 'column')}") from None
