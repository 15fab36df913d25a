"""Writing graphs as tasks with pre-annotations, and the labelling configuration that goes with them."""

import json
import os
from collections import defaultdict
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

from graphs.core.graph_set import GraphSet
from graphs.core.record_form import FALSE_RELATIONS, is_true, without
from graphs.core.records import Record, to_records
from graphs.errors import InputError
from graphs.formats.label_studio.tasks import DATA_KEYS, arrow_name
from graphs.formats.reading import written_keys
from graphs.support.console import note
from graphs.support.files import relative_path, write_text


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
    results = []
    row_keys = {}
    for node, item in enumerate(record["objects"]):
        results.append(_box_result(_box_id(node), item, record["width"], record["height"]))
        row_keys[_box_id(node)] = without(item, "label", "box")

    # The editor drops a second arrow from one box to another, so one arrow carries all their predicates.
    predicates: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    false_relations = []
    for row in record["relations"]:
        start = _box_id(row["subject"])
        end = _box_id(row["object"])
        if is_true(row):
            predicates[start, end].append(row["predicate"])
        else:
            false_relations.append([start, row["predicate"], end])
        row_keys[arrow_name(start, row["predicate"], end)] = without(row, "subject", "predicate", "object", "holds")
    for (start, end), names in predicates.items():
        results.append({"type": "relation", "from_id": start, "to_id": end, "direction": "right", "labels": names})

    data = {
        "image": f"/data/local-files/?d={quote(relative_path(record['image'], document_root))}",
        "graph_id": record["id"],
        "graph_image": relative_path(record["image"], folder),
        "row_keys": {name: keys for name, keys in row_keys.items() if keys},
        **written_keys(record, {"id", "image", "objects", "relations"}, taken=DATA_KEYS),
    }
    if false_relations:
        data[FALSE_RELATIONS] = false_relations
    return {"data": data, "predictions": [{"model_version": "sgg", "result": results}]}


def _box_result(box_id: str, item: Record, width: int, height: int) -> Record:
    """Label Studio refuses to import a value above 100, so the box is clipped to its image."""
    per_cent = [100 * edge / side for edge, side in zip(item["box"], [width, height] * 2, strict=True)]
    left, top, right, bottom = (min(max(edge, 0), 100) for edge in per_cent)
    result = {
        "id": box_id,
        "type": "rectanglelabels",
        "from_name": "label",
        "to_name": "image",
        "original_width": width,
        "original_height": height,
        "image_rotation": 0,
        "value": {
            "x": left,
            "y": top,
            "width": right - left,
            "height": bottom - top,
            "rotation": 0,
            "rectanglelabels": [item["label"]] if "label" in item else [],
        },
    }
    if "score" in item:
        result["score"] = item["score"]
    return result


def _box_id(node: int) -> str:
    return f"box{node}"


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
