"""The graph file: JSON Lines, one image a line. docs/datasets.md describes it."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic_core import from_json

from graphs.core.frames import refuse_oversized
from graphs.core.graph_set import GraphSet
from graphs.core.records import GraphSetBuilder, to_records
from graphs.errors import InputError
from graphs.formats.unread import unread_format
from graphs.images.videos import is_video
from graphs.support.console import some
from graphs.support.files import atomic, relative_path

MAX_LINE_LENGTH = 2**24
MAX_ARRAY_LENGTH = 2**27  # an array is held in memory whole
_NOT_OBJECTS = {"id", "width", "height", "split", "relations", "stray"}
_RELATION_KEYS = {"relations", "relation", "relationships", "rels", "edges", "links", "triplets", "triples"}


def read_graphs(path: Path | str) -> GraphSet:
    """Read a graph file as it stands: nothing is dropped, renumbered or given a split."""
    path = Path(path)
    builder = GraphSetBuilder(str(path), image_folder=path.parent)
    misnamed: dict[str, str] = {}  # for objects and for relations, the first record that has them under another key
    try:
        if message := unread_format(path):
            raise InputError(message)
        for place, record in _records(path):
            if isinstance(record, dict) and (part := _misnamed_part(record)):
                keys = some(list(record), 8)
                fault = f"{path}, {place}: not a graph, which has an id, objects and relations; it has {keys}"
                if not record.keys() & {"id", "objects", "relations"}:
                    raise InputError(fault)
                misnamed.setdefault(part, fault)
            builder.add(record, place)
    except UnicodeDecodeError:
        if is_video(path):
            raise InputError(f"{path} is a video, not a graph file") from None
        raise InputError(f"{path} is not UTF-8 text; a graph file is JSON Lines, saved as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    graphs = builder.build_checked()
    for part, found in (("objects", graphs.y), ("relations", graphs.edge_type)):
        if part in misnamed and not len(found):
            raise InputError(misnamed[part])
    return refuse_oversized(graphs)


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
                    record["image"] = relative_path(record["image"], folder)
                file.write(json.dumps(record, ensure_ascii=False) + "\n")


def _misnamed_part(record: dict[str, object]) -> str | None:
    """The part, objects or relations, that the record lacks and seems to hold under another key."""
    if "objects" not in record:
        others = [value for key, value in record.items() if key not in _NOT_OBJECTS]
        holds_rows = any(isinstance(value, list) and value and isinstance(value[0], list | dict) for value in others)
        return "objects" if holds_rows or (others and not {"id", "image"} <= record.keys()) else None
    if "relations" not in record and any(record[key] for key in record if key.lower() in _RELATION_KEYS):
        return "relations"
    return None


def _records(path: Path) -> Iterator[tuple[str, object]]:
    with path.open(encoding="utf-8-sig") as file:
        started = False
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH + 1), ""), start=1):
            if not started and (line.lstrip().startswith("[") or line.strip() == "{"):
                yield from _entries("\n" * (number - 1) + line + file.read(MAX_ARRAY_LENGTH), path)
            elif len(line) > MAX_LINE_LENGTH:
                raise InputError(f"{path}, line {number}: longer than the limit of {MAX_LINE_LENGTH:,} characters")
            elif line.strip():
                started = True
                yield f"line {number}", _parse(line.rstrip(), f"{path}, line {number}")


def _entries(text: str, path: Path) -> Iterator[tuple[str, object]]:
    """The records of a file that is one JSON value: an array of graphs, or one indented graph."""
    if len(text) > MAX_ARRAY_LENGTH:
        raise InputError(f"{path}: an array longer than the limit of {MAX_ARRAY_LENGTH:,} characters; use JSON Lines")
    content = _parse(text, str(path))
    for number, entry in enumerate(content if isinstance(content, list) else [content], start=1):
        yield f"entry {number}", entry


def _parse(text: str, place: str) -> object:
    try:
        return from_json(text)
    except ValueError as error:
        raise InputError(f"{place}: not valid JSON: {str(error).replace('line 1 column', 'column')}") from None
