"""A sweep as tables and files."""

from collections.abc import Sequence
from pathlib import Path

from graphs.support.console import print_table, results
from graphs.support.outputs import write_csv
from perturb.hit_rate import SUBSETS
from plausibility.report import print_scores
from plausibility.scores import Scores
from sgg.sweep.measure import Trial
from sgg.sweep.plots import plot_hit_rates, plot_plausibility

FILES = TABLE, HIT_RATES, PLAUSIBILITY = "sweep.csv", "hit_rates.png", "plausibility.png"


def print_sweep(trials: Sequence[Trial], real: dict[str, Scores]) -> None:
    print_table(
        ["", *(name.replace("_", "-") for name in SUBSETS), "no candidate"],
        [(trial.name, *trial.hit_rate.values(), trial.no_candidate) for trial in trials],
        title="Hit rates, %",
    )
    if real:
        results.print()
        print_scores([*(trial.plausibility for trial in trials if trial.plausibility), *real.values()])


def write_sweep(folder: Path, trials: Sequence[Trial], real: dict[str, Scores]) -> Sequence[str]:
    """Write the table and the plots, and return their names. `real` is empty when plausibility was not measured."""
    rates = [*(f"hit_rate_{name}" for name in SUBSETS), *(f"deviation_{name}" for name in SUBSETS), "no_candidate"]
    rows: list[tuple[object, ...]] = [
        (
            trial.method,
            trial.alpha,
            *trial.hit_rate.values(),
            *trial.deviation.values(),
            trial.no_candidate,
            *_score_cells(trial.plausibility),
        )
        for trial in trials
    ]
    rows += [(f"real_{key}", None, *[None] * len(rates), *_score_cells(scores)) for key, scores in real.items()]
    write_csv(folder / TABLE, ["method", "alpha", *rates, "graphs", "plausibility", "low", "high"], rows)
    plot_hit_rates(trials, folder / HIT_RATES)
    if not real:
        return TABLE, HIT_RATES
    plot_plausibility(trials, real, folder / PLAUSIBILITY)
    return FILES


def _score_cells(scores: Scores | None) -> tuple[float | None, ...]:
    return (None,) * 4 if scores is None else (len(scores.graphs), scores.mean, *(scores.interval or (None, None)))
