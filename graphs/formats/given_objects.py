"""Boxes, labels and scores that a Python caller gives, as the objects of a record."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_convert
from torchvision.tv_tensors import BoundingBoxes

from graphs.core.records import Record
from graphs.errors import InputError

_MOST_ENTRIES = 10**6  # a generator such as `repeat("cup")` never ends
_COLUMNS_OF_ROTATED = {"xywhr": 5, "cxcywhr": 5, "xyxyxyxy": 8}


def object_records(boxes: Any, labels: Any, scores: Any, image_size: tuple[int, int]) -> list[Record]:
    """A record for each box. Their values are checked later, as those of a graph file are."""
    if boxes is None:
        if labels is not None or scores is not None:
            raise InputError("labels and scores need their boxes; leave all out, and the detector finds them")
        return []
    if isinstance(boxes, BoundingBoxes):
        boxes = _upright_corners(boxes, image_size)
    objects = []
    for box in in_order(boxes, "boxes", each="object"):
        edges = in_order(_plain(box), "each of the boxes", each="edge: left, top, right and bottom")
        objects.append({"box": [_plain(edge) for edge in edges]})

    for key, column in (("label", labels), ("score", scores)):
        if column is None:
            continue
        values = in_order(column, f"{key}s", each="box")
        if len(values) != len(objects):
            raise InputError(f"{len(objects)} boxes, but {len(values)} {key}s")
        for item, value in zip(objects, values, strict=True):
            item[key] = _plain(value)
    return objects


def in_order(entries: Any, name: str, *, each: str) -> list[Any]:
    """The entries of a list, array, tensor or generator. What has no order cannot be matched with anything else."""
    wanted = f"{name} must be a list with an entry for each {each}"
    if isinstance(entries, set | frozenset):
        raise InputError(f"{wanted}, not a set, which has no order")
    if isinstance(entries, str | bytes | Mapping) or not np.iterable(entries):
        raise InputError(f"{wanted}, not {entries!r:.60}")
    listed = list(islice(entries, _MOST_ENTRIES + 1))
    if len(listed) > _MOST_ENTRIES:
        raise InputError(f"{wanted}, but has more than {_MOST_ENTRIES:,}")
    return listed


def _upright_corners(boxes: BoundingBoxes, image_size: tuple[int, int]) -> Tensor:
    """[N, 4] left, top, right, bottom, from any of torchvision's formats. A rotated box gives the one around it."""
    width, height = image_size
    if tuple(boxes.canvas_size) != (height, width):
        # The image may have been resized, cropped or padded, so no scaling is right for all.
        raise InputError(
            f"the boxes' canvas_size is {tuple(boxes.canvas_size)}, but the image's height and width are "
            f"{(height, width)}; if it was only resized, torchvision's v2.Resize({(height, width)}) fits them to it"
        )
    values = boxes.as_subclass(Tensor).detach().to("cpu", torch.float64)
    box_format = boxes.format.value.lower()
    columns = _COLUMNS_OF_ROTATED.get(box_format, 4)
    if not values.numel():
        return torch.zeros(0, 4)
    if values.size(1) != columns:
        raise InputError(f"a box of the format {boxes.format.value} has {columns} numbers, not {values.size(1)}")
    if box_format not in _COLUMNS_OF_ROTATED:
        return box_convert(values, box_format, "xyxy")
    corners = box_convert(values, box_format, "xyxyxyxy").view(-1, 4, 2)
    return torch.cat([corners.amin(dim=1), corners.amax(dim=1)], dim=1)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
