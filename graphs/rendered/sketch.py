"""Flat shapes that can be moved, scaled and mirrored before they are painted."""

import math
from dataclasses import dataclass, field

from PIL import ImageColor, ImageDraw

Point = tuple[float, float]
Box = tuple[float, float, float, float]
OUTLINE = "#33302e"
_CIRCLE = [(math.cos(step * math.pi / 12), math.sin(step * math.pi / 12)) for step in range(24)]


@dataclass
class Sketch:
    """One thing, facing right, with y upwards and the origin where it rests. A person is about 100 tall.

    Points are given as x1, y1, x2, y2, and so on.
    """

    strokes: list[tuple[list[Point], str, float]] = field(default_factory=list)  # a width of 0 fills the shape
    spots: dict[str, Point] = field(default_factory=dict)  # by predicate: where the other thing goes

    def shape(self, colour: str, *xy: float) -> None:
        self.line(colour, 0, *xy)

    def line(self, colour: str, width: float, *xy: float) -> None:
        self.strokes.append((list(zip(xy[::2], xy[1::2], strict=True)), colour, width))

    def oval(self, colour: str, x: float, y: float, across: float, up: float = 0, *, ring: float = 0) -> None:
        points = [(x + across * cos, y + (up or across) * sin) for cos, sin in _CIRCLE]
        self.strokes.append(([*points, points[0]], colour, ring))

    def block(self, colour: str, left: float, low: float, right: float, high: float) -> None:
        self.shape(colour, left, low, right, low, right, high, left, high)


@dataclass(eq=False)
class Thing:
    """A sketch at a place in an image, in pixels with y downwards."""

    label: str
    sketch: Sketch
    scale: float
    facing: int  # 1 to the right, -1 to the left
    x: float = 0
    y: float = 0

    def at(self, point: Point) -> Point:
        return self.x + point[0] * self.scale * self.facing, self.y - point[1] * self.scale

    @property
    def box(self) -> Box:
        corners = [
            self.at((pick(x for x, _ in points) + sign * width / 2, pick(y for _, y in points) + sign * width / 2))
            for points, _, width in self.sketch.strokes
            for pick, sign in ((min, -1), (max, 1))
        ]
        xs, ys = zip(*corners, strict=True)
        return min(xs), min(ys), max(xs), max(ys)

    def paint(self, draw: ImageDraw.ImageDraw, zoom: int) -> None:
        """All strokes a little wider in a dark colour, then in their own: that outlines the whole thing."""
        strokes = [
            ([(x * zoom, y * zoom) for x, y in map(self.at, points)], colour, width * self.scale * zoom)
            for points, colour, width in self.sketch.strokes
        ]
        for points, _, width in strokes:
            _line(draw, points if width else [*points, points[0]], OUTLINE, width + 2 * zoom)
        for points, colour, width in strokes:
            if width:
                _line(draw, points, colour, width)
            else:
                draw.polygon(points, colour)


def shade(colour: str, factor: float = 0.72) -> str:
    return "#" + "".join(f"{min(255, round(channel * factor)):02x}" for channel in ImageColor.getrgb(colour))


def _line(draw: ImageDraw.ImageDraw, points: list[Point], colour: str, width: float) -> None:
    draw.line(points, colour, max(1, round(width)))
    if width > 4:  # round joints
        for point in points:
            draw.circle(point, width / 2 - 0.5, colour)
