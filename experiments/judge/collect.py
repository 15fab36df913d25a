"""Turn the verdicts on the sheets of propose.py into a graph file. It names every line that it cannot use.

python experiments/judge/collect.py SHEETS [--out FILE.jsonl --data DATA]

The verdicts are the files SHEETS/sheet-*.jsonl, as README.md describes them. With DATA, the folder of the
photos' sources, the starter also finds stray boxes for the things that were judged absent.
"""

import json
import re
from pathlib import Path

import typer

import sgg
from graphs.core.record_form import Record
from graphs.support.console import note

BOXES_PER_ABSENT_NAME = 2
_VERDICT = re.compile(r"(\d+)([TF?])(?:=(.+))?")


def judged_graph(proposed: Record, verdict: Record) -> Record:
    """The graph with its right names, its stray boxes set aside, and the claims that the photo decides."""
    right_names = {int(number): name for number, name in verdict["names"].items()}
    if not right_names.keys() <= set(range(len(proposed["objects"]))):
        raise ValueError("`names` has a number that no box has")
    objects: list[Record] = []
    stray = []
    new_row = {}
    for number, box in enumerate(proposed["objects"]):
        item = {"label": box["label"], "box": [round(value, 1) for value in box["box"]]}
        name = right_names.get(number, box["label"])
        if name is None:
            stray.append(item)
            continue
        if name != box["label"]:
            item |= {"label": name, "not": [box["label"]]}
        if number in verdict["main"]:
            item["main"] = True
        new_row[number] = len(objects)
        objects.append(item)

    relations: dict[tuple, Record] = {}
    for relation in _relations(proposed["relations"], verdict):
        subject = new_row.get(relation["subject"])
        target = new_row.get(relation["object"])
        if subject is not None and target is not None and subject != target:
            renumbered = relation | {"subject": subject, "object": target}
            relations.setdefault((subject, relation["predicate"], target), renumbered)
    graph = proposed | {"objects": objects, "relations": list(relations.values())}
    return graph | {"stray": stray} if stray else graph


def absent_boxes(run: sgg.Run, photo: Path, names: list[str]) -> list[Record]:
    """The run's best boxes for things that are not in the photo. Whatever they show, they are stray."""
    found = run.predict(photo, classes=names).to_record()["objects"]
    ranked = sorted(found, key=lambda box: -box["score"])
    best = [box for name in names for box in [box for box in ranked if box["label"] == name][:BOXES_PER_ABSENT_NAME]]
    return [{"label": box["label"], "box": [round(value, 1) for value in box["box"]]} for box in best]


def _relations(claims: list[Record], verdict: Record) -> list[Record]:
    """The judged claims, followed by those that were added."""
    matches = [_VERDICT.fullmatch(text.strip()) for text in verdict["claims"].split(",") if text.strip()]
    if [match and int(match[1]) for match in matches] != list(range(1, len(claims) + 1)):
        raise ValueError(f"`claims` must have the numbers 1 to {len(claims)}, each with T, F or ?")
    judged = []
    added = []
    for claim, match in zip(claims, filter(None, matches), strict=True):
        _, answer, correction = match.groups()
        if answer != "?":
            judged.append(claim if answer == "T" else claim | {"holds": False})
        if correction:
            ends = {end: claim[end] for end in ("subject", "object")}
            added.append(ends | {"predicate": correction, "origin": "corrected"})
    for key, extra in (("true", {"origin": "mentioned"}), ("false", {"origin": "denied", "holds": False})):
        for subject, predicate, target in verdict[key]:
            added.append({"subject": subject, "predicate": predicate, "object": target, **extra})
    return judged + added


def main(sheets: Path, out: Path | None = None, data: Path | None = None) -> None:
    proposed = [json.loads(line) for line in (sheets / "proposed.jsonl").read_bytes().splitlines()]
    graphs = {}
    absent = {}
    for file in sorted(sheets.glob("sheet-*.jsonl")):
        for number, line in enumerate(file.read_bytes().splitlines(), start=1):
            try:
                verdict = json.loads(line)
                row = int(verdict["photo"].removeprefix("p"))
                graphs[row] = judged_graph(proposed[row], verdict)
                absent[row] = list(verdict.get("absent", []))
            except (ValueError, KeyError, TypeError) as error:
                note(f"{file}, line {number}: {error!r}")
    note(f"{len(graphs)} of {len(proposed)} photos are judged")
    if data:
        run = sgg.load("starter")
        for row, graph in graphs.items():
            if absent[row]:
                graph["stray"] = graph.get("stray", []) + absent_boxes(run, data / graph["image"], absent[row])
    if out:
        out.write_text("".join(json.dumps(graphs[row]) + "\n" for row in sorted(graphs)), encoding="utf-8")


if __name__ == "__main__":
    typer.run(main)
