"""VRD (Lu et al., 2016)."""

from pathlib import Path

from graphs.core.graph_set import GraphSet
from graphs.formats.reading import Names, Reading, load_json, parsing, relation, stream_mapping


def read(folder: Path, annotations: list[Path], class_file: Path, predicate_file: Path) -> GraphSet:
    with parsing(class_file):
        classes = Names("class", enumerate(load_json(class_file)))
    with parsing(predicate_file):
        predicates = Names("predicate", enumerate(load_json(predicate_file)))
    reading = Reading(folder, classes, predicates)
    for file in annotations:
        split = file.stem.removeprefix("annotations_")
        for name, rows in stream_mapping(file):
            with reading.entry(file, f"image {name!r}") as record:
                # Objects have no ids: those with the same class and box are one.
                nodes: dict[tuple[int, ...], int] = {}
                relations = []
                for row in rows:
                    subject, target = (
                        nodes.setdefault((row[role]["category"], *row[role]["bbox"]), len(nodes))
                        for role in ("subject", "object")
                    )
                    relations.append(relation(subject, target, predicates[row["predicate"]]))
                record.update(
                    id=Path(name).stem,
                    image=f"sg_dataset/sg_{split}_images/{name}",
                    split=split,
                    objects=[
                        {"label": classes[category], "box": [left, top, right, bottom]}
                        for category, top, bottom, left, right in nodes
                    ],
                    relations=relations,
                )
    return reading.build()
