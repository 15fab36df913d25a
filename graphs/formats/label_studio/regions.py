"""The boxes and arrows among the results of one annotation."""

import math
from collections import Counter
from dataclasses import dataclass, field

from graphs.core.records import Record
from graphs.formats.reading import corners

_BOX_KINDS = ("rectanglelabels", "rectangle")
_PLACE_KEYS = ("x", "y", "width", "height")


@dataclass
class Region:
    """One box. Label Studio stores a result for each group of labels that is used on it, all with the box's id."""

    result: Record
    labels_by_group: dict[str, list[str]] = field(default_factory=dict)

    @property
    def id(self) -> str | None:
        return self.result.get("id")

    @property
    def groups(self) -> list[str]:
        """The groups that give this box a label, in the order of their use."""
        return [group for group, labels in self.labels_by_group.items() if labels]

    def add_labels(self, result: Record, labels: list[str]) -> None:
        self.labels_by_group.setdefault(result.get("from_name", ""), []).extend(labels)

    def upright_box(self) -> list[float]:
        """The corners, in per cent. A turned box gives the upright box around it."""
        # `image_rotation` turns the view alone: boxes are stored for the image as it was loaded.
        value = self.result["value"]
        left, top, right, bottom = corners(value[key] for key in _PLACE_KEYS)
        degrees = float(value.get("rotation") or 0) % 360
        if not degrees:
            return [left, top, right, bottom]
        if not (self.result.get("original_width") and self.result.get("original_height")):
            raise ValueError(f"the box {self.id!r} is turned, so it needs an original_width and an original_height")

        # The box turns clockwise about its top left corner, and in pixels, so the image's shape matters.
        aspect = float(self.result["original_width"]) / float(self.result["original_height"])
        cos = math.cos(math.radians(degrees))
        sin = math.sin(math.radians(degrees))
        offsets = [(across, down) for across in (0, right - left) for down in (0, bottom - top)]
        xs = [left + across * cos - down * sin / aspect for across, down in offsets]
        ys = [top + across * sin * aspect + down * cos for across, down in offsets]
        return [min(xs), min(ys), max(xs), max(ys)]


def regions_of(results: list[Record], left_out: Counter[str]) -> list[Region]:
    """The boxes with their labels. `left_out` counts the results that are neither those nor relations."""
    boxes = [result for result in results if _kind(result) in _BOX_KINDS]
    if len({(box.get("to_name"), box.get("item_index")) for box in boxes}) > 1:
        raise ValueError("it has boxes on several images, but a graph has one")

    regions: dict[object, Region] = {}
    for position, box in enumerate(boxes):
        region = regions.setdefault(box.get("id") or position, Region(box))
        is_elsewhere = any(box["value"][key] != region.result["value"][key] for key in _PLACE_KEYS)
        if is_elsewhere or box.get("from_name", "") in region.labels_by_group:
            raise ValueError(f"two of its boxes have the same id, {region.id!r}")
        region.add_labels(box, box["value"].get("rectanglelabels") or [])

    for result in results:
        kind = _kind(result)
        if kind == "labels" and result.get("id") in regions:  # of a box that a <Rectangle> tag drew
            regions[result["id"]].add_labels(result, result["value"]["labels"])
        elif kind not in (*_BOX_KINDS, "relation"):
            left_out[f"results of the type {kind!r}, which are not boxes"] += 1
    return list(regions.values())


def arrows_of(results: list[Record], left_out: Counter[str]) -> list[tuple[str, str, str]]:
    """Each relation as its subject's id, its predicate and its object's id."""
    arrows = []
    for result in results:
        if _kind(result) != "relation":
            continue
        predicates = result.get("labels") or []
        if not predicates:
            left_out["relations without a predicate"] += 1
        arrows += [(start, predicate, end) for start, end in _ends(result) for predicate in predicates]
    return arrows


def _ends(arrow: Record) -> list[tuple[str, str]]:
    forth = (arrow["from_id"], arrow["to_id"])
    back = (arrow["to_id"], arrow["from_id"])
    ends_by_direction = {"right": [forth], "left": [back], "bi": [forth, back]}
    direction = arrow.get("direction") or "right"
    if direction.lower() not in ends_by_direction:
        raise ValueError(f"a relation's direction is {direction!r}; it must be right, left or bi")
    return ends_by_direction[direction.lower()]


def _kind(result: Record) -> str:
    return result["type"].lower()
