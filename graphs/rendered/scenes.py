"""Composing a scene. Its relations are the steps that built it, and what the places of its things imply."""

from dataclasses import dataclass, field
from itertools import pairwise, permutations
from random import Random

from graphs.rendered.sketch import Box, Thing
from graphs.rendered.things import sketch_of

Triplet = tuple[str, str, str]
WIDTH, HEIGHT = 448, 300
MIN_OBJECTS, MAX_OBJECTS = 5, 8
NEAR = 26  # the widest gap between neighbours, in pixels

# Each occurs in its own split alone. Training has their classes and predicates, in other combinations.
HELD_OUT: dict[str, tuple[Triplet, ...]] = {
    "val": (
        ("dog", "on", "chair"),
        ("cat", "on", "car"),
        ("horse", "wearing", "hat"),
        ("ball", "under", "table"),
        ("person", "holding", "apple"),
    ),
    "test": (
        ("dog", "on", "surfboard"),
        ("cat", "riding", "skateboard"),
        ("dog", "riding", "horse"),
        ("cat", "wearing", "hat"),
        ("dog", "in", "box"),
        ("cat", "under", "umbrella"),
        ("cup", "on", "chair"),
        ("person", "holding", "bottle"),
    ),
}

# Every list starts with its commonest entry, and the others follow Zipf's law.
BASES = (
    *("table", "person", "surfboard", "horse", "dog", "chair", "skateboard"),
    *("tree", "bicycle", "cat", "box", "umbrella", "car", "ball"),
)
# For a class: a predicate, the chance of using it, and the classes that may be at its other end.
ATTACHMENTS: dict[str, tuple[tuple[str, float, tuple[str, ...]], ...]] = {
    "table": (
        ("on", 0.95, ("cup", "bottle", "apple", "cat", "hat", "ball", "bird")),
        ("under", 0.5, ("dog", "cat", "box", "skateboard")),
    ),
    "chair": (("on", 0.8, ("person", "cat", "ball", "hat", "apple")),),
    "surfboard": (("on", 0.9, ("person", "cat", "bird")),),
    "skateboard": (("riding", 0.9, ("person", "dog")),),
    "bicycle": (("riding", 0.8, ("person",)),),
    "horse": (("riding", 0.8, ("person", "cat")),),
    "car": (("on", 0.7, ("dog", "bird", "box", "surfboard")),),
    "box": (("in", 0.8, ("cat", "ball", "bottle", "bird")),),
    "tree": (("in", 0.7, ("bird", "apple", "cat", "kite")), ("under", 0.5, ("dog", "cat", "chair", "ball"))),
    "umbrella": (("under", 0.9, ("dog", "ball", "bird")),),
    "person": (("wearing", 0.45, ("hat",)), ("holding", 0.45, ("cup", "ball", "umbrella"))),
    "dog": (("wearing", 0.2, ("hat",)), ("holding", 0.25, ("ball", "apple", "bottle"))),
}
ALIVE = frozenset({"person", "dog", "cat", "horse", "bird"})
_OWNER_IS_SUBJECT = ("wearing", "holding")


@dataclass
class Scene:
    things: list[Thing] = field(default_factory=list)  # from back to front
    relations: list[tuple[Thing, str, Thing]] = field(default_factory=list)

    @property
    def triplets(self) -> set[Triplet]:
        return {(subject.label, predicate, target.label) for subject, predicate, target in self.relations}

    @property
    def box(self) -> Box:
        lefts, tops, rights, bottoms = zip(*(thing.box for thing in self.things), strict=True)
        return min(lefts), min(tops), max(rights), max(bottoms)

    def include(self, group: "Scene", x: float, y: float, *, behind: bool = False) -> None:
        for thing in group.things:
            thing.x, thing.y = thing.x + x, thing.y + y
        self.things = group.things + self.things if behind else self.things + group.things
        self.relations += group.relations


def compose(rng: Random, split: str, featured: Triplet | None = None) -> Scene:
    """A scene that shows `featured`, and nothing that is held out for another split."""
    forbidden = {triplet for owner, triplets in HELD_OUT.items() if owner != split for triplet in triplets}
    while True:
        scene = _attempt(rng, featured)
        if scene and MIN_OBJECTS <= len(scene.things) <= MAX_OBJECTS and not scene.triplets & forbidden:
            left, top, right, bottom = scene.box
            if left >= 0 and top >= 0 and right <= WIDTH and bottom <= HEIGHT:
                return scene


def _attempt(rng: Random, featured: Triplet | None) -> Scene | None:
    """A row of groups on the ground, then perhaps something behind it and something in the air."""
    scale, ground = rng.uniform(1.05, 1.45), rng.uniform(0.82, 0.93) * HEIGHT
    labels = [_zipf(rng, BASES, power=0.6) for _ in range(rng.choice((2, 3, 3, 3)))]
    groups = [_group(rng, label, scale) for label in labels[bool(featured) :]]
    if featured:
        subject, predicate, target = featured
        owner, other = (subject, target) if predicate in _OWNER_IS_SUBJECT else (target, subject)
        groups.insert(rng.randrange(len(labels)), _group(rng, owner, scale, forced={predicate: other}))

    boxes = [group.box for _, group in groups]
    gaps = [rng.uniform(2, 0.6 * NEAR) if rng.random() < 0.7 else rng.uniform(1.6, 3) * NEAR for _ in groups[1:]]
    spare = WIDTH - sum(gaps) - sum(right - left for left, _, right, _ in boxes)
    if spare < 0 or sum(len(group.things) for _, group in groups) > MAX_OBJECTS:
        return None
    scene, x = Scene(), rng.uniform(0, spare)
    for (_, group), (left, _, right, _), gap in zip(groups, boxes, [*gaps, 0], strict=True):
        scene.include(group, x - left, ground + rng.uniform(-5, 5))
        x += right - left + gap
    bases = [base for base, _ in groups]
    for first, second in pairwise(groups):
        is_near = second[0].box[0] - first[0].box[2] <= NEAR
        for (base, group), (neighbour, _) in permutations((first, second)):
            if is_near and base.label not in ALIVE:
                scene.relations.append((base, "next to", neighbour))
            # Labels and boxes say little about which way a thing faces, so these two predicates take the pixels.
            for one in group.things:
                if one.label in ALIVE and (is_near or one is base):
                    looks = (neighbour.x - one.x) * one.facing > 0
                    scene.relations.append((one, "looking at" if looks else "facing away from", neighbour))

    if rng.random() < 0.4:
        far = _thing(rng, _zipf(rng, ("tree", "car", "horse")), 0.8 * scale)
        far.x, far.y = rng.choice(bases).x + rng.uniform(-50, 50), ground - rng.uniform(38, 50)
        scene.include(Scene([far]), 0, 0, behind=True)
        scene.relations += [(far, "behind", base) for base in bases if _in_line(far.box, base.box)]
    if rng.random() < 0.45:
        label = _zipf(rng, ("bird", "kite"))
        flier = _thing(rng, label, scale, **({"flying": True} if label == "bird" else {}))
        flier.x, flier.y = rng.choice(bases).x + rng.uniform(-15, 15), rng.uniform(0.15, 0.38) * HEIGHT
        below = [thing for thing in scene.things if _in_line(flier.box, thing.box)]
        if all(thing.box[1] > flier.box[3] + 8 for thing in below):
            scene.things.append(flier)
            scene.relations += [(flier, "above", thing) for thing in below]
    return scene


def _group(
    rng: Random,
    label: str,
    scale: float,
    *,
    forced: dict[str, str] | None = None,
    facing: int = 0,
    seated: bool = False,
) -> tuple[Thing, Scene]:
    """A thing at the origin, and the scene of it with all that is on, in or under it, or that it wears or holds."""
    attached = {
        predicate: _zipf(rng, others)
        for predicate, chance, others in ATTACHMENTS.get(label, ())
        if rng.random() < chance
    } | (forced or {})
    pose = {"seated": seated, "holding": "holding" in attached} if label == "person" else {}
    owner = _thing(rng, label, scale, facing=facing, **pose)
    group = Scene([owner])
    places = [(predicate, other, 0.0) for predicate, other in attached.items()]
    if label == "table" and "on" in attached and rng.random() < 0.5:  # there is room for two
        places = [("on", attached["on"], -22), ("on", _zipf(rng, ("apple", "cup", "bottle")), 24), *places[1:]]

    for predicate, other, shift in places:
        if predicate in _OWNER_IS_SUBJECT:
            thing = _thing(rng, other, scale * (1 if label == "person" else 0.85), facing=owner.facing)
            part, relation = Scene([thing]), (owner, predicate, thing)
        else:
            seated = other == "person" and label in ("horse", "bicycle", "chair")
            facing = owner.facing if seated or predicate == "riding" else 0
            size = 0.85 * scale if predicate in ("in", "under") else scale
            thing, part = _group(rng, other, size, facing=facing, seated=seated)
            relation = thing, predicate, owner
        x, y = owner.at(owner.sketch.spots[predicate])
        if predicate == "in":  # about its middle is at the spot
            y -= 0.42 * thing.box[1]
        group.include(part, x + shift * owner.scale, y, behind=label == "box")
        group.relations.append(relation)
    return owner, group


def _thing(rng: Random, label: str, scale: float, *, facing: int = 0, **pose: bool) -> Thing:
    return Thing(label, sketch_of(label, rng, **pose), scale * rng.uniform(0.9, 1.1), facing or rng.choice((-1, 1)))


def _in_line(first: Box, second: Box) -> bool:
    """Whether two boxes share, from left to right, half of the narrower one."""
    shared = min(first[2], second[2]) - max(first[0], second[0])
    return shared >= min(first[2] - first[0], second[2] - second[0]) / 2


def _zipf(rng: Random, names: tuple[str, ...], *, power: float = 1) -> str:
    return rng.choices(names, [rank**-power for rank in range(1, len(names) + 1)])[0]
