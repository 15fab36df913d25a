"""What `Run.predict` is given: files, bytes, PIL images, arrays and tensors, with or without boxes."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import index
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from graphs.core.boxes import misread_boxes
from graphs.core.graph_set import GraphSet
from graphs.core.records import from_records
from graphs.errors import InputError
from graphs.formats.given_objects import in_order, object_records
from graphs.images.reading import MAX_PIXELS, read_image, to_rgb, upright_size
from graphs.images.videos import stands_at_first_frame
from graphs.support.console import note
from sgg.features.photos import Photo
from sgg.prediction.batches import DEFAULT_BATCH_SIZE
from sgg.prediction.predicted import PredictedGraph, Predicts, Request
from sgg.prediction.tasks import chosen_task
from sgg.settings.choices import UserTask

ImageInput = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | np.ndarray | torch.Tensor

_CHANNELS = (1, 3, 4)  # grey, RGB, RGBA
_OVERSHOOT = 1e-3  # of rounding
_DRAWN_SIDE = 800  # a graph keeps its picture, reduced by a whole factor to no less than this


class _Given(NamedTuple):
    """One image of a call, ready to be predicted."""

    graph: GraphSet
    photo: Photo
    task: UserTask


def predict_images(run: Predicts, request: Request, image: Any, **given: Any) -> PredictedGraph | list[PredictedGraph]:
    """`given` holds `boxes`, `labels`, `scores` and `claims`. For a list of images, each has an entry an image."""
    if not isinstance(image, list | tuple):
        return next(_predicted(run, request, [read_call(image, None, **given)]))

    columns = {name: _by_image(name, column, len(image)) for name, column in given.items()}
    graphs: list[PredictedGraph] = []
    for start in range(0, len(image), DEFAULT_BATCH_SIZE):  # so that only one batch is ever decoded
        rows = range(len(image))[start : start + DEFAULT_BATCH_SIZE]
        batch = [read_call(image[row], row, **{name: column[row] for name, column in columns.items()}) for row in rows]
        graphs += _predicted(run, request, batch)
    return graphs


def _by_image(name: str, column: Any, images: int) -> list[Any]:
    if column is None:
        return [None] * images
    entries = in_order(column, name, each="image")
    if len(entries) != images:
        raise InputError(f"{images} images, but {name} for {len(entries)}; give one entry an image, or None")
    return entries


def _predicted(run: Predicts, request: Request, batch: Sequence[_Given]) -> Iterator[PredictedGraph]:
    """The batch's graphs in its order. The images that have the same task are predicted together."""
    rows_of_task: defaultdict[UserTask, list[int]] = defaultdict(list)
    for row, given in enumerate(batch):
        rows_of_task[given.task].append(row)

    predictions: dict[int, PredictedGraph] = {}
    for task, rows in rows_of_task.items():
        graphs = GraphSet.concatenate([batch[row].graph for row in rows])
        photos = [batch[row].photo for row in rows]
        predictions.update(zip(rows, request.graphs(run, graphs, task, photos=photos), strict=True))

    for row, given in enumerate(batch):
        if picture := given.photo.picture:
            predictions[row]._photo = picture.reduce(max(1, max(picture.size) // _DRAWN_SIDE))
        yield predictions[row]


def read_call(
    image: Any, row: int | None, *, boxes: Any = None, labels: Any = None, scores: Any = None, claims: Any = None
) -> _Given:
    """One image and its objects, checked as a line of a graph file is. `row` is its place in a list."""
    if isinstance(image, str | os.PathLike):
        source = os.fspath(image)
        photo = Photo(source)
        size = upright_size(source)
        record = {"id": Path(source).stem, "image": source}
    else:
        source = "the image" if row is None else f"images[{row}]"
        with _naming(source):
            picture = _picture(image)
        photo = Photo("", picture=picture)
        size = picture.size
        record = {"id": "image" if row is None else f"image-{row}"}

    with _naming(source):
        objects = object_records(boxes, labels, scores, size)
        relations = [] if claims is None else _claim_records(claims, has_boxes=boxes is not None)
    line = {**record, "width": size[0], "height": size[1], "objects": objects, "relations": relations}
    graph = from_records([line], source=source)
    if fault := misread_boxes(graph.boxes):
        raise InputError(f"{source}: {fault[1]}")
    if claims is not None:
        return _Given(graph, photo, chosen_task(graph, "claims") if relations else "claims")
    if boxes is not None and not objects:  # the caller's detector found nothing, and ours is not asked
        return _Given(graph, photo, "predcls")
    return _Given(graph, photo, chosen_task(graph, None))


def _claim_records(claims: Any, *, has_boxes: bool) -> list[dict[str, Any]]:
    if not has_boxes:
        raise InputError("claims need the boxes and labels that they are about; `ask` takes a bare photo")
    records = []
    for claim in in_order(claims, "claims", each="claim"):
        try:
            subject, predicate, target = claim
            records.append({"subject": index(subject), "predicate": predicate, "object": index(target)})
        except (TypeError, ValueError):
            raise InputError(
                f'the claim {claim!r:.100} must be the number of a box, a predicate and another: (0, "holding", 1)'
            ) from None
    return records


@contextmanager
def _naming(source: str) -> Iterator[None]:
    """Say in a message which image it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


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
    # Not refused as the file is: a loop over an animation's frames gives this same object, at each frame in turn.
    if stands_at_first_frame(image):
        note("of a PIL image with several frames, only the current one is read; this one stands at its first")
    return to_rgb(image)


def _channels_last(pixels: np.ndarray) -> np.ndarray:
    """[H, W], [H, W, 3] or [H, W, 4]."""
    shape = list(pixels.shape)
    layouts = "[H, W, C] or [C, H, W], with 1, 3 or 4 channels"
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
