"""VG150 (Xu et al., 2017): HDF5 arrays, with the standard split."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from graphs.core.frames import refuse_oversized
from graphs.core.graph_set import GraphSet
from graphs.errors import InputError
from graphs.formats.reading import Names, Reading, load_json, parsing, relation, stream_list
from graphs.support.console import note

VALIDATION_IMAGES = 5000
_LONG_SIDE = 1024
_CORRUPT_IMAGES = {1592, 1722, 4616, 4617}  # image_data.json lists them, the arrays do not
_SPLIT_OF_CODE = ((0, "train"), (1, "val"), (2, "test"))
_RANGES = ("img_to_first_box", "img_to_last_box", "img_to_first_rel", "img_to_last_rel")  # both ends included
_ARRAYS = ("split", *_RANGES, "boxes_1024", "labels", "relationships", "predicates")


def read(folder: Path, annotations: list[Path], name_file: Path, image_file: Path) -> GraphSet:
    """The images that have boxes and relations. Their boxes await `to_pixels`."""
    file = annotations[0]  # the two files differ in the attributes alone
    with parsing(name_file):
        names = load_json(name_file)
        classes = _names("class", names["idx_to_label"])
        predicates = _names("predicate", names["idx_to_predicate"])
        attributes = _names("attribute", names.get("idx_to_attribute", {}))
    with parsing(image_file):
        images = [
            {"id": image["image_id"], "width": image["width"], "height": image["height"]}
            for image in stream_list(image_file)
        ]
    import h5py

    with parsing(file), h5py.File(file) as stored:
        if missing := [key for key in _ARRAYS if key not in stored]:
            raise KeyError(missing[0])
        arrays = {key: stored[key][:].astype(np.int64) for key in _ARRAYS if key != "boxes_1024"}
        attribute_ids = stored["attributes"][:] if attributes and "attributes" in stored else None
        ranges = np.stack([arrays[key] for key in _RANGES], axis=1)
        rows = np.flatnonzero((ranges >= 0).all(axis=1)).tolist()
        splits = _standard_splits(arrays["split"][rows].tolist(), file)
        centres, sides = np.hsplit(stored["boxes_1024"][:].astype(float), 2)
        starts = centres - sides / 2
        if np.issubdtype(stored["boxes_1024"].dtype, np.integer):
            starts = np.trunc(starts)  # as the published loaders do
        boxes, labels, kinds = np.hstack([starts, starts + sides]), arrays["labels"], arrays["predicates"]
    if len(images) != len(ranges):  # in one's own files, these ids are images like any other
        images = [image for image in images if image["id"] not in _CORRUPT_IMAGES]
    if len(images) != len(ranges):
        raise InputError(
            f"{image_file} lists {len(images):,} images besides the corrupt ones, but {file.name} has "
            f"{len(ranges):,} rows; only their order links them, so the two must agree"
        )

    reading = Reading(folder, classes, predicates)
    reading.left_out["images without boxes or relations, as the standard split does"] = len(ranges) - len(rows)
    for row, split in zip(rows, splits, strict=True):
        with reading.entry(file, f"row {row}") as record:
            first_box, last_box, first_edge, last_edge = ranges[row].tolist()
            if last_box >= len(boxes) or last_edge >= len(kinds):
                raise ValueError("its boxes or relations lie past the end of the arrays")
            nodes, edges = slice(first_box, last_box + 1), slice(first_edge, last_edge + 1)
            objects = [
                {"label": classes[label], "box": box}
                for label, box in zip(labels[nodes].ravel().tolist(), boxes[nodes].tolist(), strict=True)
            ]
            if attribute_ids is not None:
                for item, numbers in zip(objects, attribute_ids[nodes].tolist(), strict=True):
                    if any(numbers):
                        item["attributes"] = [attributes[number] for number in numbers if number]
            pairs = (arrays["relationships"][edges] - first_box).tolist()
            relations = [
                relation(subject, target, predicates[kind])
                for (subject, target), kind in zip(pairs, kinds[edges].ravel().tolist(), strict=True)
            ]
            record.update(
                images[row], image=f"{images[row]['id']}.jpg", split=split, objects=objects, relations=relations
            )
    return reading.build()


def to_pixels(graphs: GraphSet) -> GraphSet:
    """Scale the boxes, which are stored for a longer side of 1024, to their images, and clip them."""
    if unknown := (graphs.image_size == 0).any(dim=1).nonzero().flatten().tolist():
        raise InputError(f"{graphs.place(unknown[0])}: neither image_data.json nor an image gives the size")
    size = graphs.image_size[graphs.node_graph]  # [N, 2]
    boxes = graphs.boxes * size.amax(dim=1, keepdim=True) / _LONG_SIDE
    refuse_oversized(replace(graphs, boxes=boxes))  # clipping would hide it
    return replace(graphs, boxes=torch.minimum(boxes.clamp(min=0), size.repeat(1, 2)))


def _names(kind: str, by_id: dict[str, str]) -> Names:
    return Names(kind, ((int(number), name) for number, name in by_id.items()))


def _standard_splits(codes: list[int], file: Path) -> list[str]:
    """The splits of the images that passed the filter: the first 5,000 of training are validation."""
    split_of = Names("split", _SPLIT_OF_CODE)
    splits = [split_of[code] for code in codes]
    training = [row for row, split in enumerate(splits) if split == "train"]
    if "val" in splits or not training:
        return splits
    if len(training) <= VALIDATION_IMAGES:
        note(f"{file} is a subset, too small to give the standard {VALIDATION_IMAGES:,} validation images")
        return splits
    for row in training[:VALIDATION_IMAGES]:
        splits[row] = "val"
    return splits
