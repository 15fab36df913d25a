"""What `Run.predict` is given: files, bytes, PIL images, arrays and tensors, with or without boxes."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from graphs.core.boxes import misread_boxes
from graphs.core.graph_set import GraphSet
from graphs.core.records import from_records
from graphs.errors import InputError
from graphs.images.reading import MAX_PIXELS, read_image, to_rgb, upright_size
from sgg.features.photos import Photo
from sgg.prediction.batches import DEFAULT_BATCH_SIZE
from sgg.prediction.predicted import PredictedGraph, Predicts, Request
from sgg.prediction.sources import chosen_task
from sgg.settings.choices import Task

_CHANNELS = (1, 3, 4)  # grey, RGB, RGBA
_OVERSHOOT = 1e-3  # of rounding
_DRAWN_SIDE = 800  # a graph keeps its picture, reduced by a whole factor to no less than this


def predict_images(run: Predicts, request: Request, image: Any, **given: Any) -> PredictedGraph | list[PredictedGraph]:
    """`given` holds `boxes`, `labels` and `scores`. For a list of images, each has an entry for every image."""
    if not isinstance(image, list | tuple):
        return next(_predicted(run, request, [_read(image, None, **given)]))
    for name, column in given.items():
        if column is not None and len(column) != len(image):
            raise InputError(f"{len(image)} images, but {name} for {len(column)}; give one entry an image, or None")
    given = {name: [None] * len(image) if column is None else column for name, column in given.items()}
    graphs: list[PredictedGraph] = []
    for start in range(0, len(image), DEFAULT_BATCH_SIZE):  # so that only one batch is ever decoded
        rows = range(len(image))[start : start + DEFAULT_BATCH_SIZE]
        batch = [_read(image[row], row, **{name: column[row] for name, column in given.items()}) for row in rows]
        graphs += _predicted(run, request, batch)
    return graphs


def _predicted(run: Predicts, request: Request, batch: Sequence[tuple[GraphSet, Photo, Task]]) -> Iterator[Any]:
    rows_of: defaultdict[Task, list[int]] = defaultdict(list)
    for row, (*_, task) in enumerate(batch):
        rows_of[task].append(row)
    graphs: dict[int, PredictedGraph] = {}
    for task, rows in rows_of.items():
        given, photos = GraphSet.concatenate([batch[row][0] for row in rows]), [batch[row][1] for row in rows]
        graphs.update(zip(rows, request.graphs(run, given, task, photos=photos), strict=True))
    for row, (_, photo, _) in enumerate(batch):
        if photo.picture:
            graphs[row]._photo = photo.picture.reduce(max(1, max(photo.picture.size) // _DRAWN_SIDE))
        yield graphs[row]


def _read(image: Any, row: int | None, *, boxes: Any, labels: Any, scores: Any) -> tuple[GraphSet, Photo, Task]:
    """One image and its objects, checked as a line of a graph file is. `row` is its place in a list."""
    if isinstance(image, str | os.PathLike):
        source, photo = os.fspath(image), Photo(os.fspath(image))
        record, size = {"id": Path(source).stem, "image": source}, upright_size(source)
    else:
        source = "the image" if row is None else f"images[{row}]"
        try:
            picture = _picture(image)
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
        record, size, photo = (
            {"id": "image" if row is None else f"image-{row}"},
            picture.size,
            Photo("", picture=picture),
        )

    if boxes is None and not (labels is None and scores is None):
        raise InputError(f"{source}: labels and scores need their boxes; leave all out, and the detector finds them")
    objects = [{"box": _plain(box)} for box in (() if boxes is None else boxes)]
    for key, column in (("label", labels), ("score", scores)):
        if isinstance(column, str | int | float):
            raise InputError(f"{source}: {key}s must be a list with an entry for each box, not {column!r:.60}")
        if column is not None and len(column) != len(objects):
            raise InputError(f"{source}: {len(objects)} boxes, but {len(column)} {key}s")
        for item, value in zip(objects, () if column is None else column, strict=False):
            item[key] = _plain(value)
    graphs = from_records([{**record, "width": size[0], "height": size[1], "objects": objects}], source=source)
    if fault := misread_boxes(graphs.boxes):
        raise InputError(f"{source}: {fault[1]}")
    return graphs, photo, "predcls" if boxes is not None and not objects else chosen_task(graphs, None)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _picture(image: Any) -> Image.Image:
    if isinstance(image, bytes | bytearray | memoryview):
        return read_image(bytes(image))
    if isinstance(image, torch.Tensor):
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    if isinstance(image, np.ndarray):
        image = Image.fromarray(_as_bytes(_channels_last(image)))
    if not isinstance(image, Image.Image):
        raise InputError(
            f"must be a path, a file's bytes, a PIL image, an array or a tensor, not {type(image).__name__}"
        )
    return to_rgb(image)


def _channels_last(pixels: np.ndarray) -> np.ndarray:
    """[H, W], [H, W, 3] or [H, W, 4]."""
    shape, layouts = list(pixels.shape), "[H, W, C] or [C, H, W], with 1, 3 or 4 channels"
    if pixels.ndim == 4:
        raise InputError(f"the shape {shape} is that of several images; give them as a list, as list(batch) does")
    if pixels.ndim == 3 and shape[0] in _CHANNELS and shape[2] in _CHANNELS:
        raise InputError(f"the shape {shape} could be either {layouts}; give a PIL image")
    if pixels.ndim == 3 and shape[0] in _CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    if not pixels.size or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in _CHANNELS)):
        raise InputError(f"the shape is {shape}, but must be [H, W], {layouts}")
    if pixels.shape[0] * pixels.shape[1] > MAX_PIXELS:
        raise InputError(f"more than the limit of {MAX_PIXELS:,} pixels")
    return pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    ranges = "give uint8 from 0 to 255, or floats from 0 to 1, not normalised"
    if pixels.dtype.kind != "f":
        raise InputError(f"{pixels.dtype} does not tell which value is white; {ranges}")
    if not -_OVERSHOOT <= pixels.min() <= pixels.max() <= 1 + _OVERSHOOT:
        raise InputError(f"its values run from {pixels.min():.3g} to {pixels.max():.3g}; {ranges}")
    return (255 * pixels.astype(np.float32).clip(0, 1)).round().astype(np.uint8)
