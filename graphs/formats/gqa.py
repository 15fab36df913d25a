"""GQA's own scene graphs (Hudson and Manning, 2019)."""

from pathlib import Path

from graphs.core.graph_set import GraphSet
from graphs.formats.reading import Reading, corners, other_keys, relation, stored_size, stream_mapping

# GQA's test graphs are not public, so its validation file is the test split, as in Knyazev et al.
_SPLIT_OF_FILE = {"train_sceneGraphs.json": "train", "val_sceneGraphs.json": "test"}


def read(folder: Path, annotations: list[Path]) -> GraphSet:
    reading = Reading(folder)
    for file in annotations:
        for image_id, scene in stream_mapping(file):
            with reading.entry(file, f"image {image_id!r}") as record:
                node_of = {object_id: node for node, object_id in enumerate(scene["objects"])}
                objects, relations = [], []
                for subject, item in enumerate(scene["objects"].values()):
                    known = {"label": item["name"], "box": corners(item[key] for key in "xywh")}
                    objects.append(other_keys(item, {"name", "relations", *"xywh"}) | known)
                    for row in item.get("relations", []):
                        relations.append(relation(subject, node_of.get(row["object"]), row["name"]))
                record.update(
                    scene | stored_size(scene),
                    id=image_id,
                    image=f"images/{image_id}.jpg",
                    split=_SPLIT_OF_FILE[file.name],
                    objects=objects,
                    relations=relations,
                )
    return reading.build()
