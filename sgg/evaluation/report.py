"""Scores on the terminal."""

from graphs.core.triplets import SHOTS
from graphs.support.console import print_table, results
from sgg.evaluation.matching import KS
from sgg.evaluation.recall import Scores
from sgg.settings.choices import TASK_TITLES

CLAIM_COLUMNS = {
    "claims": "claims",
    "refused": "refused",
    "AUC": "AUC",
    "accuracy": "accuracy",
    "calibration_error": "calibration error",
}
_PRINTED_CLAIM_ROWS = 14


def score_title(protocol: str, task: str = "", measure: str = "recall") -> str:
    return f"{TASK_TITLES.get(task, '')} {measure}, {protocol} protocol, in percent".strip()


def claim_rows(scores: Scores) -> list[list[object]]:
    """The scores of the task `claims` under `CLAIM_COLUMNS`: of all, of the zero-shot ones, and by predicate."""
    subsets = [("all", scores["all"]), ("zero-shot", scores["zero_shot"]), *scores["by_predicate"].items()]
    return [[name, *(measures[key] for key in CLAIM_COLUMNS)] for name, measures in subsets]


def print_scores(scores: Scores) -> None:
    if scores["task"] == "claims":
        rows = claim_rows(scores)[:_PRINTED_CLAIM_ROWS]
        print_table([scores["split"], *CLAIM_COLUMNS.values()], rows, title="Claims, in percent")
        return
    subsets = {name.replace("_", "-"): scores[name] or {} for name in ("all", *SHOTS)}
    for prefix, title in (("", "with"), ("ng", "without")):
        if prefix and scores["all"]["ngR@100"] is None:
            results.print("No table without the graph constraint: the predictions have one predicate a pair.")
            continue
        keys = [f"{prefix}{name}@{k}" for name in ("R", "mR") for k in KS]
        print_table(
            [scores["split"], "images", "relations", *(key.removeprefix("ng") for key in keys)],
            [[name, *map(subset.get, ("images", "relations", *keys))] for name, subset in subsets.items()],
            title=f"{score_title(scores['protocol'], scores['task'])}, {title} the graph constraint",
        )
    if coverage := scores.get("coverage"):
        print_table(["", "true boxes", "related pairs"], [["covered by detections, %", *coverage.values()]])
