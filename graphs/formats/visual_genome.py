"""Raw Visual Genome (Krishna et al., 2017), streamed: its files take gigabytes to load whole."""

from collections import Counter
from pathlib import Path

from graphs.core.graph_set import GraphSet
from graphs.core.records import Record, id_text
from graphs.formats.reading import Reading, corners, other_keys, parsing, relation, stored_size, stream_list

_OBJECT_KEYS = {"object_id", "name", "names", *"xywh"}
_RELATION_KEYS = {"relationship_id", "subject_id", "object_id", "subject", "object", "predicate"}


def read(folder: Path, annotations: list[Path], size_file: Path | None = None) -> GraphSet:
    sizes = {}
    if size_file:
        with parsing(size_file):
            sizes = {id_text(image["image_id"]): stored_size(image) for image in stream_list(size_file)}
    reading = Reading(folder)
    file = annotations[0]  # both files hold the same images, and scene_graphs.json has more of their objects
    for number, scene in enumerate(stream_list(file), start=1):
        with reading.entry(file, f"entry {number}") as record:
            image_id = scene["image_id"]
            record.update(_graph(scene, reading.left_out), id=image_id, image=f"{id_text(image_id)}.jpg")
            record.update(sizes.get(id_text(image_id), {}))
    return reading.build()


def _graph(scene: Record, left_out: Counter[str]) -> Record:
    rows, roles = scene["relationships"], ("subject", "object")
    # scene_graphs.json lists the objects; relationships.json repeats them inside each relation.
    items: dict[int, Record] = {}
    for item in [*scene.get("objects", []), *(row[role] for row in rows for role in roles if role in row)]:
        items.setdefault(item["object_id"], item)

    objects: list[Record] = []
    node_of = {}
    for object_id, item in items.items():
        if isinstance(item.get("names"), str):
            raise ValueError(f"names is {item['names']!r}; it must be a list")
        names = [name for name in item.get("names") or [item.get("name", "")] if name.strip()]
        if not names:
            left_out["objects without a name"] += 1
            continue
        node_of[object_id] = len(objects)
        known = {"label": names[0], "box": corners(item[key] for key in "xywh")}
        objects.append(other_keys(item | {"other_names": names[1:]}, _OBJECT_KEYS) | known)

    relations = []
    for row in rows:
        subject, target = (node_of.get(row[role]["object_id"] if role in row else row[f"{role}_id"]) for role in roles)
        if not row["predicate"].strip():
            left_out["relations without a predicate"] += 1
        else:
            relations.append(other_keys(row, _RELATION_KEYS) | relation(subject, target, row["predicate"]))
    return {"objects": objects, "relations": relations}
