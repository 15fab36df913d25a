"""The sure graph of bare photos under short lists of classes. It reads no test split.

python experiments/short_lists.py DATA [--run RUN]

A photo's list has the classes of two of its relations, and four that are not annotated in it: two of the run's, and
two lookalikes of its objects. Annotations are sparse, so "right" is a lower bound, and "invented" an upper one.
"""

import tomllib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random

import typer
from torchvision.ops import box_iou

import sgg
from graphs import GraphSet, SceneGraph, load_dataset
from graphs.core.boxes import MIN_IOU
from graphs.support.console import print_table

WORDS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
SYNONYMS, LOOKALIKES = WORDS["synonyms"], WORDS["lookalikes"]
# Where these are not annotated, they are seldom there.
CONSPICUOUS = (  # noqa: SIM905
    "airplane banana bear bed bench bird boat broccoli bus cake cat clock couch cow dog donut elephant frisbee giraffe "
    "horse kite laptop motorcycle pizza racket sheep skateboard skis surfboard toilet train umbrella vase zebra"
).split()
COLUMNS = ("empty", "triplets", "right ends", "right pair", "right triplet", "invented")

Meanings = dict[str, str | None]  # each listed name's class in the photo; None if it is absent


def lists(truth: SceneGraph) -> dict[str, Meanings]:
    rng, labels = Random(truth.image_id), truth.labels()
    relations = rng.sample(truth.triplets(), min(2, truth.num_edges))
    present = sorted({name for subject, _, target in relations for name in (subject, target) if name})
    absent = rng.sample([name for name in CONSPICUOUS if name not in labels], 2)
    near = sorted(LOOKALIKES, key=lambda name: (name not in labels, rng.random()))[:2]
    everyday = {name: name for name in present} | dict.fromkeys([*absent, *(LOOKALIKES[name] for name in near)])
    return {
        "everyday words": everyday,
        "synonyms": {SYNONYMS.get(name, name): meant for name, meant in everyday.items()},
        "absent names alone": {name: None for name, meant in everyday.items() if meant is None},
    }


def judged(sure: SceneGraph, truth: SceneGraph, meanings: Meanings) -> Counter[str]:
    """Ends are right on annotated boxes of their classes; a pair if those are related, and a triplet if related so."""
    meant, labels = [meanings[str(name)] for name in sure.labels()], truth.labels()
    hits = [
        {true for true, overlap in enumerate(row) if overlap >= MIN_IOU and labels[true] == name}
        for name, row in zip(meant, box_iou(sure.boxes, truth.boxes).tolist(), strict=True)
    ]
    counts = Counter({"empty": int(not sure.num_edges), "triplets": sure.num_edges, "invented": meant.count(None)})
    annotated = list(zip(truth.edge_index.T.tolist(), truth.triplets(), strict=True))
    for (subject, target), (_, predicate, _) in zip(sure.edge_index.T.tolist(), sure.triplets(), strict=True):
        said = [said for (start, end), (_, said, _) in annotated if start in hits[subject] and end in hits[target]]
        counts["right ends"] += bool(hits[subject] and hits[target])
        counts["right pair"] += bool(said)
        counts["right triplet"] += predicate in said
    return counts


def cases(photos: GraphSet) -> Iterator[tuple[str, SceneGraph, Meanings]]:
    for truth in photos[photos.edge_ptr.diff() > 0]:
        yield from ((kind, truth, meanings) for kind, meanings in lists(truth).items())


def main(data: Path, run: str = "starter") -> None:
    """On the validation photos and the last 140 for training; the constants were swept on the first 400."""
    photos = load_dataset(data / "photos")
    loaded = sgg.load(run)
    totals: dict[str, Counter[str]] = {}
    for kind, truth, meanings in cases(GraphSet.concatenate([photos.in_split("val"), photos.in_split("train")[-140:]])):
        sure = loaded.predict(truth.image_path, classes=list(meanings)).sure()
        totals.setdefault(kind, Counter()).update(judged(sure, truth, meanings), lists=1)
    rows = [[kind, *(total[column] for column in ("lists", *COLUMNS))] for kind, total in totals.items()]
    print_table(["list", "photos", *COLUMNS], rows)


if __name__ == "__main__":
    typer.run(main)
