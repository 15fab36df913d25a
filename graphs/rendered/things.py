"""How each class of the rendered dataset looks."""

from collections.abc import Callable
from random import Random

from graphs.rendered.sketch import OUTLINE, Sketch, shade

BRIGHT = ("#e5484d", "#f28c28", "#f5c518", "#3aa76d", "#2f7fe0", "#8e5bd9", "#e667b0", "#19b5c2")
WOOD = ("#b07a45", "#8d5a34", "#d1a56b")
SKIN = ("#f6d2b0", "#e0ac7e", "#b57a4e", "#84553a")
HAIR = ("#2e2622", "#6b4226", "#d9ae4e", "#a8482a", "#b9b9b9")
WHITE, GLASS, STEEL, LEAF = "#fbfbf8", "#cdeaf7", "#9aa3ab", "#3f9b4b"


def person(pen: Sketch, rng: Random, *, seated: bool = False, holding: bool = False) -> None:
    shirt, skin, hair = rng.choice(BRIGHT), rng.choice(SKIN), rng.choice(HAIR)
    trousers, hip = rng.choice(("#35507a", "#4b4f58", "#8a7350")), 4 if seated else 44
    if seated:
        pen.line(trousers, 9, 0, hip, 17, 2, 17, -20)
        pen.line(OUTLINE, 5, 16, -24, 24, -24)
    else:
        for foot in (-rng.uniform(5, 12), rng.uniform(5, 12)):
            pen.line(trousers, 9, foot / 2.5, hip, foot, 7)
            pen.line(OUTLINE, 5, foot - 1, 2.5, foot + 6, 2.5)
    hand = (29, hip + 22) if holding else (21, hip + 13) if seated else (17, hip + 2)
    for arm in ((-8, hip + 29, -15, hip + 15, -15, hip + 2), (8, hip + 29, 16, hip + 16, *hand)):
        pen.line(skin, 5, *arm)
        pen.line(shirt, 7, *arm[:4])
    pen.shape(shirt, -9, hip - 1, 9, hip - 1, 10, hip + 32, -10, hip + 32)
    pen.oval(hair, -1, hip + 45, 11.5)
    if rng.random() < 0.4:
        pen.line(hair, 8, -9, hip + 45, -12, hip + 32)
    pen.oval(skin, 3, hip + 42, 9, 9.5)
    pen.oval(skin, 12, hip + 41, 2)
    pen.oval(OUTLINE, 7.5, hip + 44, 1.3)
    pen.line("#9c3d33", 1, 5, hip + 37.5, 9.5, hip + 37.5)
    pen.spots = {"wearing": (0, hip + 51), "holding": (hand[0] + 4, hand[1] - 7)}


def dog(pen: Sketch, rng: Random) -> None:
    fur = rng.choice(("#c58a4a", "#8a5a36", "#e8d3a9", "#f1efe8", "#77706b"))
    pen.line(fur, 4, -19, 27, -25, 33, -26, 41)
    for x, colour in ((-10, shade(fur)), (7, shade(fur)), (-17, fur), (14, fur)):
        pen.line(colour, 5.5, x, 22, x, 3, x + 2, 3)
    pen.line(fur, 17, -13, 23, 10, 24)
    pen.oval(shade(fur), -6, 27, 6, 4)
    pen.line(fur, 11, 11, 26, 17, 37)
    pen.line(rng.choice(BRIGHT), 3, 9, 33, 19, 28)
    pen.oval(fur, 18, 39, 9, 8.5)
    pen.oval("#ee7c8b", 28, 31, 2.2, 3.5)
    pen.line(fur, 8, 22, 36.5, 31, 36.5)
    pen.oval(shade(fur, 0.5), 12.5, 37.5, 4, 8.5)
    pen.oval(OUTLINE, 34, 38.5, 2.4)
    pen.oval(OUTLINE, 22, 42, 1.4)
    pen.spots = {"wearing": (18, 45), "holding": (37, 19)}


def cat(pen: Sketch, rng: Random) -> None:
    fur = rng.choice(("#f0993e", "#9a9da3", "#f5f1e8", "#5b5755"))
    pen.line(fur, 4, -10, 3, -19, 6, -21, 15, -18, 23)
    pen.oval(fur, -2, 12, 12, 12)
    pen.line(fur, 13, 1, 14, 5, 24)
    for x in (4, 10):
        pen.line(fur, 4.5, x, 18, x, 2.5, x + 1, 2.5)
    for y in (8, 13, 18):
        pen.line(shade(fur), 1.6, -11, y, -4, y + 1)
    for side in (-1, 1):
        pen.shape(fur, 7 + 10 * side, 33, 7 + 9.5 * side, 46, 7 + side, 38)
        pen.line(OUTLINE, 0.3, 7 + 17 * side, 31, 7 + 5 * side, 29, 7 + 17 * side, 26)
    pen.oval(fur, 7, 31.5, 10.5, 8.5)
    for eye in (4.5, 12.5):
        pen.oval("#b5dc55", eye, 33, 2.3)
        pen.oval(OUTLINE, eye + 0.8, 33, 0.8, 2)
    pen.shape("#ee7c8b", 6.7, 30, 10.7, 30, 8.7, 27.5)
    pen.spots = {"wearing": (7, 38)}


def horse(pen: Sketch, rng: Random) -> None:
    coat = rng.choice(("#9a5b2e", "#6a4329", "#e9e4da", "#c79a5b"))
    mane = shade(coat, 0.45)
    pen.line(mane, 7, -35, 58, -43, 50, -45, 28)
    for x, colour in ((-18, shade(coat)), (13, shade(coat)), (-28, coat), (23, coat)):
        pen.line(colour, 9, x, 48, x - 1, 28)
        pen.line(colour, 5.5, x - 1, 28, x, 4)
        pen.block(OUTLINE, x - 3, 0, x + 4, 4)
    pen.line(coat, 27, -22, 51, 16, 51)
    pen.line(mane, 7, 14, 66, 25, 81, 35, 89)
    pen.shape(coat, 10, 58, 32, 87, 43, 79, 29, 48)
    pen.shape(coat, 33, 86, 35, 97, 40, 87)
    pen.line(coat, 14, 38, 82, 43, 78)
    pen.line(coat, 10, 43, 78, 53, 69)
    pen.oval(OUTLINE, 42, 82, 1.5)
    pen.oval(OUTLINE, 55, 69, 1.1)
    pen.spots = {"riding": (-8, 63), "on": (-8, 64), "wearing": (38, 87)}


def bird(pen: Sketch, rng: Random, *, flying: bool = False) -> None:
    feathers = rng.choice(BRIGHT)
    if not flying:
        for x in (-2, 2):
            pen.line("#e08a1e", 1, x, 7, x, 0.5, x + 3, 0.5)
    pen.shape(shade(feathers), -6, 15, -21, 17, -19, 10, -6, 9)
    pen.oval(feathers, 0, 13, 11, 7.5)
    pen.shape("#f6a821", 13, 22.5, 21, 19.5, 13, 17)
    pen.oval(feathers, 9, 20, 6)
    pen.oval(OUTLINE, 11, 21.5, 1.1)
    pen.shape(shade(feathers), 4, 15, *((0, 27, -14, 34, -6, 14) if flying else (-2, 18, -12, 12, 0, 9)))
    pen.spots = {"wearing": (9, 24)}


def surfboard(pen: Sketch, rng: Random) -> None:
    deck, stripe = rng.sample(BRIGHT, 2)
    pen.shape(stripe, -36, -4, -42, -17, -26, -6)
    pen.shape(deck, -47, 3, -30, 7, 0, 9, 28, 8, 44, 5, 54, 2, 43, -4, 26, -8, 0, -9, -30, -7, -47, -3)
    pen.line(WHITE, 3, -44, 0, 20, 0, 47, 1.5)
    pen.block(stripe, 26, -7, 31, 7)
    pen.spots = {"on": (-3, 1)}


def skateboard(pen: Sketch, rng: Random) -> None:
    for x in (-19, 19):
        pen.line(STEEL, 3, x, 5, x, 11)
        pen.oval("#f5e6b8", x, 4.5, 4.5)
        pen.oval(OUTLINE, x, 4.5, 1.3)
    pen.line(rng.choice(BRIGHT), 4, -35, 16, -28, 12, 28, 12, 35, 16)
    pen.spots = {"riding": (0, 14), "on": (0, 14)}


def bicycle(pen: Sketch, rng: Random) -> None:
    frame = rng.choice(BRIGHT)
    for x in (-27, 27):
        pen.oval(OUTLINE, x, 18, 17, ring=2)
    pen.line(frame, 2.5, -27, 18, -12, 42, -3, 18, -27, 18)
    pen.line(frame, 2.5, -3, 18, 19, 42, -12, 42, -13, 47)
    pen.line(frame, 2.5, 27, 18, 16, 54)
    pen.line(OUTLINE, 3, 16, 54, 9, 57)
    pen.line(OUTLINE, 3.5, -19, 48, -7, 48)
    pen.oval(STEEL, -3, 18, 4)
    pen.spots = {"riding": (-13, 49)}


def car(pen: Sketch, rng: Random) -> None:
    paint = rng.choice(BRIGHT)
    pen.shape(paint, -60, 11, -60, 32, -44, 36, -32, 57, 15, 57, 32, 37, 57, 32, 61, 24, 61, 11)
    pen.shape(GLASS, -37, 37, -29, 52, -11, 52, -11, 37)
    pen.shape(GLASS, -6, 37, -6, 52, 13, 52, 25, 37)
    pen.oval("#fff3a6", 56, 26, 3.5)
    pen.line(shade(paint), 1.5, -4, 31, 3, 31)
    for x in (-35, 35):
        pen.oval(OUTLINE, x, 12, 12)
        pen.oval(STEEL, x, 12, 5.5)
    pen.spots = {"on": (-9, 57)}


def table(pen: Sketch, rng: Random) -> None:
    wood, half = rng.choice(WOOD), rng.uniform(42, 52)
    for x in (4 - half, half - 10):
        pen.block(shade(wood, 0.85), x, 0, x + 6, 58)
    pen.block(shade(wood), 4 - half, 53, half - 4, 58)
    pen.block(wood, -half, 58, half, 64)
    pen.spots = {"on": (0, 64), "under": (0, 0)}


def chair(pen: Sketch, rng: Random) -> None:
    wood = rng.choice(WOOD + BRIGHT[:5])
    for x, low, high in ((-8, 5, 72), (21, 5, 32)):
        pen.line(shade(wood), 3.5, x, low, x, high)
    for y in (46, 57, 67):
        pen.line(shade(wood, 0.85), 5, -19, y - 2, -8, y + 2)
    pen.line(wood, 4, -20, 2, -20, 68)
    pen.line(wood, 4, 12, 2, 12, 27)
    pen.shape(wood, -21, 25, 14, 25, 23, 31, 23, 35, -9, 35, -21, 29)
    pen.spots = {"on": (2, 30)}


def box(pen: Sketch, rng: Random) -> None:
    card = rng.choice(("#d2a56d", "#c29258", "#deb887"))
    pen.shape(shade(card, 0.85), -27, 27, -39, 35, -37, 38, -23, 27)
    pen.shape(shade(card, 0.85), 27, 27, 39, 35, 37, 38, 23, 27)
    pen.block(card, -27, 0, 27, 28)
    pen.shape(shade(card, 0.85), -27, 28, 27, 28, 25, 20, -25, 20)
    pen.block(WHITE, 7, 5, 21, 13)
    pen.spots = {"in": (0, 28)}


def tree(pen: Sketch, rng: Random) -> None:
    leaves = rng.choice((LEAF, "#2f7d46", "#6fae3e", "#d9902f"))
    pen.shape(rng.choice(WOOD[:2]), -10, 0, -6, 14, -5, 95, 5, 95, 6, 14, 10, 0)
    for x, y, radius in ((-34, 102, 22), (34, 102, 22), (0, 104, 26), (-20, 126, 23), (20, 126, 23), (0, 138, 20)):
        pen.oval(shade(leaves, rng.uniform(0.88, 1.08)), x, y, radius + rng.uniform(-2, 2))
    pen.spots = {"in": (rng.uniform(-25, 25), rng.uniform(110, 126)), "under": (rng.uniform(24, 34), -3)}


def umbrella(pen: Sketch, rng: Random) -> None:
    cloth = rng.choice(BRIGHT)
    pen.line(STEEL, 1.6, 0, 85, 0, 8)
    pen.line(WOOD[1], 2.6, 0, 12, 0, 3, -3, 1, -6, 3)
    pen.shape(cloth, -38, 56, -33, 68, -21, 77, 0, 81, 21, 77, 33, 68, 38, 56, 26, 59, 13, 56, 0, 59, -13, 56, -26, 59)
    pen.shape(WHITE, 0, 81, 10, 71, 13, 56, 0, 59, -13, 56, -10, 71)
    pen.spots = {"under": (20, -2)}


def kite(pen: Sketch, rng: Random) -> None:
    first, second = rng.sample(BRIGHT, 2)
    pen.line(OUTLINE, 0.4, -5, 18, -8, 10, -17, 8, -22, 1)
    for x, y in ((-8, 10), (-19, 5)):
        pen.shape(second, x - 4, y - 2.5, x + 4, y + 2.5, x + 4, y - 2.5, x - 4, y + 2.5)
    pen.shape(first, -5, 18, 18, 38, 9, 58, -12, 47)
    pen.shape(second, -5, 18, 3.5, 42.5, 18, 38)
    pen.shape(second, 9, 58, 3.5, 42.5, -12, 47)


def hat(pen: Sketch, rng: Random) -> None:
    felt, band = rng.sample((*BRIGHT, "#4a4440", "#d9bd7a"), 2)
    height = rng.uniform(13, 19)
    pen.oval(shade(felt, 0.85), 0, 2.5, 17, 3)
    pen.shape(felt, -9.5, 3, -8.5, height - 1, -5, height, 5, height, 8.5, height - 1, 9.5, 3)
    pen.block(band, -9.3, 3.5, 9.3, 7)


def cup(pen: Sketch, rng: Random) -> None:
    glaze = rng.choice((*BRIGHT, WHITE))
    pen.oval(glaze, 10, 10, 5.5, ring=2.2)
    pen.shape(glaze, -9, 19, -8.5, 3, -6, 0, 6, 0, 8.5, 3, 9, 19)
    pen.oval(shade(glaze, 0.9), 0, 19, 9, 3)
    pen.oval("#5a3820", 0, 19, 7.3, 1.9)


def bottle(pen: Sketch, rng: Random) -> None:
    glass = rng.choice(("#2f8f55", "#8a5524", "#6db9e8"))
    pen.shape(glass, -6.5, 0, 6.5, 0, 6.5, 20, 2.4, 27, 2.4, 35, -2.4, 35, -2.4, 27, -6.5, 20)
    pen.block(WHITE, -6.5, 6, 6.5, 15)
    pen.block(rng.choice(BRIGHT), -2.8, 33, 2.8, 37)


def apple(pen: Sketch, rng: Random) -> None:
    peel = rng.choice(("#dd3333", "#dd3333", "#a4d039"))
    pen.line(WOOD[1], 1.3, 0, 15, -1, 22)
    pen.shape(LEAF, 0, 19, 4, 23.5, 9, 23, 5, 19)
    for x in (-3, 3):
        pen.oval(peel, x, 8.7, 7, 8.7)
    pen.oval(WHITE, -5, 12, 1.1, 2)


def ball(pen: Sketch, rng: Random) -> None:
    first, second, third = rng.sample(BRIGHT, 3)
    pen.oval(WHITE, 0, 12, 12)
    pen.shape(first, 2, 15, -6, 22.4, -10.4, 18, -12, 12, -5, 15)
    pen.shape(second, 2, 15, -4, 8, -6, 1.6, 0, 0, 6, 1.6, 5, 9)
    pen.shape(third, 2, 15, 11.6, 9, 11.6, 15, 8.5, 20.5, 6, 22.4)


_PAINTERS: tuple[Callable[..., None], ...] = (
    *(person, dog, cat, horse, bird),
    *(surfboard, skateboard, bicycle, car, table, chair, box, tree),
    *(umbrella, kite, hat, cup, bottle, apple, ball),
)
PAINTERS = {painter.__name__: painter for painter in _PAINTERS}


def sketch_of(label: str, rng: Random, **pose: bool) -> Sketch:
    pen = Sketch()
    PAINTERS[label](pen, rng, **pose)
    return pen
