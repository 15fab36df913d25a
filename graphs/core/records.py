"""Records, the dictionaries that the lines of a graph file hold, to and from tensors."""

import json
import math
import os
import unicodedata
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, NotRequired

import numpy as np
import torch
from pydantic import ConfigDict, Field, StrictBool, StringConstraints, TypeAdapter, ValidationError, with_config
from torch import Tensor
from typing_extensions import TypedDict

from graphs.core.boxes import misread_boxes, ordered
from graphs.core.frames import foreign_meaning
from graphs.core.graph_set import GraphSet
from graphs.core.record_form import Record, graph_record, is_true, object_records, relation_records
from graphs.core.rows.columns import KeysBuilder, key_line
from graphs.core.vocabulary import UNLABELLED, Vocabulary, name_key, positions, renumber
from graphs.errors import InputError, describe

SPLIT_OF_NAME = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    "": "",
}
_RECORDS_AT_ONCE = 256  # enough to convert tensors in bulk, and few enough to take little memory

_CONFIG = ConfigDict(extra="allow", allow_inf_nan=False, coerce_numbers_to_str=True)
_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Number = Annotated[float, Field(gt=-1e9, lt=1e9)]
_Score = Annotated[float, Field(ge=0, lt=1e9)]
_Side = Annotated[int, Field(gt=0, lt=10**9)]
_Box = Annotated[list[_Number], Field(min_length=4, max_length=4)]


def id_text(value: object) -> str:
    """An id as text. Data frames write the number 17 as 17.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


@with_config(_CONFIG)
class _Object(TypedDict):
    label: NotRequired[_Name | None]
    box: _Box
    score: NotRequired[_Score | None]
    original: NotRequired[_Name | None]


@with_config(_CONFIG)
class _Relation(TypedDict):
    subject: int
    predicate: _Name
    object: int
    score: NotRequired[_Score | None]


@with_config(_CONFIG)
class _Line(TypedDict):
    id: _Name
    image: NotRequired[str | None]
    width: NotRequired[_Side | None]
    height: NotRequired[_Side | None]
    split: NotRequired[str | None]
    objects: NotRequired[list[_Object] | None]
    relations: NotRequired[list[_Relation] | None]


# What was judged false stays among the other keys just as it was written. So it is checked apart, and strictly.
_STRICT = ConfigDict(strict=True, allow_inf_nan=False)


@with_config(_STRICT)
class _StrayBox(TypedDict):
    label: _Name
    box: _Box


@with_config(_STRICT)
class _JudgedRelation(TypedDict):
    holds: NotRequired[StrictBool | None]


# `not` is a keyword, so this one cannot be written as a class. It takes its configuration from `_Judgements`.
_JudgedObject = TypedDict("_JudgedObject", {"not": NotRequired[list[_Name] | None]})


@with_config(_STRICT)
class _Judgements(TypedDict):
    objects: NotRequired[list[_JudgedObject] | None]
    relations: NotRequired[list[_JudgedRelation] | None]
    stray: NotRequired[list[_StrayBox] | None]


_LINE = TypeAdapter(_Line)
_JUDGEMENTS = TypeAdapter(_Judgements)
_LINE_KEYS = frozenset(_Line.__annotations__)
_OBJECT_KEYS = frozenset(_Object.__annotations__)
_RELATION_KEYS = frozenset(_Relation.__annotations__)


class GraphSetBuilder:
    """Checks records one at a time and packs them into a `GraphSet`, so that a reader never holds them all.

    Args:
        source: Names the graphs in messages.
        image_folder: What `image` is relative to.
        vocabulary: Names to keep even if no graph uses them, as a published dataset lists them.
    """

    def __init__(self, source: str, *, image_folder: Path = Path(), vocabulary: Vocabulary | None = None) -> None:
        self._source = source
        self._image_folder = image_folder.resolve()
        self._class_numbers = _Spellings(vocabulary.objects if vocabulary else ())
        self._predicate_numbers = _Spellings(vocabulary.predicates if vocabulary else ())

        # One entry for each graph. An array of "q" holds int64, and one of "f" float32.
        self._place_of_id: dict[str, str] = {}
        self._paths: list[str] = []
        self._splits: list[str] = []
        self._extras: list[str] = []
        self._sizes = array("q")

        # One row for each object.
        self._node_ptr = array("q", [0])
        self._boxes = array("f")
        self._labels = array("q")
        self._scores = array("f")
        self._originals = array("q")
        self._object_keys = KeysBuilder()

        # One row for each relation.
        self._edge_ptr = array("q", [0])
        self._subjects = array("q")
        self._targets = array("q")
        self._predicates = array("q")
        self._edge_scores = array("f")
        self._false_rows = array("q")
        self._relation_keys = KeysBuilder()

    def add(self, record: object, place: str) -> None:
        """Add one record. `place`, such as "line 3", says where in the source it stands."""
        where = f"{self._source}, {place}"
        line = self._checked(record, where)
        objects = line.get("objects") or []
        relations = line.get("relations") or []
        graph_keys = {key: value for key, value in line.items() if key not in _LINE_KEYS}
        object_keys = _other_keys(objects, _OBJECT_KEYS)
        relation_keys = _other_keys(relations, _RELATION_KEYS)
        if graph_keys or object_keys or relation_keys:
            _check_other_keys(line, object_keys, where)

        self._add_relations(relations, relation_keys, len(objects), where)
        self._add_objects(objects, object_keys)
        self._add_graph(line, graph_keys, place)

    def _add_relations(
        self, relations: list[_Relation], other_keys: dict[int, Record], object_count: int, where: str
    ) -> None:
        # Column by column, which is fastest: a file of predictions holds millions of relations.
        subjects = [relation["subject"] for relation in relations]
        targets = [relation["object"] for relation in relations]
        _check_ends(subjects, "subject", object_count, where)
        _check_ends(targets, "object", object_count, where)

        first_row = self._edge_ptr[-1]
        self._edge_ptr.append(first_row + len(relations))
        self._subjects.fromlist(subjects)
        self._targets.fromlist(targets)
        self._predicates.fromlist([self._predicate_numbers[relation["predicate"]] for relation in relations])
        self._edge_scores.fromlist(_scores_of(relations))
        for row, keys in other_keys.items():
            if not is_true(keys):
                self._false_rows.append(first_row + row)
                del keys["holds"]  # the column says it from here on
            if keys:
                self._relation_keys.add(first_row + row, key_line(keys))

    def _add_objects(self, objects: list[_Object], other_keys: dict[int, Record]) -> None:
        first_row = self._node_ptr[-1]
        self._node_ptr.append(first_row + len(objects))
        self._boxes.fromlist([value for item in objects for value in item["box"]])
        self._labels.fromlist([self._class_numbers[item.get("label")] for item in objects])
        self._originals.fromlist([self._class_numbers[item.get("original")] for item in objects])
        self._scores.fromlist(_scores_of(objects))
        for row, keys in other_keys.items():
            self._object_keys.add(first_row + row, key_line(keys))

    def _add_graph(self, line: _Line, other_keys: Record, place: str) -> None:
        path = (line.get("image") or "").replace("\\", "/")
        if path:
            path = os.path.normpath(os.path.join(self._image_folder, path))  # noqa: PTH118
        if other_keys.get("stray"):
            other_keys["stray"] = [_with_ordered_corners(item) for item in other_keys["stray"]]
        self._place_of_id[line["id"]] = place
        self._paths.append(path)
        self._splits.append(SPLIT_OF_NAME[name_key(line.get("split") or "")])
        self._sizes.extend((line.get("width") or 0, line.get("height") or 0))
        self._extras.append(json.dumps(other_keys) if other_keys else "")

    def build(self) -> GraphSet:
        """The graphs, with each box's corners in order. Boxes that `misread_boxes` objects to stay as they came."""
        node_ptr = _tensor(self._node_ptr)
        boxes = _tensor(self._boxes).view(-1, 4)
        labels = _tensor(self._labels)
        class_names, new_class = self._class_numbers.merged(labels)

        edge_ptr = _tensor(self._edge_ptr)
        predicates = _tensor(self._predicates)
        holds = torch.ones(len(predicates), dtype=torch.bool)
        holds[_tensor(self._false_rows)] = False
        true_predicates = predicates[holds] if self._false_rows else predicates
        predicate_names, new_predicate = self._predicate_numbers.merged(true_predicates)

        # A record counts the objects of its own graph, and a set those of all.
        edge_index = torch.stack([_tensor(self._subjects), _tensor(self._targets)])
        edge_index += node_ptr[:-1].repeat_interleave(edge_ptr.diff())
        return GraphSet(
            source=self._source,
            vocabulary=Vocabulary(class_names, predicate_names),
            image_id=list(self._place_of_id),
            image_path=self._paths,
            split=self._splits,
            extras=self._extras,
            image_size=_tensor(self._sizes).view(-1, 2),
            node_ptr=node_ptr,
            boxes=boxes if misread_boxes(boxes) else ordered(boxes),
            y=renumber(labels, new_class),
            score=_tensor(self._scores),
            original=renumber(_tensor(self._originals), new_class),
            object_columns=self._object_keys.build(len(labels)),
            edge_ptr=edge_ptr,
            edge_index=edge_index,
            edge_type=new_predicate[predicates],
            edge_score=_tensor(self._edge_scores),
            holds=holds,
            relation_columns=self._relation_keys.build(len(predicates)),
        )

    def build_checked(self) -> GraphSet:
        """`build`, for a file: its boxes are refused if they seem to follow another convention."""
        graphs = self.build()
        if fault := misread_boxes(graphs.boxes):
            node, cause = fault
            raise InputError(f"{self.place(int(graphs.node_graph[node]))}: {cause}")
        stray, stray_graph = graphs.stray_boxes()  # apart from the objects, which far outnumber them
        if fault := misread_boxes(stray):
            row, cause = fault
            raise InputError(f"{self.place(int(stray_graph[row]))}: stray: {cause}")
        return graphs

    def place(self, index: int) -> str:
        """Where the record that was added as number `index` stands."""
        return f"{self._source}, {list(self._place_of_id.values())[index]}"

    def _checked(self, record: object, where: str) -> _Line:
        try:
            line = _LINE.validate_python(record)
        except ValidationError as error:
            raise InputError(f"{where}: {describe(error)}") from None
        if isinstance(record, Mapping) and isinstance(record["id"], float):
            line["id"] = id_text(record["id"])
        if line["id"] in self._place_of_id:
            raise InputError(f"{where}: the id {line['id']!r} is already used by {self._place_of_id[line['id']]}")
        if name_key(line.get("split") or "") not in SPLIT_OF_NAME:
            raise InputError(f"{where}: split is {line['split']!r}; it must be train, val or test")
        return line


def from_records(records: Iterable[Mapping[str, Any]], *, source: str = "the records") -> GraphSet:
    """Graphs from dictionaries that are shaped like the lines of a graph file."""
    builder = GraphSetBuilder(source)
    for number, record in enumerate(records, start=1):
        builder.add(record, f"record {number}")
    return builder.build()


def to_records(graphs: GraphSet) -> Iterator[Record]:
    """Each graph as a record. What a graph does not know is left out."""
    for chunk in graphs.chunks(_RECORDS_AT_ONCE):
        objects = object_records(chunk)
        relations = relation_records(chunk, chunk.edge_index - chunk.node_ptr[chunk.edge_graph])
        node_ptr = chunk.node_ptr.tolist()
        edge_ptr = chunk.edge_ptr.tolist()
        for row, size in enumerate(chunk.image_size.tolist()):
            yield graph_record(
                chunk.image_id[row],
                chunk.image_path[row],
                size,
                chunk.split[row],
                chunk.extras[row],
                objects[node_ptr[row] : node_ptr[row + 1]],
                relations[edge_ptr[row] : edge_ptr[row + 1]],
            )


class _Spellings(dict[str | None, int]):
    """Gives each spelling of a name a number, in the order in which they come. `None` is `UNLABELLED`."""

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__({None: UNLABELLED})
        for name in names:
            self.setdefault(name, len(self) - 1)

    def __missing__(self, name: str) -> int:
        self[name] = len(self) - 1
        return self[name]

    def merged(self, used: Tensor) -> tuple[tuple[str, ...], Tensor]:
        """The sorted names, each in its commonest spelling, and the new index of every spelling."""
        spellings = [unicodedata.normalize("NFC", name) for name in self if name is not None]
        uses: Counter[str] = Counter()
        counts = torch.bincount(used[used != UNLABELLED], minlength=len(spellings)).tolist()
        for name, count in zip(spellings, counts, strict=True):
            uses[name] += count
        # The last spelling of a name wins. Among equally common ones, lower case sorts last.
        commonest = {name_key(name): name for name in sorted(uses, key=lambda name: (uses[name], name))}
        names = tuple(commonest[key] for key in sorted(commonest))
        return names, positions(spellings, names)


def _tensor(values: array) -> Tensor:
    return torch.tensor(np.asarray(values))


def _scores_of(rows: Sequence[Mapping[str, Any]]) -> list[float]:
    return [math.nan if row.get("score") is None else row["score"] for row in rows]


def _other_keys(rows: Sequence[Mapping[str, Any]], known: frozenset[str]) -> dict[int, Record]:
    """By row, the keys that are not `known`, for the rows that have any."""
    if known.issuperset(chain.from_iterable(rows)):  # the usual case, in one pass
        return {}
    return {
        number: {key: value for key, value in row.items() if key not in known}
        for number, row in enumerate(rows)
        if not known.issuperset(row)
    }


def _check_ends(ends: list[int], role: str, object_count: int, where: str) -> None:
    """Refuse a relation whose subject or object is not in its graph."""
    if not ends or (min(ends) >= 0 and max(ends) < object_count):
        return
    row = next(row for row, end in enumerate(ends) if not 0 <= end < object_count)
    raise InputError(
        f"{where}: relations[{row}].{role} is {ends[row]}, but there are {object_count} objects, numbered from 0"
    )


def _check_other_keys(line: Mapping[str, Any], object_rows: Iterable[int], where: str) -> None:
    """Refuse a malformed `holds`, `not` or `stray`, and a key which says that boxes are not upright corners."""
    try:
        _JUDGEMENTS.validate_python(line)
    except ValidationError as error:
        raise InputError(f"{where}: {describe(error)}") from None
    if fault := foreign_meaning(line):
        raise InputError(f"{where}: {fault}")
    for part, rows in (("objects", object_rows), ("stray", range(len(line.get("stray") or [])))):
        for row in rows:
            if fault := foreign_meaning(line[part][row]):
                raise InputError(f"{where}: {part}[{row}]: {fault}")


def _with_ordered_corners(item: Record) -> Record:
    left, top, right, bottom = item["box"]
    return item | {"box": [min(left, right), min(top, bottom), max(left, right), max(top, bottom)]}
