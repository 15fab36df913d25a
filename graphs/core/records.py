"""Records, the dictionaries that the lines of a graph file hold, to and from tensors."""

import json
import math
import os
import unicodedata
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, NotRequired

import numpy as np
import torch
from pydantic import ConfigDict, Field, StringConstraints, TypeAdapter, ValidationError, with_config
from torch import Tensor
from typing_extensions import TypedDict

from graphs.core.boxes import misread_boxes, ordered
from graphs.core.frames import foreign_meaning
from graphs.core.graph_set import GraphSet
from graphs.core.record_form import Record, graph_record, row_records
from graphs.core.vocabulary import UNLABELLED, Vocabulary, name_key, positions, renumber
from graphs.errors import InputError, describe

SPLIT_OF_NAME = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    "": "",
}
_CONFIG = ConfigDict(extra="allow", allow_inf_nan=False, coerce_numbers_to_str=True)
_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Number = Annotated[float, Field(gt=-1e9, lt=1e9)]
_Score = Annotated[float, Field(ge=0, lt=1e9)]
_Side = Annotated[int, Field(gt=0, lt=10**9)]


def id_text(value: object) -> str:
    """An id as text. Data frames write the number 17 as 17.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


@with_config(_CONFIG)
class _Object(TypedDict):
    label: NotRequired[_Name | None]
    box: Annotated[list[_Number], Field(min_length=4, max_length=4)]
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


_LINE = TypeAdapter(_Line)
_LINE_KEYS, _OBJECT_KEYS, _RELATION_KEYS = (frozenset(kind.__annotations__) for kind in (_Line, _Object, _Relation))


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
        self._objects = _Spellings(vocabulary.objects if vocabulary else ())
        self._predicates = _Spellings(vocabulary.predicates if vocabulary else ())
        self._place_of_id: dict[str, str] = {}
        self._paths: list[str] = []
        self._splits: list[str] = []
        self._extras: list[str] = []
        self._sizes, self._labels, self._originals = (array("q") for _ in range(3))
        self._subjects, self._targets, self._kinds = (array("q") for _ in range(3))
        self._boxes, self._scores, self._edge_scores = (array("f") for _ in range(3))
        self._node_ptr, self._edge_ptr = array("q", [0]), array("q", [0])

    def add(self, record: object, place: str) -> None:
        """Add one record. `place`, such as "line 3", says where in the source it stands."""
        line = self._check(record, place)
        objects, relations = line.get("objects") or [], line.get("relations") or []
        # Column by column: a file of predictions holds millions of relations.
        subjects, targets = [row["subject"] for row in relations], [row["object"] for row in relations]
        for role, column in (("subject", subjects), ("object", targets)):
            if column and not 0 <= min(column) <= max(column) < len(objects):
                row = next(row for row, index in enumerate(column) if not 0 <= index < len(objects))
                raise InputError(
                    f"{self._source}, {place}: relations[{row}].{role} is {column[row]}, "
                    f"but there are {len(objects)} objects, numbered from 0"
                )
        extras = _unknown_keys(line)
        for row, item in enumerate([line, *objects] if extras else [], start=-1):
            if fault := foreign_meaning(item):
                raise InputError(f"{self._source}, {place}: {f'objects[{row}]: ' * (row >= 0)}{fault}")
        self._boxes.fromlist([value for item in objects for value in item["box"]])
        self._labels.fromlist([self._objects[item.get("label")] for item in objects])
        self._originals.fromlist([self._objects[item.get("original")] for item in objects])
        self._subjects.fromlist(subjects)
        self._targets.fromlist(targets)
        self._kinds.fromlist([self._predicates[row["predicate"]] for row in relations])
        for scores, rows in ((self._scores, objects), (self._edge_scores, relations)):
            scores.fromlist([math.nan if (score := row.get("score")) is None else score for row in rows])
        self._node_ptr.append(len(self._labels))
        self._edge_ptr.append(len(self._kinds))
        self._place_of_id[line["id"]] = place
        image = (line.get("image") or "").replace("\\", "/")
        self._paths.append(image and os.path.normpath(os.path.join(self._image_folder, image)))  # noqa: PTH118
        self._splits.append(SPLIT_OF_NAME[name_key(line.get("split") or "")])
        self._sizes.extend((line.get("width") or 0, line.get("height") or 0))
        self._extras.append(extras)

    def build(self) -> GraphSet:
        """The graphs, with each box's corners in order. Boxes that `misread_boxes` objects to stay as they came."""
        boxes = _tensor(self._boxes).view(-1, 4)
        labels, kinds = _tensor(self._labels), _tensor(self._kinds)
        objects, object_index = self._objects.merged(labels)
        predicates, predicate_index = self._predicates.merged(kinds)
        node_ptr, edge_ptr = _tensor(self._node_ptr), _tensor(self._edge_ptr)
        edge_index = torch.stack([_tensor(self._subjects), _tensor(self._targets)])
        return GraphSet(
            source=self._source,
            vocabulary=Vocabulary(objects, predicates),
            image_id=list(self._place_of_id),
            image_path=self._paths,
            split=self._splits,
            extras=self._extras,
            image_size=_tensor(self._sizes).view(-1, 2),
            node_ptr=node_ptr,
            boxes=boxes if misread_boxes(boxes) else ordered(boxes),
            y=renumber(labels, object_index),
            score=_tensor(self._scores),
            original=renumber(_tensor(self._originals), object_index),
            edge_ptr=edge_ptr,
            edge_index=edge_index.add_(node_ptr[:-1].repeat_interleave(edge_ptr.diff())),
            edge_type=predicate_index[kinds],
            edge_score=_tensor(self._edge_scores),
        )

    def build_checked(self) -> GraphSet:
        """`build`, for a file: its boxes are refused if they seem to follow another convention."""
        graphs = self.build()
        if fault := misread_boxes(graphs.boxes):
            node, cause = fault
            raise InputError(f"{self.place(int(graphs.node_graph[node]))}: {cause}")
        return graphs

    def place(self, index: int) -> str:
        """Where the record that was added as number `index` stands."""
        return f"{self._source}, {list(self._place_of_id.values())[index]}"

    def _check(self, record: object, place: str) -> _Line:
        where = f"{self._source}, {place}"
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
    for chunk in graphs.chunks(256):
        nodes, edges = row_records(chunk, chunk.edge_index - chunk.node_ptr[chunk.edge_graph])
        node_ptr, edge_ptr = chunk.node_ptr.tolist(), chunk.edge_ptr.tolist()
        columns = chunk.image_id, chunk.image_path, chunk.image_size.tolist(), chunk.split, chunk.extras
        for row, image in enumerate(zip(*columns, strict=True)):
            yield graph_record(
                *image, nodes[node_ptr[row] : node_ptr[row + 1]], edges[edge_ptr[row] : edge_ptr[row + 1]]
            )


class _Spellings(dict[str | None, int]):
    """Numbers names as they come."""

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


def _unknown_keys(line: Mapping[str, Any]) -> str:
    """JSON of a record's unknown keys. Those of its objects and relations stand under their row numbers."""
    extras = {key: value for key, value in line.items() if key not in _LINE_KEYS}
    for part, known in (("objects", _OBJECT_KEYS), ("relations", _RELATION_KEYS)):
        items = line.get(part) or []
        if not known.issuperset(chain.from_iterable(items)):
            extras[part] = {
                row: {key: value for key, value in item.items() if key not in known}
                for row, item in enumerate(items)
                if not known.issuperset(item)
            }
    return json.dumps(extras) if extras else ""
