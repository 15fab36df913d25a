"""Choose claims about some photos, and write the sheets from which they are judged.

python experiments/judge/propose.py RUN DATA SHEETS [--split train] [--photos 200] [--own]

DATA holds the folders judged, photos and vcoco. A photo that has labels in labels/ already is not taken again.
SHEETS gets a picture of each photo with its numbered boxes, a text for each batch of photos, and proposed.jsonl.
README.md says how they are judged, and collect.py turns the verdicts into graphs.
"""

import json
from collections import Counter
from itertools import permutations
from pathlib import Path
from random import Random
from typing import Any

import torch
import typer
from PIL import ImageDraw, ImageFont
from torchvision.ops import box_iou

import sgg
from graphs import load_dataset
from graphs.core.boxes import area, overlap
from graphs.images.reading import read_image
from graphs.support.console import progress
from sgg.judge.claims import reading_of

SOURCES = ("judged", "photos", "vcoco")
LABELS = Path(__file__).with_name("labels")
PHOTOS_PER_SHEET = 12
PICTURE_SIDE = 850
COLOURS = ("#ff1f1f", "#00d000", "#2a7fff", "#ffd400", "#ff30ff", "#00e5e5", "#ff8c00", "#ffffff", "#b080ff", "#a0ff70")

OWN_BOXES = 7  # besides the boxes of names that the run does not have
MOST_PARTS = 3  # of them lie inside another, as clothes and limbs do
PROBED_NAMES = 3
UNUSUAL_SHARE = 0.02  # of the actions that no annotation has for such things are considered too
SMALLEST_AREA = 200  # in pixels
# How many claims of each kind a photo gets.
RANKED, CONFIDENT_ACTIONS, UNSURE_ACTIONS, SPATIAL = 5, 5, 3, 5
# English prepositions of place, with how often each is drawn. The run would propose few of them by itself.
PLACES = {
    **dict.fromkeys(("touching", "behind", "in front of"), 6),
    **dict.fromkeys(("next to", "under", "facing", "far from", "near", "on top of"), 4),
    **dict.fromkeys(("facing away from", "in", "on", "above", "attached to"), 2.5),
    **dict.fromkeys(("parallel to", "at the edge of", "across from", "part of", "surrounding", "against"), 1.5),
    **dict.fromkeys(("perpendicular to", "in the middle of", "left of", "around", "at", "with", "toward"), 0.8),
}

Box = dict[str, Any]  # an object of a graph file
Claim = tuple[int, str, int]


def roles(subject: str | None, predicate: str, target: str | None) -> set[tuple]:
    """That a subject can do the action, and that an object can be its object. A place suits anything."""
    meaning = reading_of(predicate).meaning
    if not meaning.action or predicate in PLACES:
        return set()
    if meaning.place not in ("", "on", "in", "at"):
        return {(subject, meaning.action)}
    return {(subject, meaning.action), (meaning, target)}


def own_claims(run: sgg.Run, photo: str, rng: Random) -> tuple[list[Box], list[dict[str, Any]]]:
    """A random few of the best 20 relations that the run gives a bare photo, with their probabilities."""
    graph = run.predict(photo).to_record()
    relations = rng.sample(graph["relations"][:20], min(RANKED, len(graph["relations"])))
    rows = sorted({relation[end] for relation in relations for end in ("subject", "object")})
    renumbered = [
        relation | {end: rows.index(relation[end]) for end in ("subject", "object")} for relation in relations
    ]
    return [graph["objects"][row] for row in rows], renumbered


def chosen_boxes(run: sgg.Run, photo: str, probes: list[str], rng: Random) -> tuple[list[Box], list[Claim]]:
    """The distinct boxes of the run's best relations, with those relations; and the best boxes for some probes."""
    graph = run.predict(photo).to_record()
    boxes: list[Box] = []
    claims = []
    parts = 0
    for relation in graph["relations"]:
        ends = [graph["objects"][relation[end]] for end in ("subject", "object")]
        new = [box for box in ends if box not in boxes]
        is_part = bool(new) and _is_inside(*ends)
        if len(boxes) + len(new) <= OWN_BOXES and parts + is_part <= MOST_PARTS and _are_usable(boxes + new):
            parts += is_part
            boxes += new
            claims.append((boxes.index(ends[0]), relation["predicate"], boxes.index(ends[1])))

    # Names that may be absent teach what a wrong name looks like.
    found = run.predict(photo, classes=probes).to_record()["objects"]
    best = list({box["label"]: box for box in reversed(found)}.values())
    best.sort(key=lambda box: -box["score"] * rng.uniform(0.3, 1))
    for box in best[:PROBED_NAMES]:
        if _are_usable([*boxes, box]):
            boxes.append(box)
    return boxes, claims


def chosen_claims(
    run: sgg.Run, photo: str, boxes: list[Box], ranked: list[Claim], uses: Counter[str], usual: set[tuple], rng: Random
) -> list[Claim]:
    """Some of the `ranked` claims, actions that the judge believes or is unsure of, and claims of place."""
    judge = run.predictor.judge
    assert judge is not None
    known = {
        reading_of(name).meaning: name for name in reversed(list(judge.lexicon.examples)) if not judge.refusal([name])
    }
    actions = [name for meaning, name in known.items() if meaning.action and name not in (*PLACES, "of", "has")]
    pairs = list(permutations(range(len(boxes)), 2))
    places = [name for name in PLACES if not judge.refusal([name])]
    labels = [box["label"] for box in boxes]
    asked = [(first, name, second) for name in places for first, second in pairs]
    of_actions = [
        (first, name, second)
        for name in actions
        for first, second in pairs
        if roles(labels[first], name, labels[second]) <= usual or rng.random() < UNUSUAL_SHARE
    ]
    asked += of_actions
    graph = run.predict(photo, boxes=[box["box"] for box in boxes], labels=labels, claims=asked)
    probability = dict(zip(asked, graph.edge_probability.tolist(), strict=True))
    chosen: list[Claim] = []

    def draw(weights: dict[Claim, float], count: int) -> None:
        for _ in range(count):
            times = Counter((first, second) for first, _, second in chosen)
            taken = {name for _, name, _ in chosen}
            left = {claim: weight for claim, weight in weights.items() if claim not in chosen}
            chances = [
                1e-9 + weight * 0.3 ** times[first, second] * (0.3 if name in taken else 1)
                for (first, name, second), weight in left.items()
            ]
            if left:
                chosen.extend(rng.choices(list(left), chances))
                uses[chosen[-1][1]] += 1

    def doubt(claim: Claim) -> float:
        return probability.get(claim, 0.5) * (1 - probability.get(claim, 0.5))

    def weight(claim: Claim) -> float:
        """Rare predicates come first, and boxes that are rightly named."""
        first, name, second = claim
        right = (boxes[first]["probability"] * boxes[second]["probability"]) ** 0.5
        return right / (10 + uses[name]) ** 0.5

    draw({claim: weight(claim) / (1 + rank) ** 0.5 for rank, claim in enumerate(ranked)}, RANKED)
    draw({claim: weight(claim) * probability[claim] ** 6 for claim in of_actions}, CONFIDENT_ACTIONS)
    draw({claim: weight(claim) * doubt(claim) ** 3 * 64 for claim in of_actions}, UNSURE_ACTIONS)
    side = [((box["box"][2] - box["box"][0]) * (box["box"][3] - box["box"][1])) ** 0.5 for box in boxes]
    # People say where one thing is beside another, and seldom where a shirt is beside its wearer or the sky.
    appeal = {
        (first, second): min(side[first], side[second]) * (0.15 if _is_inside(boxes[first], boxes[second]) else 1)
        for first, second in pairs
    }
    for name in rng.choices(list(PLACES), list(PLACES.values()), k=SPATIAL):
        of_place = [(first, name, second) for first, second in pairs]
        draw(
            {
                claim: weight(claim)
                * (0.01 + doubt(claim) + 0.1 * probability.get(claim, 0))
                * appeal[claim[0], claim[2]]
                for claim in of_place
            },
            1,
        )
    return sorted(chosen)


def _is_inside(first: Box, second: Box) -> bool:
    """Whether either box lies inside the other."""
    corners = torch.tensor([first["box"], second["box"]])
    return bool(overlap(*corners) > 0.9 * area(corners).min())


def _are_usable(boxes: list[Box]) -> bool:
    """Whether no two boxes are nearly the same, and none is too small to be judged."""
    corners = torch.tensor([box["box"] for box in boxes])
    return bool((box_iou(corners, corners).triu(1) < 0.7).all() and area(corners).min() >= SMALLEST_AREA)


def write_picture(photo: str, boxes: list[Box], path: Path) -> float:
    """The photo with its numbered boxes. Returns the factor by which it was scaled."""
    image = read_image(photo)
    scale = PICTURE_SIDE / max(image.size)
    image = image.resize((round(scale * image.width), round(scale * image.height)))
    pen = ImageDraw.Draw(image)
    corners = [[scale * value for value in box["box"]] for box in boxes]
    for number, box in enumerate(corners):
        pen.rectangle(box, outline=COLOURS[number], width=2)
    for number, (left, box_top, _, _) in enumerate(corners):
        top = max(0, box_top - 19)  # above the box, so that it hides no small thing
        pen.rectangle((left, top, left + 14, top + 19), fill=COLOURS[number])
        pen.text((left + 2, top), str(number), fill="black", font=ImageFont.load_default(17))
    image.save(path, compress_level=1)
    return scale


def sheet_text(graph: dict[str, Any], picture: Path, scale: float) -> str:
    """What whoever judges reads about one photo. It shows no score."""
    names = [f"{box['label']}#{number}" for number, box in enumerate(graph["objects"])]
    boxes = [
        f"{name} {[round(scale * value) for value in box['box']]}"
        for name, box in zip(names, graph["objects"], strict=True)
    ]
    claims = [
        f"{number}. {names[claim['subject']]} {claim['predicate']} {names[claim['object']]}"
        for number, claim in enumerate(graph["relations"], start=1)
    ]
    return "\n".join([f"== {picture.stem} {picture}", "; ".join(boxes), *claims])


def main(run: str, data: Path, sheets: Path, split: str = "train", photos: int = 200, own: bool = False) -> None:
    """`--photos` counts those of each source. `--own` takes the run's own relations as they come, to measure it."""
    rng = Random(0)
    loaded = sgg.load(run)
    datasets = {source: load_dataset(data / source) for source in SOURCES}
    name_uses = Counter(
        str(name) for dataset in datasets.values() for graph in dataset.in_split("train") for name in graph.labels()
    )
    training = [load_dataset(data / name).in_split("train") for name in (*SOURCES, "gqa-graphs")]
    usual = {
        role for graphs in training for graph in graphs for triplet in graph.triplets() for role in roles(*triplet)
    }
    labelled = {json.loads(line)["image"] for file in LABELS.glob("round-*") for line in file.read_bytes().splitlines()}
    chosen = []
    for source, dataset in datasets.items():
        graphs = [(f"{source}/images/{Path(graph.image_path).name}", graph) for graph in dataset.in_split(split)]
        fresh = [entry for entry in graphs if entry[0] not in labelled]
        chosen += rng.sample(fresh, min(photos, len(fresh)))
    rng.shuffle(chosen)

    sheets.mkdir(parents=True)
    uses: Counter[str] = Counter()
    texts = []
    lines: list[str] = []
    for image, truth in progress(chosen, "Proposing", total=len(chosen)):
        photo = truth.image_path
        if own:
            boxes, relations = own_claims(loaded, photo, rng)
        else:
            probes = rng.choices(list(name_uses), [count**0.5 for count in name_uses.values()], k=8)
            annotated = (1 + 3 * torch.bincount(truth.edge_index.flatten(), minlength=truth.num_nodes)).tolist()
            boxes, ranked = chosen_boxes(
                loaded, photo, [*probes, *map(str, rng.choices(truth.labels(), annotated, k=3))], rng
            )
            claims = chosen_claims(loaded, photo, boxes, ranked, uses, usual, rng) if len(boxes) > 1 else []
            relations = [{"subject": first, "predicate": name, "object": second} for first, name, second in claims]
        width, height = read_image(photo).size
        graph = {"id": f"{image.partition('/')[0]}-{truth.image_id}", "image": image, "width": width, "height": height}
        graph |= {"split": split, "objects": boxes, "relations": relations}
        picture = sheets / f"p{len(lines):03}.png"
        texts.append(sheet_text(graph, picture, write_picture(photo, boxes, picture)))
        lines.append(json.dumps(graph) + "\n")

    (sheets / "proposed.jsonl").write_text("".join(lines), encoding="utf-8")
    for number, start in enumerate(range(0, len(texts), PHOTOS_PER_SHEET)):
        sheet = "\n".join(texts[start : start + PHOTOS_PER_SHEET])
        (sheets / f"sheet-{number:02}.txt").write_text(sheet + "\n", encoding="utf-8")


if __name__ == "__main__":
    typer.run(main)
