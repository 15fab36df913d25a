"""How an object and a relation look."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import networkx as nx
from matplotlib.colors import to_hex, to_rgb

from graphs.core.record_form import AFTER, BEFORE
from graphs.core.scene_graph import numbered, score_text
from graphs.drawing.canvas import DASHES, INK, MUTED, TINT, Canvas, Text, shortened
from graphs.drawing.layout import Point, Rect, Size

RED, GREEN, GREY, AMBER, HIGHLIGHT = "#d12f2f", "#18864b", "#8793a1", "#c98a00", "#ffe98f"
# No red: that marks perturbed objects.
PALETTE = ("#2f7fe0", "#f08c1a", "#22a884", "#9b5de5", "#d4b106", "#14b4d4", "#e066b8", "#7fb52b", "#a9744f", "#5560d6")
_VERDICTS = {"right": ("✓ ", GREEN), "wrong": ("? ", MUTED), "missed": ("", RED)}
_FEW_ZERO_SHOTS = 2


@dataclass(frozen=True)
class Chip:
    """A name in a frame, with a smaller remark beside it."""

    name: Text
    remark: Text
    fill: str
    line: str = "none"
    dashed: bool = False
    padding: float = 6

    @property
    def size(self) -> Size:
        return self._text_width + 2 * self.padding, self.name.size + 1.5 * self.padding

    def draw(self, canvas: Canvas, at: Rect) -> None:
        style = DASHES if self.dashed else "solid"
        canvas.rect(at, fill=self.fill, line=self.line, width=1.2, radius=0.8 * self.padding, ls=style)
        x, y = at.centre
        canvas.text(self.name, x - self._text_width / 2, y)
        if self.remark.words:
            canvas.text(self.remark, x + self._text_width / 2 - self.remark.width, y + 0.6)

    @property
    def _text_width(self) -> float:
        return self.name.width + (self.remark.width + 5 if self.remark.words else 0)


@dataclass(frozen=True)
class Arrow:
    label: Chip
    colour: str
    width: float
    dashed: bool

    def draw_line(self, canvas: Canvas, points: list[Point], *, head: bool) -> None:
        canvas.line(points, colour=self.colour, width=self.width, dashed=self.dashed, arrow=head)


def object_names(network: nx.MultiDiGraph) -> dict[int, str]:
    """Each node's label, with a number where several share it."""
    labels = [shortened(label or "?") for _, label in network.nodes(data="label")]
    return dict(zip(network, numbered(labels), strict=True))


def object_chips(network: nx.MultiDiGraph) -> list[Chip]:
    """Related objects take colours, and the others stay grey."""
    colours = cycle(PALETTE)
    return [
        object_chip(name, network.nodes[node], next(colours) if network.degree(node) else GREY)
        for node, name in object_names(network).items()
    ]


def change_text(item: Mapping[str, Any]) -> str:
    """Of a perturbed object: "was dog", or with its plausibility before and after, "was dog · 9.1 → 4.2"."""
    scores = f" · {item[BEFORE]:.1f} → {item[AFTER]:.1f}" if has_plausibility(item) else ""
    return f"was {shortened(item['original'])}{scores}"


def has_plausibility(item: Mapping[str, Any]) -> bool:
    return bool(item.get("original")) and all(isinstance(item.get(key), int | float) for key in (BEFORE, AFTER))


def object_chip(name: str, item: Mapping[str, Any], colour: str) -> Chip:
    if item.get("original"):
        return Chip(Text(name, colour="white", bold=True), Text(change_text(item), 9, "white"), RED, RED)
    if item.get("verdict") == "missed":
        return Chip(Text(name, colour=MUTED), Text(""), "white", MUTED, dashed=True)
    return Chip(Text(name), Text(""), _pale(colour), colour)


def stresses_zero_shots(network: nx.MultiDiGraph) -> bool:
    """Only while they are the exception. In a small dataset, most triplets are unseen."""
    zero_shots = sum(mark is True for *_, mark in network.edges(data="zero_shot"))
    return 0 < zero_shots <= max(_FEW_ZERO_SHOTS, network.size() / 4)


def relation_arrow(relation: Mapping[str, Any], *, stress: bool = True) -> Arrow:
    verdict, is_zero_shot = str(relation.get("verdict")), stress and relation.get("zero_shot") is True
    sign, colour = _VERDICTS.get(verdict, ("", INK))
    remarks = [] if relation.get("score") is None else [score_text(relation["score"])]
    if isinstance(relation.get("count"), int):
        remarks.append(f"{relation['count']:,}×")
    label = Chip(
        Text(sign + shortened(relation["predicate"]), 10, colour, bold=is_zero_shot),
        Text(" · ".join(remarks), 8, MUTED),
        HIGHLIGHT if is_zero_shot else TINT,
        padding=4,
    )
    line = {INK: AMBER if is_zero_shot else MUTED, RED: _pale(RED, 0.65)}.get(colour, colour)
    return Arrow(label, line, 2.1 if is_zero_shot else 1.5 if verdict == "right" else 1, dashed=verdict == "missed")


def _pale(colour: str, strength: float = 0.2) -> str:
    red, green, blue = (1 - strength * (1 - channel) for channel in to_rgb(colour))
    return to_hex((red, green, blue))
