"""Scores on the terminal."""

from graphs.core.triplets import SHOTS
from graphs.support.console import print_table
from sgg.evaluation.matching import KS
from sgg.evaluation.recall import Scores


def print_scores(scores: Scores) -> None:
    subsets = {name.replace("_", "-"): scores[name] or {} for name in ("all", *SHOTS)}
    for prefix, title in (("", "With the graph constraint"), ("ng", "Without it")):
        keys = [f"{prefix}{name}@{k}" for name in ("R", "mR") for k in KS]
        print_table(
            [scores["split"], "images", "relations", *(key.removeprefix("ng") for key in keys)],
            [[name, *map(subset.get, ("images", "relations", *keys))] for name, subset in subsets.items()],
            title=title,
        )
    if coverage := scores.get("coverage"):
        print_table(["", "true boxes", "related pairs"], [["covered by detections, %", *coverage.values()]])
