"""GQA200 (Dong et al., 2022)."""

from pathlib import Path

from graphs.core.graph_set import GraphSet
from graphs.formats.reading import Names, Reading, load_json, parsing, relation, stored_size

_COLUMNS = ("filenames_all", "img_info_all", "gt_boxes_all", "gt_classes_all", "relationships_all")


def read(folder: Path, annotations: list[Path], name_file: Path) -> GraphSet:
    with parsing(name_file):
        names = load_json(name_file)
        classes = Names("class", enumerate(names["ind_to_classes"]))
        predicates = Names("predicate", enumerate(names["ind_to_predicates"]))
    reading = Reading(folder, classes, predicates)
    for file in annotations:
        with parsing(file):
            content = load_json(file)
            if len({len(content[column]) for column in _COLUMNS}) > 1:
                raise ValueError(f"the lists {', '.join(_COLUMNS)} differ in length")
        for name, size, boxes, labels, rows in zip(*(content[column] for column in _COLUMNS), strict=True):
            with reading.entry(file, f"image {name!r}") as record:
                if len(boxes) != len(labels):
                    raise ValueError(f"{len(boxes)} boxes, but {len(labels)} classes")
                record.update(
                    stored_size(size),
                    id=Path(name).stem,
                    image=f"images/{name}",
                    split=file.stem.removeprefix("GQA_200_"),
                    objects=[{"label": classes[label], "box": box} for label, box in zip(labels, boxes, strict=True)],
                    relations=[relation(subject, target, predicates[kind]) for subject, target, kind in rows],
                )
    return reading.build()
