"""PSG (Yang et al., 2022), with boxes and without masks. It is also the ground truth of sgbench."""

import json
from pathlib import Path

from graphs.core.graph_set import GraphSet
from graphs.core.record_form import FALSE_RELATIONS, put_false_back, set_false_aside, without
from graphs.core.records import Record, id_text, to_records
from graphs.formats.reading import (
    Names,
    Reading,
    bbox_corners,
    load_json,
    other_keys,
    parsing,
    relation,
    stored_size,
    written_keys,
)
from graphs.support.files import relative_path, write_text

_IMAGE_KEYS = {"image_id", "file_name", "annotations", "segments_info", "relations", "relation_keys", FALSE_RELATIONS}
_OBJECT_KEYS = {"bbox", "bbox_mode", "category_id"}


def has_keys(keys: set[str]) -> bool:
    return not keys.isdisjoint({"predicate_classes", "data.item.segments_info", "data.item.relations"})


def read(folder: Path, annotations: list[Path]) -> GraphSet:
    [file] = annotations
    with parsing(file):
        content = load_json(file)
        classes = Names("class", enumerate(content["thing_classes"] + content["stuff_classes"]))
        predicates = Names("predicate", enumerate(content["predicate_classes"]))
        # `val_image_ids` is ours: the format has no validation split.
        split_of = dict.fromkeys(map(id_text, content.get("val_image_ids", [])), "val")
        split_of |= dict.fromkeys(map(id_text, content["test_image_ids"]), "test")
        images = list(content["data"])
    reading = Reading(folder, classes, predicates)
    for number, image in enumerate(images):
        with reading.entry(file, f"data[{number}]") as record:
            objects = [
                other_keys(item, _OBJECT_KEYS)
                | {"label": classes[item["category_id"]], "box": bbox_corners(item, usual_mode="xyxy")}
                for item in image["annotations"]
            ]
            if "pan_seg_file_name" in image:  # segments mean something only beside their mask
                for item, segment in zip(objects, image["segments_info"], strict=True):
                    item["segment"] = other_keys(segment, {"category_id"})
            # `relation_keys` is ours: a row has no room for a score.
            rows = zip(image["relations"], image.get("relation_keys") or [{}] * len(image["relations"]), strict=True)
            relations = [keys | relation(subject, target, predicates[kind]) for (subject, target, kind), keys in rows]
            record.update(
                other_keys(image, _IMAGE_KEYS) | stored_size(image),
                id=image["image_id"],
                image=image.get("file_name"),
                split=split_of.get(id_text(image["image_id"]), "train"),
                objects=objects,
                relations=put_false_back(relations, image.get(FALSE_RELATIONS, [])),
            )
    unmatched = split_of.keys() - {id_text(image["image_id"]) for image in images}
    reading.left_out["test or val ids that no image has"] = len(unmatched)
    return reading.build()


def write(graphs: GraphSet, file: Path) -> None:
    """Write labelled graphs that have splits. Image paths become relative to `file`."""
    stuff = {
        item["label"]
        for record in to_records(graphs)
        for item in record["objects"]
        if _segment(item).get("isthing") == 0
    }
    things = [name for name in graphs.vocabulary.objects if name not in stuff]
    class_id = {name: number for number, name in enumerate([*things, *sorted(stuff)])}
    predicates = graphs.true_vocabulary().predicates
    predicate_id = {name: number for number, name in enumerate(predicates)}
    folder = file.parent.resolve()
    content = {
        "thing_classes": things,
        "stuff_classes": sorted(stuff),
        "predicate_classes": predicates,
        "test_image_ids": graphs.in_split("test").image_id,
        "val_image_ids": graphs.in_split("val").image_id,
        "data": [_entry(record, class_id, predicate_id, folder) for record in to_records(graphs)],
    }
    write_text(file, json.dumps(content))


def _entry(record: Record, class_id: dict[str, int], predicate_id: dict[str, int], folder: Path) -> Record:
    """One image. Its false relations stay out of `relations`, where other tools would take them for true."""
    entry = written_keys(record, {"id", "image", "split", "objects", "relations"}, taken=_IMAGE_KEYS)
    entry["image_id"] = record["id"]
    if "image" in record:
        entry["file_name"] = relative_path(record["image"], folder)

    object_keys = {"label", "box", "segment"} if "pan_seg_file_name" in record else {"label", "box"}
    entry["annotations"] = [
        written_keys(item, object_keys, taken=_OBJECT_KEYS)
        | {"bbox": item["box"], "category_id": class_id[item["label"]]}
        for item in record["objects"]
    ]
    entry["segments_info"] = [
        {"id": number, "isthing": 1, "iscrowd": 0, **_segment(item), "category_id": class_id[item["label"]]}
        for number, item in enumerate(record["objects"], start=1)
    ]

    true_relations, false_relations = set_false_aside(record["relations"])
    entry["relations"] = [[row["subject"], row["object"], predicate_id[row["predicate"]]] for row in true_relations]
    relation_keys = [without(row, "subject", "predicate", "object") for row in true_relations]
    if any(relation_keys):
        entry["relation_keys"] = relation_keys
    if false_relations:
        entry[FALSE_RELATIONS] = false_relations
    return entry


def _segment(item: Record) -> Record:
    return item["segment"] if isinstance(item.get("segment"), dict) else {}
