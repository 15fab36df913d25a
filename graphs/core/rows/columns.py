"""The columns that objects or relations have besides the fields that every graph has."""

import io
import json
import re
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphs.errors import InputError

# The fields that every graph has, by what one row of them describes.
GRAPH_FIELDS = ("image_id", "image_path", "split", "extras")
OBJECT_FIELDS = ("boxes", "y", "score", "original")
RELATION_FIELDS = ("edge_type", "edge_score", "holds")

NO_VALUE = -1  # in a column of integers; a column of floats has NaN

# PyG shifts or reshapes an attribute by these parts of its name, and keeps one that starts with "_" out of batches.
_SPECIAL_TO_PYG = re.compile(r"index|batch|edge|^_|^num_|^(face|ptr)$")
_TAKEN_NAMES = {
    *GRAPH_FIELDS,
    *OBJECT_FIELDS,
    *("holds", "type", "keys", "node_keys", "key_text", "image_size", "vocabulary"),  # the rest of a `SceneGraph`
    *("label", "box", "not", "subject", "predicate", "object"),  # the rest of a record
}


@dataclass(frozen=True, eq=False)
class Columns:
    """The further columns of R rows, which are all objects or all relations. There are two kinds.

    A tensor column is attached by code, and has a name.

    The other keys that a row has in its file, such as `{"track_id": 7}`, may hold any JSON value. They are one line
    of `key_text`, and the row knows where its line starts. So they are selected as fast as a tensor, and no key's
    name can clash with a field. Selections share the text.
    """

    tensors: Mapping[str, Tensor] = field(default_factory=dict)  # each [R, ...]
    key_start: Tensor | None = None  # [R], NO_VALUE for a row without other keys; None if no row has any
    key_text: str = ""

    def __getitem__(self, rows: Tensor | slice) -> "Columns":
        tensors = {name: column[rows] for name, column in self.tensors.items()}
        key_start = None if self.key_start is None else self.key_start[rows]
        return Columns(tensors, key_start, self.key_text)

    @classmethod
    def of_lines(cls, lines: Iterable[str]) -> "Columns":
        """Columns from the JSON text of each row's other keys, which is "" for a row that has none."""
        starts, key_text = packed(lines)
        return cls(key_start=torch.from_numpy(starts), key_text=key_text) if key_text else cls()

    @classmethod
    def concatenate(cls, parts: Sequence["Columns"], sizes: Sequence[int]) -> "Columns":
        """Join parts of `sizes` rows. The rows of a part that lacks a column have no value in it."""
        sized_parts = list(zip(parts, sizes, strict=True))
        examples = {name: column for part in parts for name, column in part.tensors.items()}
        tensors = {}
        for name, example in examples.items():
            pieces = [
                part.tensors[name] if name in part.tensors else no_values(example, size) for part, size in sized_parts
            ]
            if any(piece.shape[1:] != example.shape[1:] for piece in pieces):
                raise InputError(f"the graphs cannot be joined: their columns {name!r} have rows of different shapes")
            tensors[name] = torch.cat(pieces)
        if all(part.key_start is None for part in parts):
            return cls(tensors)
        lines = (line for part, size in sized_parts for line in part.lines(size))
        return replace(cls.of_lines(lines), tensors=tensors)

    def lines(self, size: int) -> list[str]:
        """The JSON text of the other keys of each of the `size` rows, or ""."""
        if self.key_start is None:
            return [""] * size
        text = self.key_text
        return ["" if start == NO_VALUE else text[start : text.index("\n", start)] for start in self.key_start.tolist()]

    def add_to(self, records: Sequence[dict[str, Any]]) -> None:
        """Give each row's record its other keys, and its value in each tensor column that has one number a row."""
        if self.key_start is not None:
            # One array is parsed several times faster than its entries one by one.
            entries = ",".join(line or "{}" for line in self.lines(len(records)))
            for record, keys in zip(records, json.loads(f"[{entries}]"), strict=True):
                record.update(keys)
        for name, column in self.tensors.items():
            if column.dim() == 1:
                for record, value in zip(records, json_values(column), strict=True):
                    if value is not None:
                        record[name] = value

    def has_key(self, key: str, size: int) -> Tensor:
        """[R] whether each of the `size` rows has `key` among its other keys."""
        quoted = json.dumps(key)  # looking for this first spares parsing most lines
        found = [quoted in line and key in json.loads(line) for line in self.lines(size)]
        return torch.tensor(found, dtype=torch.bool)

    def with_tensor(self, name: str, column: Tensor, size: int) -> "Columns":
        """These columns and one more, which replaces a column or key of that name."""
        if not is_column_name(name):
            raise InputError(f"a column cannot be called {name!r}: that name means something else to a graph or to PyG")
        if column.shape[:1] != (size,):
            raise InputError(f"the column {name!r} must have {size} rows, but its shape is {list(column.shape)}")
        # A column of vectors is not written to records, so there it replaces nothing.
        columns = self.without_keys(name) if column.dim() == 1 else self
        return replace(columns, tensors={**self.tensors, name: column})

    def with_keys(self, keys_by_row: Mapping[int, Mapping[str, Any]], size: int) -> "Columns":
        """These columns, in which some of the `size` rows have gained or changed keys."""
        lines = self.lines(size)
        for row, keys in keys_by_row.items():
            lines[row] = key_line({**json.loads(lines[row] or "{}"), **keys})
        return replace(Columns.of_lines(lines), tensors=self.tensors)

    def without_keys(self, *keys: str, rows: Tensor | None = None) -> "Columns":
        """These columns, less `keys` in each row that has the first of them. The mask `rows` [R] spares the others."""
        if self.key_start is None:
            return self
        size = len(self.key_start)
        lines = self.lines(size)
        if json.dumps(keys[0]) not in "".join(lines):  # the usual case, and training asks at every step
            return self
        is_changed = self.has_key(keys[0], size)
        if rows is not None:
            is_changed &= rows
        for row in is_changed.nonzero()[:, 0].tolist():
            lines[row] = _line_without(lines[row], keys)
        return replace(Columns.of_lines(lines), tensors=self.tensors)


class KeysBuilder:
    """Collects the other keys of rows, which come in their order. A row without any costs nothing."""

    def __init__(self) -> None:
        self._rows = array("q")
        self._starts = array("q")
        self._text = bytearray()

    def add(self, row: int, line: str) -> None:
        self._rows.append(row)
        self._starts.append(len(self._text))
        self._text += f"{line}\n".encode("ascii")

    def build(self, size: int) -> Columns:
        """The columns of `size` rows."""
        if not self._rows:
            return Columns()
        key_start = np.full(size, NO_VALUE)
        key_start[self._rows] = self._starts
        return Columns(key_start=torch.from_numpy(key_start), key_text=self._text.decode("ascii"))


# It escapes line breaks and all that is not ASCII, so a row's keys are one line, with one byte a character.
_encode: Callable[[Any], str] = json.JSONEncoder(separators=(",", ":")).encode


def packed(lines: Iterable[str]) -> tuple[np.ndarray, str]:
    """Where each line starts in one text, or `NO_VALUE` for an empty one, and that text."""
    starts = array("q")
    text = io.StringIO()
    for line in lines:
        if line:
            starts.append(text.tell())
            text.write(f"{line}\n")
        else:
            starts.append(NO_VALUE)
    return np.array(starts, dtype=np.int64), text.getvalue()


def key_line(keys: Mapping[str, Any]) -> str:
    """One row's other keys as a line of `Columns.key_text`."""
    return _encode(keys) if keys else ""


def blank_keys(key_text: str, *keys: str) -> str:
    """`Columns.without_keys` on a text alone. Spaces fill the room of the keys, so each line starts where it did."""
    if json.dumps(keys[0]) not in key_text:
        return key_text
    lines = key_text.splitlines()
    for row, line in enumerate(lines):
        if keys[0] in json.loads(line):
            lines[row] = (_line_without(line, keys) or "{}").ljust(len(line))
    return "\n".join(lines) + "\n"


def _line_without(line: str, keys: Sequence[str]) -> str:
    return key_line({key: value for key, value in json.loads(line).items() if key not in keys})


def is_column_name(name: str) -> bool:
    """Whether a tensor column may have this name."""
    return name not in _TAKEN_NAMES and not _SPECIAL_TO_PYG.search(name)


def no_values(example: Tensor, size: int) -> Tensor:
    """`size` rows like those of `example` that hold no value: NaN, `NO_VALUE`, or False where neither fits."""
    shape = (size, *example.shape[1:])
    if example.is_floating_point():
        return example.new_full(shape, torch.nan)
    return example.new_full(shape, NO_VALUE if example.is_signed() else 0)


def json_values(column: Tensor) -> list[Any]:
    """A column as lists of Python's numbers, with None for no value.

    A float32 comes back as it was written: 193.8, not 193.8000030517578, and 12, not 12.0.
    """
    if not column.is_floating_point():
        return [None if value == NO_VALUE else value for value in column.tolist()]
    floats = column.detach().to(torch.promote_types(column.dtype, torch.float32)).numpy()
    is_whole = (floats == floats.round()) & (abs(floats) < 2**63)
    is_fractional = ~is_whole & ~np.isnan(floats)
    numbers = np.full(floats.shape, None, dtype=object)
    numbers[is_whole] = floats[is_whole].astype(int)
    numbers[is_fractional] = floats[is_fractional].astype(str).astype(float)
    return numbers.tolist()
