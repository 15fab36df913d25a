"""COCO-style files, with `rel_annotations` or with boxes alone: a file for each split."""

import json
import os
import re
import shutil
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from graphs.core.graph_set import GraphSet
from graphs.core.record_form import FALSE_RELATIONS, put_false_back, set_false_aside
from graphs.core.records import Record, id_text, to_records
from graphs.core.vocabulary import Vocabulary
from graphs.formats.reading import (
    BACKGROUND,
    MORE,
    Names,
    Reading,
    bbox_corners,
    load_json,
    other_keys,
    parsing,
    relation,
    split_named,
    stored_size,
    written_keys,
)
from graphs.support.console import note, progress
from graphs.support.files import atomic_folder, relative_path

FILE_NAME = "_annotations.coco.json"
_IMAGE_KEYS = {"file_name", "graph_id", FALSE_RELATIONS}
_OBJECT_KEYS = {"id", "image_id", "category_id", "bbox", "bbox_mode"}
_RELATION_KEYS = {"id", "image_id", "subject_id", "object_id", "predicate_id"}


@dataclass
class _Image:
    entry: Record
    objects: list[Record] = field(default_factory=list)
    relations: list[Record] = field(default_factory=list)
    node_of: dict[int, int] = field(default_factory=dict)  # by annotation id


def has_keys(keys: set[str]) -> bool:
    lists_images = "images.item.id" in keys and not keys.isdisjoint({"categories", MORE})
    return lists_images or not keys.isdisjoint({"annotations.item.bbox", "rel_annotations"})


def split_of(file: Path) -> str | None:
    return split_named(file.stem) or split_named(file.absolute().parent.name)


def read(folder: Path, annotations: list[Path]) -> GraphSet:
    images = {file: _read_images(file) for file in annotations}
    ids = [_graph_id(image.entry) for part in images.values() for image in part]
    ids_restart = len(set(ids)) < len(ids)  # exporters often number each split from the start
    reading = Reading(folder)
    for file, part in images.items():
        split_folder, split = file.parent.resolve(), split_of(file)
        split_name = file.absolute().parent.name if file.name == FILE_NAME else split
        for number, image in enumerate(part):
            with reading.entry(file, f"images[{number}]") as record:
                name = image.entry.get("file_name")
                false_relations = _with_ends(image.entry.get(FALSE_RELATIONS, []), image.node_of.get)
                record.update(
                    other_keys(image.entry, _IMAGE_KEYS) | stored_size(image.entry),
                    id=f"{split_name}-" * ids_restart + _graph_id(image.entry),
                    image=name and str(split_folder / name),
                    split=split or split_named(str(image.entry.get("split"))),
                    objects=image.objects,
                    relations=put_false_back(image.relations, false_relations),
                )
    return reading.build()


def _with_ends(aside: list[Record], new_end: Callable[[int], int | None]) -> list[Record]:
    """False relations that are set aside, with new ends. A record names an object by its row, and COCO by its id."""
    entries = []
    for entry in aside:
        ends = {end: new_end(entry["relation"][end]) for end in ("subject", "object")}
        entries.append(entry | {"relation": entry["relation"] | ends})
    return entries


def _graph_id(entry: Record) -> str:
    return id_text(entry.get("graph_id", entry["id"]))


def _read_images(file: Path) -> list[_Image]:
    with parsing(file):
        content = load_json(file)
        if "rel_annotations" not in content:
            if unread := [key for key in content if key.lower().startswith("relation") and content[key]]:
                raise ValueError(f"it has {unread[0]!r}, but relations are read from 'rel_annotations' alone")
            note(f"{file} has no rel_annotations, so its graphs have boxes alone")
        items, rows = deque(content.pop("annotations")), deque(content.pop("rel_annotations", []))
        classes = Names("category", ((kind["id"], kind["name"]) for kind in content["categories"]))
        kinds = [
            (number, kind) if isinstance(kind, str) else (kind["id"], kind["name"])
            for number, kind in enumerate(content["rel_categories"] if rows else [], start=1)
        ]
        predicates, unrelated = Names("predicate", kinds), {number for number, name in kinds if name == BACKGROUND}
        images: dict[object, _Image] = {}
        for number, entry in enumerate(content["images"]):
            if images.setdefault(entry["id"], _Image(entry)).entry is not entry:
                raise ValueError(f"images[{number}] repeats the id {entry['id']!r}")

    def image_of(row: Record) -> _Image:
        if row["image_id"] not in images:
            raise ValueError(f"no image has the id {row['image_id']!r}")
        return images[row["image_id"]]

    # Each entry is let go once it is read, so that the file is not held twice.
    for number in range(len(items)):
        with parsing(file, f"annotations[{number}]"):
            item = items.popleft()
            image = image_of(item)
            if image.node_of.setdefault(item["id"], len(image.objects)) != len(image.objects):
                raise ValueError(f"repeats the id {item['id']!r}")
            box = bbox_corners(item, usual_mode="xywh")
            others = other_keys(item, _OBJECT_KEYS | _as_implied(item, *map(float, item["bbox"][2:])))
            image.objects.append(others | {"label": classes[item["category_id"]], "box": box})
    for number in range(len(rows)):
        with parsing(file, f"rel_annotations[{number}]"):
            row = rows.popleft()
            image = image_of(row)
            if row["predicate_id"] not in unrelated:
                subject, target = image.node_of.get(row["subject_id"]), image.node_of.get(row["object_id"])
                others = other_keys(row, _RELATION_KEYS)
                image.relations.append(others | relation(subject, target, predicates[row["predicate_id"]]))
    return list(images.values())


def _implied(width: float, height: float) -> Record:
    """The keys that COCO's tools require of an annotation, as they are for a plain box."""
    return {"area": width * height, "iscrowd": 0}


def _as_implied(item: Record, width: float, height: float) -> set[str]:
    return {key for key, value in _implied(width, height).items() if item.get(key) == value}


def write(graphs: GraphSet, folder: Path) -> None:
    """Write labelled graphs that have splits into a new folder, with copies of the images that exist."""
    # COCO's ids are integers. Where ours are not, they stand beside them as `graph_id`.
    numeric = all(re.fullmatch(r"0|[1-9][0-9]{0,14}", image_id) for image_id in graphs.image_id)
    numbers = {image_id: int(image_id) if numeric else row for row, image_id in enumerate(graphs.image_id, start=1)}
    vocabulary = graphs.true_vocabulary()
    with atomic_folder(folder) as scratch:
        for split in dict.fromkeys(graphs.split):
            part = graphs.in_split(split)
            (scratch / split).mkdir()
            content = _content(part, vocabulary, numbers, _copy_images(part, scratch / split))
            (scratch / split / FILE_NAME).write_text(json.dumps(content), encoding="utf-8")


def _copy_images(graphs: GraphSet, folder: Path) -> dict[str, str]:
    """Each image's name in `folder`. Subfolders are kept, as they may be all that tells two images apart."""
    paths = set(filter(None, graphs.image_path))
    if not paths:
        return {}
    present = {path for path in paths if Path(path).is_file()}
    root = Path(os.path.commonpath([Path(path).parent for path in paths]))
    names = {path: relative_path(path, root) for path in paths}
    for path in progress(present, f"Copying the {folder.name} images"):
        (folder / names[path]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / names[path])
    return names


def _content(graphs: GraphSet, vocabulary: Vocabulary, numbers: dict[str, int], file_names: dict[str, str]) -> Record:
    """One split's file. False relations stay out of `rel_annotations`, where other tools would take them for true."""
    # Ids start at 1, since loaders take 0 for background.
    class_id = {name: number for number, name in enumerate(vocabulary.objects, start=1)}
    predicate_id = {name: number for number, name in enumerate(vocabulary.predicates, start=1)}
    images: list[Record] = []
    items: list[Record] = []
    rows: list[Record] = []
    for record in to_records(graphs):
        image_id = numbers[record["id"]]
        item_ids = range(len(items) + 1, len(items) + 1 + len(record["objects"]))
        true_relations, false_relations = set_false_aside(record["relations"])

        image = written_keys(record, {"image", "split", "objects", "relations"}, taken=_IMAGE_KEYS) | {"id": image_id}
        if str(image_id) != record["id"]:
            image["graph_id"] = record["id"]
        if "image" in record:
            image["file_name"] = file_names[record["image"]]
        if false_relations:
            image[FALSE_RELATIONS] = _with_ends(false_relations, item_ids.__getitem__)
        images.append(image)

        for item_id, item in zip(item_ids, record["objects"], strict=True):
            items.append(_annotation(item, item_id, image_id, class_id[item["label"]]))
        for row in true_relations:
            rows.append(
                {
                    **written_keys(row, {"subject", "predicate", "object"}, taken=_RELATION_KEYS),
                    "id": len(rows) + 1,
                    "image_id": image_id,
                    "subject_id": item_ids[row["subject"]],
                    "object_id": item_ids[row["object"]],
                    "predicate_id": predicate_id[row["predicate"]],
                }
            )
    return {
        "images": images,
        "categories": [{"id": number, "name": name} for name, number in class_id.items()],
        "rel_categories": [{"id": number, "name": name} for name, number in predicate_id.items()],
        "annotations": items,
        "rel_annotations": rows,
    }


def _annotation(item: Record, item_id: int, image_id: int, category_id: int) -> Record:
    left, top, right, bottom = item["box"]
    width = round(right - left, 9)
    height = round(bottom - top, 9)
    return {
        **_implied(width, height),
        **written_keys(item, {"label", "box"}, taken=_OBJECT_KEYS | _as_implied(item, width, height)),
        "id": item_id,
        "image_id": image_id,
        "category_id": category_id,
        "bbox": [left, top, width, height],
    }
