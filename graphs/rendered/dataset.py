"""Writing the rendered dataset."""

import json
from itertools import cycle
from pathlib import Path
from random import Random
from typing import Any

from PIL import Image, ImageDraw

from graphs.datasets.loading import GRAPH_FILE
from graphs.errors import InputError
from graphs.rendered.scenes import HEIGHT, HELD_OUT, WIDTH, Scene, compose
from graphs.rendered.sketch import shade
from graphs.support.files import atomic, write_text

SPLITS = ("train", "test", "val", "train", "train", "train", "train", "test", "train", "train")  # repeated in turn
ZOOM = 2  # Pillow does not smooth edges, so scenes are painted larger and reduced
# Sky and ground: a meadow, a beach, dusk, a street and snow.
BACKDROPS = (
    ("#cfe9fb", "#a9d68b"),
    ("#bfe6f5", "#f1dfae"),
    ("#fbdcc3", "#b9c98a"),
    ("#dfe7ee", "#c3c6cb"),
    ("#d3def2", "#eef2f7"),
)


def render_dataset(folder: Path | str, *, images: int = 300, seed: int = 0) -> Path:
    """Write cartoon scenes and their graphs into `folder`, and return the path of the graph file.

    70% are for training, 10% for validation and 20% for testing. Each validation and test scene shows one of the
    compositions in `HELD_OUT`, such as a dog on a surfboard, which no other split has. An earlier rendering in
    `folder` is replaced; any other dataset is refused.
    """
    if images < 3:
        raise InputError(f"three splits need at least 3 images, got {images}")
    path = Path(folder) / GRAPH_FILE
    if path.exists():
        with path.open("rb") as file:
            if not all(line.startswith(b'{"id": "rendered-') for line in file):
                raise InputError(f"{path} holds another dataset; choose another folder")
        path.unlink()  # an interrupted run must not leave old graphs with new images

    splits = [SPLITS[index % len(SPLITS)] for index in range(images)]
    featured = {split: cycle(triplets) for split, triplets in HELD_OUT.items()}
    lines = []
    for index, split in enumerate(splits):
        rng = Random(f"{seed} {index}")
        scene = compose(rng, split, next(featured[split]) if split in featured else None)
        record = _record(scene, rng, image_id=f"rendered-{index:04d}", split=split)
        with atomic(path.parent / record["image"]) as scratch:
            _paint(scene, rng).save(scratch, quality=92, subsampling=0)
        lines.append(json.dumps(record) + "\n")
    write_text(path, "".join(lines))
    return path


def _record(scene: Scene, rng: Random, *, image_id: str, split: str) -> dict[str, Any]:
    things = rng.sample(scene.things, len(scene.things))  # their order must not tell a model what rests on what
    return {
        "id": image_id,
        "image": f"images/{image_id}.jpg",
        "width": WIDTH,
        "height": HEIGHT,
        "split": split,
        "objects": [{"label": thing.label, "box": [round(side) for side in thing.box]} for thing in things],
        "relations": [
            {"subject": things.index(subject), "predicate": predicate, "object": things.index(target)}
            for subject, predicate, target in scene.relations
        ],
    }


def _paint(scene: Scene, rng: Random) -> Image.Image:
    sky, ground = rng.choice(BACKDROPS)
    width, height = WIDTH * ZOOM, HEIGHT * ZOOM
    image = Image.new("RGB", (width, height), sky)
    draw = ImageDraw.Draw(image)
    horizon = rng.uniform(0.56, 0.64) * height
    for _ in range(3):  # hills
        x, across, up = rng.uniform(0, width), rng.uniform(0.2, 0.5) * width, rng.uniform(0.04, 0.14) * height
        draw.ellipse((x - across, horizon - up, x + across, horizon + up), shade(sky, rng.uniform(0.9, 0.96)))
    draw.rectangle((0, horizon, width, height), ground)
    for thing in scene.things:
        if thing.label == "surfboard" and thing.y > 0.78 * HEIGHT:  # on the ground, it floats in a pool
            left, top, right, bottom = (side * ZOOM for side in thing.box)
            draw.ellipse((left - 30, top - 16, right + 30, bottom + 14), "#6cbfe8")
    for thing in scene.things:
        thing.paint(draw, ZOOM)
    return image.reduce(ZOOM)
