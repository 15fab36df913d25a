"""Judge the names of a run's detections by COCO's boxes, which V-COCO has for all things of its 80 classes.

python experiments/judge/coco_names.py VCOCO OUT.jsonl [--run RUN]

A detection that overlaps a true box of its class becomes an object, and any other becomes a stray box. So the judge
learns what the best box for a name looks like when that thing is not in the photo.
"""

from pathlib import Path

import typer
from torchvision.ops import box_iou

import sgg
from graphs import SceneGraph, from_records, load_dataset, write_graphs
from graphs.core.boxes import MIN_IOU
from graphs.core.record_form import Record
from graphs.support.console import progress

MOST_DETECTIONS = 16
MOST_OF_A_CLASS = 2
MISSED = 0.2  # a detection with an IoU between this and `MIN_IOU` may be right or wrong, and is left out


def judged_names(found: SceneGraph, truth: SceneGraph) -> Record:
    record = found.to_record()
    overlaps = box_iou(found.boxes, truth.boxes).tolist()
    objects: list[Record] = []
    stray: list[Record] = []
    for row in found.score.argsort(descending=True).tolist():
        box = {key: record["objects"][row][key] for key in ("label", "box")}
        earlier = [item["label"] for item in (*objects, *stray)]
        if len(earlier) == MOST_DETECTIONS or earlier.count(box["label"]) == MOST_OF_A_CLASS:
            continue
        of_its_class = [iou for iou, name in zip(overlaps[row], truth.labels(), strict=True) if name == box["label"]]
        best = max(of_its_class, default=0)
        if best >= MIN_IOU:
            objects.append(box)
        elif best < MISSED:
            stray.append(box)
    image = {key: record[key] for key in ("id", "image", "width", "height", "split")}
    return image | {"objects": objects, "stray": stray}


def main(vcoco: Path, out: Path, run: str = "starter") -> None:
    dataset = load_dataset(vcoco).in_split("train", "val")
    loaded = sgg.load(run).with_names(dataset.vocabulary.objects)
    found = (graph for batch in loaded.predictions(dataset, task="sgdet") for graph in batch.graphs)
    pairs = progress(zip(found, dataset, strict=True), "Detecting", total=len(dataset))
    write_graphs(from_records(judged_names(*pair) for pair in pairs), out)


if __name__ == "__main__":
    typer.run(main)
