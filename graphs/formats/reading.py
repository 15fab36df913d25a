"""What the readers of published formats share."""

import json
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import ijson

from graphs.core.graph_set import GraphSet
from graphs.core.records import SPLIT_OF_NAME, GraphSetBuilder, Record
from graphs.core.vocabulary import Vocabulary
from graphs.errors import InputError
from graphs.support.console import note

BACKGROUND = "__background__"
SET_ASIDE = "graph_keys"  # holds the keys of ours that a written format has no room for
MORE = "..."  # among `first_keys`, says that the file goes on
_NOMINAL_SIDE = 1024
_DANGLING = "relations that point at a missing object"


class Names(dict[Any, str]):
    """Names by the ids that a dataset gives them."""

    def __init__(self, kind: str, names: Iterable[tuple[Any, str]]) -> None:
        super().__init__()
        self._kind = kind
        for number, name in names:
            if name != BACKGROUND and self.setdefault(number, name.strip()) != name.strip():
                raise ValueError(f"the {kind} id {number!r} names both {self[number]!r} and {name!r}")

    def __missing__(self, number: object) -> str:
        raise ValueError(f"no {self._kind} has the id {number!r}")


class Reading:
    """Collects a dataset's records, and says at the end what they could not hold."""

    def __init__(self, folder: Path, classes: Names | None = None, predicates: Names | None = None) -> None:
        listed = Vocabulary(*(tuple(names.values()) if names else () for names in (classes, predicates)))
        self._folder = folder
        self._builder = GraphSetBuilder(str(folder), image_folder=folder, vocabulary=listed)
        self.left_out: Counter[str] = Counter()

    @contextmanager
    def entry(self, file: Path, place: str) -> Iterator[Record]:
        """Yield a record to fill from one entry of `file`. Its relations to missing objects are left out."""
        record: Record = {}
        with parsing(file, place):
            yield record
            nodes, rows = range(len(record["objects"])), record["relations"]
            record["relations"] = [
                row
                for row in rows
                if all(row[end] is not None and int(row[end]) in nodes for end in ("subject", "object"))
            ]
            self.left_out[_DANGLING] += len(rows) - len(record["relations"])
        self._builder.add(record, f"{file.relative_to(self._folder)}, {place}")

    def build(self) -> GraphSet:
        graphs = self._builder.build_checked()
        if (dangling := self.left_out[_DANGLING]) > max(10, len(graphs.edge_type)):
            raise InputError(f"{self._folder}: it has {dangling:,} {_DANGLING}; are ids and positions mixed up?")
        for cause, count in (+self.left_out).items():
            note(f"{self._folder}: left out {count:,} {cause}")
        return graphs


@contextmanager
def parsing(file: Path, place: str = "") -> Iterator[None]:
    """Turn what goes wrong while `file` is taken apart into a message that names it."""
    where = f"{file}, {place}" if place else file
    try:
        yield
    except InputError:
        raise
    except (json.JSONDecodeError, ijson.JSONError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{where}: not valid JSON, or cut short: {str(error).splitlines()[0]}") from None
    except KeyError as error:
        raise InputError(f"{where}: the key {error} is missing") from None
    except (TypeError, AttributeError, IndexError) as error:
        raise InputError(f"{where}: not laid out as this format is ({error})") from None
    except (ValueError, OSError) as error:
        raise InputError(f"{where}: {error}") from None


def load_json(file: Path) -> Any:
    with parsing(file):
        return json.loads(file.read_bytes())


def first_keys(file: Path) -> set[str]:
    """The keys near the start of a JSON file, as paths such as `images.item.id`. Another file has none."""
    keys = {MORE}
    with suppress(OSError, ValueError, ijson.JSONError), file.open("rb") as stream:
        _skip_mark(stream)
        events = ijson.parse(stream)
        for prefix, _, _ in islice(events, 5000):
            keys.add(prefix)
            if prefix.count(".") > 100:  # each level makes the paths longer
                break
        if next(events, None) is None:
            keys.remove(MORE)
    return set() if keys <= {"", MORE} else keys


def stream_list(file: Path) -> Iterator[Any]:
    """The items of a JSON list that may be too large to hold."""
    with _streaming(file, "start_array", "list") as stream:
        yield from ijson.items(stream, "item", use_float=True)


def stream_mapping(file: Path) -> Iterator[tuple[str, Any]]:
    """The keys and values of a JSON object that may be too large to hold."""
    with _streaming(file, "start_map", "object") as stream:
        yield from ijson.kvitems(stream, "", use_float=True)


@contextmanager
def _streaming(file: Path, first_event: str, kind: str) -> Iterator[BinaryIO]:
    """Open a file that holds this kind of value. ijson would read any other kind as empty."""
    with parsing(file), file.open("rb") as stream:
        start = _skip_mark(stream)
        if next(ijson.basic_parse(stream))[0] != first_event:
            raise TypeError(f"it must be one JSON {kind}")
        stream.seek(start)
        yield stream


def _skip_mark(stream: BinaryIO) -> int:
    """ijson refuses a byte-order mark."""
    return stream.seek(len(BOM_UTF8) * (stream.read(len(BOM_UTF8)) == BOM_UTF8))


def split_named(name: str) -> str | None:
    """The one split that a name such as `valid`, `train2017` or `my_test` speaks of."""
    splits = {SPLIT_OF_NAME[word] for word in re.findall("[a-z]+", name.casefold()) if word in SPLIT_OF_NAME}
    return splits.pop() if len(splits) == 1 else None


def from_percent(graphs: GraphSet) -> GraphSet:
    """Boxes in per cent of their images as pixels. An image of unknown size is taken to be square."""
    known = graphs.image_size.all(dim=1, keepdim=True)
    if unknown := int((~known).sum()):
        note(
            f"{graphs.source}: {unknown:,} images were not found, so their boxes are scaled to "
            f"{_NOMINAL_SIDE}×{_NOMINAL_SIDE}; --images says where they are"
        )
    sizes = graphs.image_size.where(known, _NOMINAL_SIDE)
    boxes = graphs.boxes.double() * sizes[graphs.node_graph].repeat(1, 2) / 100
    return replace(graphs, image_size=sizes, boxes=boxes.round(decimals=2).float())


def corners(box: Iterable[float]) -> list[float]:
    """x, y, width, height as left, top, right, bottom."""
    left, top, width, height = map(float, box)
    return [left, top, left + width, top + height]


def bbox_corners(item: Mapping[str, Any], *, usual_mode: str) -> list[float]:
    """The corners of an annotation's `bbox`, which Detectron2's `bbox_mode` may say is not as usual."""
    given = item.get("bbox_mode")
    mode = str({None: usual_mode, 0: "xyxy", 1: "xywh"}.get(given, given)).lower().removeprefix("boxmode.")
    if mode not in ("xyxy", "xyxy_abs", "xywh", "xywh_abs"):
        raise ValueError(f"bbox_mode is {given!r}; only 0 (corners) and 1 (x, y, width, height) are read, in pixels")
    if len(item["bbox"]) != 4:
        raise ValueError(f"bbox has {len(item['bbox'])} numbers, not 4; rotated boxes are not supported")
    return corners(item["bbox"]) if mode.startswith("xywh") else item["bbox"]


def relation(subject: int | None, target: int | None, predicate: str) -> Record:
    """`None` stands for an object that is missing."""
    return {"subject": subject, "predicate": predicate, "object": target}


def stored_size(entry: Mapping[str, Any]) -> Record:
    """An entry's width and height. Tools write 0 for a size that they do not know."""
    return {side: entry.get(side) or None for side in ("width", "height")}


def other_keys(entry: Mapping[str, Any], known: Collection[str]) -> Record:
    """What an entry holds besides the `known` keys, without empty lists, and what `written_keys` set aside."""
    others = {key: value for key, value in entry.items() if key not in known and value != []}
    set_aside = others.pop(SET_ASIDE, {})
    return others | set_aside


def written_keys(record: Mapping[str, Any], known: Collection[str], *, taken: Collection[str]) -> Record:
    """A record's other keys, so that `other_keys` reads them all back from a format that has `taken` some names."""
    others = {key: value for key, value in record.items() if key not in known}
    aside = {key: value for key, value in others.items() if key in taken or key == SET_ASIDE or value == []}
    return {key: value for key, value in others.items() if key not in aside} | ({SET_ASIDE: aside} if aside else {})
