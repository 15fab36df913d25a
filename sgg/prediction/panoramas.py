"""Photos far wider or taller than those of training. Squeezed into one square, their objects would be lost."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import batched_nms

from graphs.core.boxes import area, overlap
from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import UNLABELLED
from sgg.prediction.ranking import Prediction
from sgg.settings.choices import Task

LONGEST = 2.5  # in short sides, the longest photo that one pass takes
WINDOW = 1.5  # in short sides, the length of a window
MOST_WINDOWS = 16
MOST_DETECTIONS = 100
_STRIDE = 2 / 3  # in windows, the longest step from one to the next
_SAME_OBJECT = 0.4  # the IoU from which two windows' detections of one class are one object
_INSIDE = 0.9  # a window holds a box if it has this share of it

Predict = Callable[[GraphSet, Image.Image, Task], Prediction]
_PredictWindow = Callable[[GraphSet, Tensor, Task], Prediction]


def plain_aspects(usual: float) -> tuple[float, float]:
    """The least and the most width over height that one pass takes, for a run whose photos have the `usual` one."""
    return min(1 / LONGEST, usual / 2), max(LONGEST, usual * 2)


def are_panoramas(graphs: GraphSet, usual_aspect: float) -> Tensor:
    """[G] by their sizes, where those are known."""
    low, high = plain_aspects(usual_aspect)
    width, height = graphs.image_size.double().T
    aspect = width / height
    return (graphs.image_size > 0).all(dim=1) & ((aspect < low) | (aspect > high))


def predict_panorama(graph: GraphSet, picture: Image.Image, task: Task, predict: Predict) -> Prediction:
    """Find or name the objects in overlapping windows, then relate them in the stretch that holds them all."""
    whole = torch.tensor([0.0, 0, *picture.size])
    in_window = partial(_predict_window, predict, picture)
    if task == "sgdet":
        graph = _found_in_windows(graph, whole, in_window)
        return in_window(graph, _stretch(graph.boxes, whole), "predcls")

    stretch = _stretch(graph.boxes, whole)
    needs_names = task == "sgcls" or UNLABELLED in graph.y
    if needs_names and len(_windows(stretch)) > 1:
        return in_window(_named_in_windows(graph, stretch, task, in_window), stretch, "predcls")
    return in_window(graph, stretch, task)


def _predict_window(predict: Predict, picture: Image.Image, graph: GraphSet, window: Tensor, task: Task) -> Prediction:
    """Predict on a crop. Boxes go in and come out in the pixels of the whole picture."""
    shift = window[:2].repeat(2)
    crop = picture.crop(tuple(window.int().tolist()))
    prediction = predict(replace(graph, boxes=graph.boxes - shift, image_size=torch.tensor([crop.size])), crop, task)
    boxes = (prediction.graphs.boxes + shift).round(decimals=2) if task == "sgdet" else graph.boxes
    return replace(prediction, graphs=replace(prediction.graphs, boxes=boxes, image_size=graph.image_size))


def _found_in_windows(graph: GraphSet, whole: Tensor, in_window: _PredictWindow) -> GraphSet:
    """The graph with the best distinct detections of all windows and of the whole photo, labelled."""
    by_window = [in_window(graph, window, "sgdet").graphs for window in (*_windows(whole), whole)]
    found = GraphSet.concatenate(by_window)
    kept = batched_nms(found.boxes, found.score, found.y, _SAME_OBJECT)[:MOST_DETECTIONS]
    objects = by_window[0].with_new_objects(torch.tensor([len(kept)]), found.boxes[kept], score=found.score[kept])
    return replace(objects, y=found.y[kept], vocabulary=found.vocabulary, object_columns=found.object_columns[kept])


def _named_in_windows(graph: GraphSet, stretch: Tensor, task: Task, in_window: _PredictWindow) -> GraphSet:
    """The graph with each box named in the window that holds most of it, or else in the whole stretch."""
    windows = _windows(stretch)
    by_window = [in_window(graph, window, task).graphs for window in (*windows, stretch)]
    share_inside = overlap(graph.boxes, windows[:, None]) / area(graph.boxes).clamp(min=1e-6)  # [windows, N]
    best = torch.cat([share_inside, torch.full_like(share_inside[:1], _INSIDE)]).argmax(dim=0, keepdim=True)
    labels = torch.stack([named.y for named in by_window]).gather(0, best)[0]
    scores = torch.stack([named.score for named in by_window]).gather(0, best)[0]
    columns = GraphSet.concatenate(by_window).object_columns[best[0] * len(labels) + torch.arange(len(labels))]
    return replace(by_window[0], y=labels, score=scores, object_columns=columns)


def _stretch(boxes: Tensor, whole: Tensor) -> Tensor:
    """The part of the long side that the boxes take, as a box. It is at least a square."""
    stretch = whole.clone()
    if not len(boxes):
        return stretch
    axis = int(whole[2:].argmax())
    length = whole[2 + axis]
    start = boxes[:, axis].min().clamp(0, float(length))
    end = boxes[:, 2 + axis].max().clamp(0, float(length))
    size = (end - start).clamp(min=whole[2:].min()).ceil()
    stretch[axis] = ((start + end - size) / 2).round().clamp(min=0).minimum(length - size)
    stretch[2 + axis] = stretch[axis] + size
    return stretch


def _windows(stretch: Tensor) -> Tensor:
    """[K, 4] boxes that cover the stretch, and overlap by at least a third."""
    sides = stretch[2:] - stretch[:2]
    axis = int(sides.argmax())
    length = float(sides.max())
    short_side = float(sides.min())
    if length <= LONGEST * short_side:
        return stretch[None]
    size = round(max(WINDOW * short_side, length / _STRIDE / MOST_WINDOWS))
    count = math.ceil((length - size) / (_STRIDE * size)) + 1
    windows = stretch.repeat(count, 1)
    windows[:, axis] = stretch[axis] + torch.linspace(0, length - size, count).round()
    windows[:, 2 + axis] = windows[:, axis] + size
    return windows
