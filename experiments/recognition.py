"""What the fingerprints recognise, and what they mistake. It prints the tables of docs/files.md.

python experiments/recognition.py DATA

DATA holds the folders `photos`, `gqa-graphs`, `gqa200` and `vrd-benchmark`. Each figure is given twice: for the
fingerprints of today, and for what a run of format 2 or 3 kept of them.
"""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import torch
import typer
from PIL import Image

from graphs import GraphSet, load_dataset
from graphs.core.record_form import Record
from graphs.core.records import from_records
from graphs.datasets.fingerprints import Fingerprints
from graphs.datasets.fingerprints.annotations import COARSE_STEPS, STEPS
from graphs.images.reading import read_image
from graphs.support.console import print_table

Question = tuple[str, Fingerprints, GraphSet]  # a row's name, what is stored, and what is asked about
Random = np.random.Generator

COPIED_PHOTOS = 200
WIDTH, HEIGHT = 1920, 1080
PERSON_WIDTH, PERSON_HEIGHT = 24, 60
PERSON_CONTRAST = (8, 24)  # levels of 255 above or below the street
SENSOR_NOISE = 2  # levels, as a standard deviation


def as_in_format_3(fingerprints: Fingerprints) -> Fingerprints:
    tensors = fingerprints.tensors()
    kept = {name: tensors[name] for name in ("photos", "names", "has_photo", "slack", "sizes")}
    boxes = (tensors["layouts"].double() * COARSE_STEPS / STEPS).round().to(torch.uint8)
    coarse = Fingerprints.from_tensors(kept | {"boxes": boxes})
    return coarse.joined(coarse)  # layouts that have become equal were stored once


def scaled(graphs: GraphSet, divisor: int) -> GraphSet:
    sizes = (graphs.image_size / divisor).round().long()
    return replace(graphs, boxes=(graphs.boxes / divisor).round(), image_size=sizes)


def without_sizes(graphs: GraphSet) -> GraphSet:
    return replace(graphs, image_size=torch.zeros_like(graphs.image_size))


def copies(
    graphs: GraphSet, folder: Path, change: Callable[[Image.Image], Image.Image], suffix: str = "jpg", quality: int = 75
) -> GraphSet:
    """Bare photos, which replace those that the folder held."""
    folder.mkdir(exist_ok=True)
    records = []
    for row, path in enumerate(graphs.image_path):
        copy = folder / f"{row}.{suffix}"
        change(read_image(path)).save(copy, quality=quality, compress_level=0)
        records.append({"id": str(row), "image": str(copy)})
    return from_records(records)


def unchanged(image: Image.Image) -> Image.Image:
    return image


def shrunk(divisor: int, method: Image.Resampling = Image.Resampling.BICUBIC) -> Callable[[Image.Image], Image.Image]:
    return lambda image: image.resize((image.width // divisor, image.height // divisor), method)


def with_square(percent: int, random: Random) -> Callable[[Image.Image], Image.Image]:
    def change(image: Image.Image) -> Image.Image:
        side = round(image.width * percent / 100)
        left = int(random.integers(image.width - side))
        top = int(random.integers(image.height - side))
        image.paste(tuple(random.integers(256, size=3).tolist()), (left, top, left + side, top + side))
        return image

    return change


def real_questions(data: Path, scratch: Path, random: Random) -> Iterator[Question]:
    """About the fingerprints of the starter's training and validation data."""
    photos = load_dataset(data / "photos")
    graphs = load_dataset(data / "gqa-graphs")
    trained = GraphSet.concatenate([photos.in_split("train", "val"), graphs])
    stored = Fingerprints.of(trained)
    gqa200 = load_dataset(data / "gqa200")
    is_trained = torch.tensor(np.isin(gqa200.image_id, trained.image_id))
    chosen = photos.in_split("train")[:COPIED_PHOTOS]

    yield "the same graphs in GQA200's format", stored, gqa200[is_trained]
    for divisor in (2, 4):
        yield f"graphs scaled to 1/{divisor}", stored, scaled(graphs, divisor)
    yield "graphs scaled to 1/2, without sizes", stored, without_sizes(scaled(graphs, 2))
    yield "photos saved without loss", stored, copies(chosen, scratch, unchanged, "png")
    for quality in (50, 95):
        yield f"photos at JPEG quality {quality}", stored, copies(chosen, scratch, unchanged, quality=quality)
    for divisor in (2, 4):
        yield f"photos scaled to 1/{divisor}", stored, copies(chosen, scratch, shrunk(divisor))
    yield "photos halved by nearest neighbour", stored, copies(chosen, scratch, shrunk(2, Image.Resampling.NEAREST))
    for percent in (2, 3, 5):
        yield f"NEW: a square of {percent}%", stored, copies(chosen, scratch, with_square(percent, random), quality=95)
    yield "NEW: GQA200's other graphs", stored, gqa200[~is_trained]
    yield "NEW: the test photos", stored, photos.in_split("test")
    yield "VRD, which shares 7 photos", stored, load_dataset(data / "vrd-benchmark")


def helmets(count: int, random: Random, *, heights: tuple[int, int], jitter: float) -> GraphSet:
    """A person with a helmet, anywhere in a frame. `jitter` moves the helmet's sides, in heights of the person."""
    records = []
    for row in range(count):
        height = random.integers(*heights, endpoint=True)
        corner = random.uniform(0, [WIDTH - height, HEIGHT - height])
        person = np.tile(corner, 2) + height * np.array([0, 0, 0.4, 1])
        helmet = np.tile(corner, 2) + height * (np.array([0.12, 0, 0.28, 0.13]) + random.uniform(0, jitter, 4))
        objects = [{"label": "person", "box": person.round().tolist()}]
        objects.append({"label": "helmet", "box": helmet.round().tolist()})
        relations = [{"subject": 0, "predicate": "wearing", "object": 1}]
        records.append({"id": str(row), "width": WIDTH, "height": HEIGHT, "objects": objects, "relations": relations})
    return from_records(records)


def helmet_questions(random: Random) -> Iterator[Question]:
    kinds = {"varied": ((100, 400), 0.04), "rigid": ((100, 400), 0), "rigid, of one size": ((200, 200), 0)}
    for kind, (heights, jitter) in kinds.items():
        trained = helmets(2000, random, heights=heights, jitter=jitter)
        others = helmets(2000, random, heights=heights, jitter=jitter)
        stored = Fingerprints.of(trained)
        yield f"helmets, {kind}: the same", stored, trained
        yield f"helmets, {kind}: scaled to 1/2", stored, scaled(trained, 2)
        yield f"NEW: helmets, {kind}", stored, others
        yield f"NEW: helmets, {kind}, without sizes", stored, without_sizes(others)
        yield f"NEW: helmets, {kind}, 30 stored", Fingerprints.of(trained[:30]), others


def street_frames(street: np.ndarray, count: int, folder: Path, random: Random) -> GraphSet:
    """Frames of one camera with one or two faint people each."""
    folder.mkdir()
    noise = random.normal(0, SENSOR_NOISE, (2 * HEIGHT, WIDTH)).astype(np.float32)
    records: list[Record] = []
    for row in range(count):
        first_line = random.integers(HEIGHT)
        frame = street + noise[first_line : first_line + HEIGHT]
        objects = []
        for _ in range(random.integers(1, 3)):
            left = int(random.integers(WIDTH - PERSON_WIDTH))
            top = int(random.integers(HEIGHT // 2, HEIGHT - PERSON_HEIGHT))
            contrast = random.choice([-1, 1]) * random.uniform(*PERSON_CONTRAST)
            frame[top : top + PERSON_HEIGHT, left : left + PERSON_WIDTH] += contrast
            objects.append({"label": "person", "box": [left, top, left + PERSON_WIDTH, top + PERSON_HEIGHT]})
        path = folder / f"{row}.jpg"
        Image.fromarray(frame.clip(0, 255).astype(np.uint8)).save(path, quality=90)
        records.append({"id": str(row), "image": str(path), "objects": objects})
    return from_records(records)


def street_questions(data: Path, scratch: Path, random: Random) -> Iterator[Question]:
    """The street is a training photo, enlarged and dimmed to the levels from 25 to 65."""
    photo = read_image(load_dataset(data / "photos").in_split("train").image_path[0])
    street = 25 + np.asarray(photo.convert("L").resize((WIDTH, HEIGHT)), dtype=np.float32) * 40 / 255
    trained = street_frames(street, 100, scratch / "trained", random)
    others = street_frames(street, 100, scratch / "others", random)
    stored = Fingerprints.of(trained)
    yield "street: the same, annotated anew", stored, replace(trained, boxes=trained.boxes + 100)
    yield "street: saved again", stored, copies(trained, scratch, unchanged)
    yield "street: scaled to 1/2", stored, copies(trained, scratch, shrunk(2))
    yield "NEW: street", stored, others
    yield "NEW: street, 10 stored", Fingerprints.of(trained[:10]), others
    # The worst case: the stored boxes hold only what never moves, so their spots agree in every frame.
    parked = replace(trained, boxes=torch.tensor([100.0, 100, 200, 160]).expand_as(trained.boxes))
    yield "NEW: street, people not annotated", Fingerprints.of(parked), others


def main(data: Path) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        questions = chain(
            real_questions(data, Path(folder), np.random.default_rng(0)),
            helmet_questions(np.random.default_rng(0)),
            street_questions(data, Path(folder), np.random.default_rng(0)),
        )
        for name, stored, asked in questions:
            found = [int(known.recognises(asked).sum()) for known in (stored, as_in_format_3(stored))]
            rows.append([name, len(asked), *found])
    print_table(["asked about (NEW must not be recognised)", "of", "today", "format 2 or 3"], rows)


if __name__ == "__main__":
    typer.run(main)
