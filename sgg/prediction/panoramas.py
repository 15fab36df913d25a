"""Photos far wider or taller than those of training. Squeezed into one square, their objects would be lost."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import batched_nms

from graphs.core.boxes import area, overlap
from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import UNLABELLED
from sgg.prediction.ranking import Prediction
from sgg.settings.choices import Task

LONGEST, WINDOW, MOST_WINDOWS = 2.5, 1.5, 16  # in short sides
_SAME_OBJECT = 0.4

Predict = Callable[[GraphSet, Image.Image, Task], Prediction]


def plain_aspects(usual: float) -> tuple[float, float]:
    """The least and the most width over height that one pass takes, for a run whose photos have the `usual` one."""
    return min(1 / LONGEST, usual / 2), max(LONGEST, usual * 2)


def are_panoramas(graphs: GraphSet, usual_aspect: float) -> Tensor:
    """[G] by their sizes, where those are known."""
    (low, high), (width, height) = plain_aspects(usual_aspect), graphs.image_size.double().T
    return (graphs.image_size > 0).all(dim=1) & ((width / height < low) | (width / height > high))


def predict_panorama(graph: GraphSet, picture: Image.Image, task: Task, predict: Predict, *, most: int) -> Prediction:
    """Find or name the objects in overlapping windows, then relate them in the stretch that holds them all."""
    whole = torch.tensor([0.0, 0, *picture.size])

    def within(part: GraphSet, window: Tensor, task: Task) -> Prediction:
        shift, crop = window[:2].repeat(2), picture.crop(tuple(window.int().tolist()))
        found = predict(replace(part, boxes=part.boxes - shift, image_size=torch.tensor([crop.size])), crop, task)
        boxes = (found.graphs.boxes + shift).round(decimals=2) if task == "sgdet" else part.boxes
        return replace(found, graphs=replace(found.graphs, boxes=boxes, image_size=graph.image_size))

    if task == "sgdet":
        parts = [within(graph, window, task).graphs for window in (*_windows(whole), whole)]
        found = GraphSet.concatenate(parts)
        rows = batched_nms(found.boxes, found.score, found.y, _SAME_OBJECT)[:most]
        objects = parts[0].with_new_objects(torch.tensor([len(rows)]), found.boxes[rows], score=found.score[rows])
        graph = replace(objects, y=found.y[rows], vocabulary=found.vocabulary)
    stretch = _stretch(graph.boxes, whole)
    if task != "sgdet" and len(windows := _windows(stretch)) > 1 and (task == "sgcls" or UNLABELLED in graph.y):
        parts = [within(graph, window, task).graphs for window in (*windows, stretch)]
        inside = torch.stack([overlap(graph.boxes, window[None]) for window in windows]) / area(graph.boxes).clamp(
            min=1e-6
        )
        # A box that no window holds takes its name from the whole stretch.
        best = torch.cat([inside, torch.full_like(inside[:1], 0.9)]).argmax(dim=0, keepdim=True)
        labels, scores = (
            torch.stack([getattr(part, name) for part in parts]).gather(0, best)[0] for name in ("y", "score")
        )
        graph, task = replace(parts[0], y=labels, score=scores), "predcls"
    return within(graph, stretch, "predcls" if task == "sgdet" else task)


def _stretch(boxes: Tensor, whole: Tensor) -> Tensor:
    """The part of the long side that the boxes take, at least a square."""
    axis, stretch = int(whole[2:].argmax()), whole.clone()
    if len(boxes):
        length, short = whole[2 + axis], whole[2:].min()
        start, end = boxes[:, axis].min().clamp(0, float(length)), boxes[:, 2 + axis].max().clamp(0, float(length))
        size = (end - start).clamp(min=short).ceil()
        stretch[axis] = ((start + end - size) / 2).round().clamp(min=0).minimum(length - size)
        stretch[2 + axis] = stretch[axis] + size
    return stretch


def _windows(stretch: Tensor) -> Tensor:
    """[K, 4] which overlap by at least a third."""
    sides = stretch[2:] - stretch[:2]
    axis, length, short = int(sides.argmax()), float(sides.max()), float(sides.min())
    if length <= LONGEST * short:
        return stretch[None]
    size = round(max(WINDOW * short, 1.5 * length / MOST_WINDOWS))
    windows = stretch.repeat(math.ceil((length - size) / (2 / 3 * size)) + 1, 1)
    windows[:, axis] = stretch[axis] + torch.linspace(0, length - size, len(windows)).round()
    windows[:, 2 + axis] = windows[:, axis] + size
    return windows
