"""Reading Label Studio's tasks: an export's annotations, or the pre-annotations of a file that awaits import."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from graphs.core.graph_set import GraphSet
from graphs.core.record_form import FALSE_RELATIONS
from graphs.core.records import Record
from graphs.core.vocabulary import name_key
from graphs.errors import InputError
from graphs.formats.label_studio.regions import Region, arrows_of, regions_of
from graphs.formats.reading import Reading, other_keys, parsing, relation, stream_list
from graphs.images.reading import IMAGE_SUFFIXES
from graphs.support.console import note

# What a task's `data` carries through the tool for us. `row_keys` has the other keys of objects and relations.
# `false_relations` has those that are known not to hold, since an arrow would say that they do.
DATA_KEYS = {"image", "graph_id", "graph_image", "row_keys", FALSE_RELATIONS}
_EXPORT_KEYS = {"item.annotations", "item.completions"}
# Only a file's start is looked at, where a crowded task may show just one of its parts.
_TELLING_KEYS = {"item.annotations.item.result.item.from_name", "item.data.graph_image"}


def has_keys(keys: set[str]) -> bool:
    has_results = not keys.isdisjoint({*_EXPORT_KEYS, "item.predictions"})
    return ("item.data" in keys and has_results) or not keys.isdisjoint(_TELLING_KEYS)


def awaits_import(keys: set[str]) -> bool:
    return has_keys(keys) and keys.isdisjoint(_EXPORT_KEYS)


def arrow_name(start: str, predicate: str, end: str) -> str:
    """A relation's name in `row_keys`."""
    return f"{start} {predicate} {end}"


def read(folder: Path, annotations: list[Path]) -> GraphSet:
    """The annotated tasks. Their boxes await `from_percent`."""
    [file] = annotations
    reading = Reading(folder)
    ranked_groups = cache(lambda: _ranked_groups(file))  # a second pass, which only few files need
    is_export = False
    for number, task, annotation, is_export in _annotated_tasks(file, reading.left_out):
        task_id = task.get("id", number)
        with reading.entry(file, f"task {task_id}") as record:
            data = task["data"]
            regions = regions_of(annotation["result"], reading.left_out)
            arrows = arrows_of(annotation["result"], reading.left_out)
            row_keys = _row_keys(data, keep_scores=not is_export)

            record.update(other_keys(data, DATA_KEYS))
            record["id"] = data.get("graph_id", task_id)
            record["image"] = data.get("graph_image") or _image_path(data)
            if regions:
                record["width"] = regions[0].result.get("original_width") or None
                record["height"] = regions[0].result.get("original_height") or None
            record["objects"] = [_object(region, row_keys, ranked_groups) for region in regions]
            record["relations"] = _relations(regions, arrows, row_keys, data.get(FALSE_RELATIONS, []))
    graphs = reading.build()
    if not len(graphs.y) and (is_export or not len(graphs)):
        raise InputError(f"{file}: no task has a submitted annotation with boxes; only rectangles are read")
    return graphs


def _annotated_tasks(file: Path, left_out: Counter[str]) -> Iterator[tuple[int, Record, Record, bool]]:
    """Each task that has an annotation: its number, the task, the annotation, and whether the file is an export."""
    is_export = False
    for number, task in enumerate(stream_list(file), start=1):
        with parsing(file, f"entry {number}"):
            # Only a file that is yet to be imported is read for its predictions: an export's are unchecked.
            is_export = is_export or "annotations" in task or "completions" in task
            given = (task.get("annotations") or task.get("completions")) if is_export else task.get("predictions")
            annotation = _chosen(given or [], left_out)
        if annotation is not None:
            yield number, task, annotation, is_export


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


def _ranked_groups(file: Path) -> list[str]:
    """The groups of labels, with that of the classes first: it labels the most boxes, or is most often used first.

    A box's own order will not do, since an annotator may choose "full" before "cup".
    """
    uses: Counter[str] = Counter()
    first_uses: Counter[str] = Counter()
    for number, task, annotation, _ in _annotated_tasks(file, Counter()):
        with parsing(file, f"task {task.get('id', number)}"):
            for region in regions_of(annotation["result"], Counter()):
                uses.update(region.groups)
                first_uses.update(region.groups[:1])
    groups = sorted(uses, key=lambda group: (-uses[group], -first_uses[group]))
    note(f"{file}: a box with labels of several groups takes its class from {groups[0]!r}, the rest as other_names")
    return groups


def _row_keys(data: Record, *, keep_scores: bool) -> dict[str, Record]:
    """The other keys of each object and relation. What a person has checked has no score any more."""
    return {
        name: {key: value for key, value in keys.items() if keep_scores or key != "score"}
        for name, keys in data.get("row_keys", {}).items()
    }


def _object(region: Region, row_keys: dict[str, Record], ranked_groups: Callable[[], list[str]]) -> Record:
    groups = region.groups
    if len(groups) > 1:
        groups.sort(key=ranked_groups().index)
    names = [name for group in groups for name in region.labels_by_group[group]]

    item = {**row_keys.get(region.id or "", {}), "label": next(iter(names), None), "box": region.upright_box()}
    if len(names) > 1:
        item["other_names"] = names[1:]
    if item.get("not"):  # a name that the annotator has chosen is no longer ruled out
        chosen = {name_key(name) for name in names}
        item["not"] = [name for name in item["not"] if name_key(name) not in chosen]
    return item


def _relations(
    regions: list[Region], arrows: list[tuple[str, str, str]], row_keys: dict[str, Record], false: list[list[str]]
) -> list[Record]:
    """The arrows, and then the false relations, unless the annotator has drawn them or deleted one of their boxes."""
    node_of = {region.id: node for node, region in enumerate(regions) if region.id}

    def row(start: str, predicate: str, end: str) -> Record:
        keys = row_keys.get(arrow_name(start, predicate, end), {})
        return keys | relation(node_of.get(start), node_of.get(end), predicate)

    relations = [row(*arrow) for arrow in arrows]
    drawn = set(arrows)
    for start, predicate, end in false:
        if start in node_of and end in node_of and (start, predicate, end) not in drawn:
            relations.append(row(start, predicate, end) | {"holds": False})
    return relations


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
