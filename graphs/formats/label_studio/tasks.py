"""Label Studio: its JSON export, and tasks with pre-annotations to import. Boxes are in per cent of the image."""

import json
import os
from collections import Counter, defaultdict
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit
from xml.etree import ElementTree

from graphs.core.graph_set import GraphSet
from graphs.core.records import Record, to_records
from graphs.errors import InputError
from graphs.formats.reading import Reading, corners, other_keys, parsing, relation, stream_list, written_keys
from graphs.images.reading import IMAGE_SUFFIXES
from graphs.support.console import note
from graphs.support.files import relative_path, write_text

# What a task's `data` carries through the tool for us. `row_keys` has the other keys of objects and relations.
_DATA_KEYS = {"image", "graph_id", "graph_image", "row_keys"}
_BOX_KINDS = ("rectanglelabels", "rectangle")


def has_keys(keys: set[str]) -> bool:
    return "item.data" in keys and not keys.isdisjoint({"item.annotations", "item.completions", "item.predictions"})


def awaits_import(keys: set[str]) -> bool:
    return has_keys(keys) and keys.isdisjoint({"item.annotations", "item.completions"})


def read(folder: Path, annotations: list[Path]) -> GraphSet:
    """The annotated tasks. Their boxes await `from_percent`."""
    [file] = annotations
    reading, exported = Reading(folder), False
    for number, task in enumerate(stream_list(file), start=1):
        with parsing(file, f"entry {number}"):
            place = f"task {task.get('id', number)}"
            # Only a file that is yet to be imported is read for its predictions: an export's are unchecked.
            exported = exported or "annotations" in task or "completions" in task
            given = (task.get("annotations") or task.get("completions")) if exported else task.get("predictions")
            chosen = _chosen(given or [], reading.left_out)
        if chosen is not None:
            with reading.entry(file, place) as record:
                data = task["data"]
                row_keys = {
                    name: {key: value for key, value in keys.items() if not (exported and key == "score")}
                    for name, keys in data.get("row_keys", {}).items()
                }
                record.update(
                    other_keys(data, _DATA_KEYS) | _graph(chosen["result"], row_keys, reading.left_out),
                    id=data.get("graph_id", task.get("id", number)),
                    image=data.get("graph_image") or _image_path(data),
                )
    graphs = reading.build()
    if exported and not len(graphs.y):
        raise InputError(f"{file}: no task has a submitted annotation with boxes; only rectangles are read")
    return graphs


def _chosen(annotations: list[Record], left_out: Counter[str]) -> Record | None:
    """The annotation that is marked as ground truth, or else the latest."""
    done = [item for item in annotations if not (item.get("was_cancelled") or item.get("skipped"))]
    if not done:
        left_out["tasks that were skipped, or are not annotated yet"] += 1
        return None
    left_out["repeated annotations of a task; its ground truth or its latest is read"] += len(done) - 1
    return max(
        reversed(done),
        key=lambda item: (bool(item.get("ground_truth")), item.get("updated_at") or item.get("created_at") or ""),
    )


def _graph(results: list[Record], row_keys: dict[str, Record], left_out: Counter[str]) -> Record:
    kinds = [item["type"].lower() for item in results]
    boxes = [item for item, kind in zip(results, kinds, strict=True) if kind in _BOX_KINDS]
    if len({(item.get("to_name"), item.get("item_index")) for item in boxes}) > 1:
        raise ValueError("it has boxes on several images, but a graph has one")
    node_of = {item["id"]: node for node, item in enumerate(boxes) if "id" in item}
    if len(node_of) < sum("id" in item for item in boxes):
        raise ValueError("two of its boxes have the same id")
    names = [list(item["value"].get("rectanglelabels") or []) for item in boxes]
    relations = []
    for item, kind in zip(results, kinds, strict=True):
        if kind == "labels" and item.get("id") in node_of:  # of a box that a <Rectangle> tag drew
            names[node_of[item["id"]]] += item["value"]["labels"]
        elif kind == "relation":
            left_out["relations without a predicate"] += not item.get("labels")
            relations += [
                row_keys.get(f"{start} {predicate} {end}", {})
                | relation(node_of.get(start), node_of.get(end), predicate)
                for start, end in _pairs(item)
                for predicate in item.get("labels") or []
            ]
        elif kind not in _BOX_KINDS:
            left_out[f"results of the type {kind!r}, which are not boxes"] += 1
    objects = [
        row_keys.get(item.get("id", ""), {}) | _object(item, own) for item, own in zip(boxes, names, strict=True)
    ]
    size = {side: boxes[0].get(f"original_{side}") or None for side in ("width", "height") if boxes}
    return {"objects": objects, "relations": relations, **size}


def _object(item: Record, names: list[str]) -> Record:
    # `image_rotation` turns the view alone: boxes are stored for the image as it was loaded.
    value, label = item["value"], next(iter(names), None)
    if turn := round(float(value.get("rotation") or 0), 3) % 360:
        raise ValueError(f"the box {item.get('id')!r} ({label}) is rotated by {turn:g}°; set its rotation to 0")
    box = corners(value[key] for key in ("x", "y", "width", "height"))
    return {"label": label, "box": box} | ({"other_names": names[1:]} if names[1:] else {})


def _pairs(item: Record) -> list[tuple[str, str]]:
    forth, direction = (item["from_id"], item["to_id"]), item.get("direction") or "right"
    pairs = {"right": [forth], "left": [forth[::-1]], "bi": [forth, forth[::-1]]}
    if direction.lower() not in pairs:
        raise ValueError(f"a relation's direction is {direction!r}; it must be right, left or bi")
    return pairs[direction.lower()]


def _image_path(data: Record) -> str:
    """The path within the address of a task's image. Nothing is downloaded."""
    paths = {key: _path_in(value) for key, value in data.items() if isinstance(value, str)}
    images = [path for path in paths.values() if Path(path).suffix.lower() in IMAGE_SUFFIXES]
    if "image" not in paths and len(images) != 1:
        raise ValueError(f"its data must name one image, best under the key 'image'; it has {', '.join(data)}")
    return paths["image"] if "image" in paths else images[0]


def _path_in(address: str) -> str:
    if not address.startswith("/data/") and "://" not in address:
        return address
    url = urlsplit(address)
    local = parse_qs(url.query).get("d") if "/local-files" in url.path else None
    return (local[0] if local else unquote(url.path).removeprefix("/data/")).lstrip("/")


def configuration_file(file: Path) -> Path:
    return file.with_name(f"{file.stem}.config.xml")


def write(graphs: GraphSet, file: Path) -> None:
    """Write tasks whose images Label Studio serves from where they are, and the labelling configuration."""
    for row, (path, size) in enumerate(zip(graphs.image_path, graphs.image_size.tolist(), strict=True)):
        if not (path and all(size)):
            raise InputError(f"{graphs.place(row)}: Label Studio needs its image; --images says where they are")
    storage = Path(os.path.commonpath([Path(path).parent for path in graphs.image_path]))
    tasks = [_task(record, storage.parent, file.parent.resolve()) for record in to_records(graphs)]
    write_text(file, json.dumps(tasks))
    write_text(configuration_file(file), _configuration(graphs))
    note(
        "Start Label Studio with these variables:\n  LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true\n"
        f"  LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={storage.parent}\n"
        f"Give a new project the labelling interface in {configuration_file(file)}, add {storage} as its "
        f"local source storage without syncing it, and import {file}."
    )


def _task(record: Record, document_root: Path, folder: Path) -> Record:
    width, height = record["width"], record["height"]
    results, row_keys = [], {}
    for node, item in enumerate(record["objects"]):
        left, top, right, bottom = (100 * at / side for at, side in zip(item["box"], [width, height] * 2, strict=True))
        value = {"x": left, "y": top, "width": right - left, "height": bottom - top, "rotation": 0}
        results.append(
            {"id": f"box{node}", "type": "rectanglelabels", "from_name": "label", "to_name": "image"}
            | {"original_width": width, "original_height": height, "image_rotation": 0}
            | {"value": value | {"rectanglelabels": [item["label"]] if "label" in item else []}}
            | ({"score": item["score"]} if "score" in item else {})
        )
        row_keys[f"box{node}"] = {key: item[key] for key in item if key not in ("label", "box")}
    # The editor drops a second arrow from one box to another, so one arrow carries all their predicates.
    predicates: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for row in record["relations"]:
        start, end, predicate = f"box{row.pop('subject')}", f"box{row.pop('object')}", row.pop("predicate")
        predicates[start, end].append(predicate)
        row_keys[f"{start} {predicate} {end}"] = row
    results += [
        {"type": "relation", "from_id": start, "to_id": end, "direction": "right", "labels": names}
        for (start, end), names in predicates.items()
    ]
    data = {
        **written_keys(record, {"id", "image", "objects", "relations"}, taken=_DATA_KEYS),
        "image": f"/data/local-files/?d={quote(relative_path(record['image'], document_root))}",
        "graph_id": record["id"],
        "graph_image": relative_path(record["image"], folder),
        "row_keys": {name: keys for name, keys in row_keys.items() if keys},
    }
    return {"data": data, "predictions": [{"model_version": "sgg", "result": results}]}


def _configuration(graphs: GraphSet) -> str:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image", zoom="true")
    classes = ElementTree.SubElement(view, "RectangleLabels", name="label", toName="image", canRotate="false")
    predicates = ElementTree.SubElement(view, "Relations", choice="multiple")
    for name in graphs.vocabulary.objects:
        ElementTree.SubElement(classes, "Label", value=name)
    for name in graphs.vocabulary.predicates:
        ElementTree.SubElement(predicates, "Relation", value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"
