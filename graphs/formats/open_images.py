"""Open Images' relation CSVs (Kuznetsova et al., 2020). Boxes are fractions, and names stand in other files."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from graphs.core.graph_set import GraphSet
from graphs.core.records import Record
from graphs.errors import InputError
from graphs.formats.reading import Reading, parsing, relation, split_named

NAME_FILES = ("*class*.csv", "*attribute*.csv")
_SIDES = ("xmin", "ymin", "xmax", "ymax")


@dataclass
class _Image:
    """Objects have no ids: those with the same class and box are one."""

    node_of: dict[tuple[object, ...], int] = field(default_factory=dict)
    objects: list[Record] = field(default_factory=list)
    relations: list[Record] = field(default_factory=list)

    def node(self, label: str, box: list[float]) -> int:
        if (node := self.node_of.setdefault((label, *box), len(self.objects))) == len(self.objects):
            self.objects.append({"label": label, "box": box})
        return node


def columns(file: Path) -> set[str]:
    """The names in a table's header, in lower case. Another file has none."""
    with suppress(InputError):
        for _, header in _rows(file):
            return {name.lower() for name in header}
    return set()


def has_keys(keys: set[str]) -> bool:
    return {"imageid", "labelname1"} <= keys


def read(folder: Path, annotations: list[Path], *name_files: Path) -> GraphSet:
    """The boxes are in per cent, and await `from_percent`."""
    names = {cells[0].lower(): cells[1] for file in name_files for _, cells in _rows(file) if len(cells) == 2}
    reading = Reading(folder)
    for file in annotations:
        images: defaultdict[str, _Image] = defaultdict(_Image)
        rows = _rows(file)
        header = [name.lower() for name in next(rows)[1]]
        for number, cells in rows:
            with parsing(file, f"line {number}"):
                if len(cells) != len(header):
                    raise ValueError(f"{len(cells)} values, but {len(header)} columns")
                row = {name: cell for name, cell in zip(header, cells, strict=True) if cell}
                _add(row, images[row["imageid"]], names)
        for image_id, image in images.items():
            with reading.entry(file, f"image {image_id!r}") as record:
                record.update(id=image_id, image=f"{image_id}.jpg", split=split_named(file.stem))
                record.update(objects=image.objects, relations=image.relations)
    return reading.build()


def _add(row: dict[str, str], image: _Image, names: dict[str, str]) -> None:
    def name(end: int) -> str:
        code = row[f"labelname{end}"]
        if code.startswith("/") and code.lower() not in names:
            raise ValueError(f"no {' or '.join(NAME_FILES)} beside it gives the name of {code!r}")
        return names.get(code.lower(), code)

    def box(end: int) -> list[float]:
        fractions = [float(row[f"{side}{end}"].replace(",", ".")) for side in _SIDES]
        if not all(-0.5 <= value <= 1.5 for value in fractions):
            raise ValueError(f"the box {fractions} must be in fractions of the image")
        return [100 * value for value in fractions]

    subject, predicate = image.node(name(1), box(1)), row["relationshiplabel"].lower().replace("_", " ")
    if predicate == "is":
        image.objects[subject].setdefault("attributes", []).append(name(2))
    else:
        image.relations.append(relation(subject, image.node(name(2), box(2)), predicate))


def _rows(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and cells, without the empty rows and columns that spreadsheets add."""
    with parsing(file), file.open(encoding="utf-8-sig", newline="") as stream:
        try:
            start = stream.read(200)
            stream.seek(0)
            reader = csv.reader(stream, delimiter=max(";\t,", key=start.lstrip().partition("\n")[0].count))
            for row in reader:
                cells = [cell.strip() for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield reader.line_num, cells
        except (UnicodeDecodeError, csv.Error) as error:
            raise ValueError(f"not a CSV table in UTF-8: {error}") from None
