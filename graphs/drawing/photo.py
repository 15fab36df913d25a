"""The photo with its boxes, or the boxes alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

import networkx as nx
from PIL import Image

from graphs.drawing.canvas import DASHES, TINT, Canvas, Text
from graphs.drawing.layout import Rect, Size
from graphs.drawing.looks import GREY, Chip
from graphs.images.reading import read_image


def draw_photo(canvas: Canvas, network: nx.MultiDiGraph, chips: Sequence[Chip], photo: Image.Image | None) -> Size:
    """Draw at the origin, larger for more objects, and return the size taken. `photo` stands in for the file."""
    path = Path(network.graph.get("image", ""))
    image = read_image(path) if path.is_file() else photo
    boxes = [box for _, box in network.nodes(data="box")]
    width, height = image.size if image and image is not photo else _frame(network, boxes)
    side = min(max(90 * math.sqrt(len(boxes)), 290), 640)
    scale = min(side / math.sqrt(width * height), 1.4 * side / max(width, height))
    size = width * scale, height * scale
    if image:
        canvas.photo(image, size)
    else:
        canvas.rect(Rect(0, 0, *size), fill=TINT)

    rects = [_clipped([value * scale for value in box], size) for box in boxes]
    for rect, chip in sorted(zip(rects, chips, strict=True), key=lambda entry: entry[1].line != GREY):
        line_width = 1 if chip.line == GREY else 1.8
        canvas.rect(rect, line="white", width=line_width + 1.2, alpha=0.7)  # shows the line on any background
        canvas.rect(rect, line=chip.line, width=line_width, ls=DASHES if chip.dashed else "solid")

    tags = [replace(chip, name=replace(chip.name, size=9), remark=Text(""), padding=2.5) for chip in chips]
    places = place_tags(rects, [tag.size for tag in tags], size)
    for tag, place, rect in zip(tags, places, rects, strict=True):
        if not place.shared_area(rect, margin=2):
            (x, y), (tag_x, tag_y) = _nearest(rect, *place.centre), place.centre
            points = [(tag_x, tag_y), (tag_x, tag_y), (x, y), (x, y)]
            canvas.line(points, colour=tag.line, width=1.2, dashed=False, arrow=False)
    for tag, place in zip(tags, places, strict=True):
        tag.draw(canvas, place)
    return max([size[0], *(at.right for at in places)]), max([size[1], *(at.bottom for at in places)])


def place_tags(boxes: Sequence[Rect], sizes: Sequence[Size], frame: Size) -> list[Rect]:
    """A place for each box's tag that no other tag touches: at a corner of the box, or else as near as can be."""

    def hidden(place: Rect) -> int:
        """How much of small boxes a tag would cover there, in tenths of a box."""
        return sum(int(10 * place.shared_area(box) / (box.width * box.height)) for box in boxes)

    placed: dict[int, Rect] = {}
    for index in sorted(range(len(boxes)), key=lambda index: boxes[index].width * boxes[index].height):
        corners = sorted(_corners(boxes[index], sizes[index], frame), key=hidden)
        free = (
            place
            for place in chain(corners, _farther(boxes[index], sizes[index], frame))
            if not any(place.shared_area(other, margin=1.5) for other in placed.values())
        )
        placed[index] = next(free)
    return [placed[index] for index in range(len(boxes))]


def _corners(box: Rect, size: Size, frame: Size) -> list[Rect]:
    width, height = size
    tops = [min(top, frame[1] - height) for top in (box.top - height, box.top, box.bottom, box.bottom - height)]
    return [_inside(left, top, size, frame) for top in tops for left in (box.left, box.right - width)]


def _farther(box: Rect, size: Size, frame: Size) -> Iterator[Rect]:
    """Places ever farther from the box, without end: when the frame is full, they go on below it."""
    width, height = size
    for reach in count(height / 2, height / 2):
        lefts = box.left, box.right - width, box.left - width - reach, box.right + reach
        for top in (box.top - height - reach, box.top + reach):
            yield from (_inside(left, top, size, frame) for left in lefts)


def _inside(left: float, top: float, size: Size, frame: Size) -> Rect:
    return Rect(max(0, min(left, frame[0] - size[0])), max(0, top), *size)


def _frame(network: nx.MultiDiGraph, boxes: list[list[float]]) -> Size:
    """The stated size of the image, or one that holds the boxes."""
    width = network.graph.get("width") or max([1, *(box[2] for box in boxes)])
    height = network.graph.get("height") or max([1, *(box[3] for box in boxes)])
    return width, height


def _clipped(box: list[float], size: Size) -> Rect:
    left, top = _nearest(Rect(0, 0, *size), box[0], box[1])
    right, bottom = _nearest(Rect(0, 0, *size), box[2], box[3])
    return Rect(left, top, max(right - left, 0.5), max(bottom - top, 0.5))


def _nearest(rect: Rect, x: float, y: float) -> tuple[float, float]:
    return min(max(x, rect.left), rect.right), min(max(y, rect.top), rect.bottom)
