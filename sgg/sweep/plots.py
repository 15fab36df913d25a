"""A sweep's plots, after Figures 6 and 9 of Knyazev et al. (2021)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from graphs.drawing.plots import COLOURS, png_of
from graphs.support.files import atomic
from perturb.hit_rate import SUBSETS
from perturb.methods import TITLES
from plausibility.scores import Scores
from sgg.sweep.measure import Trial

_COLOURS = dict(zip(("graphn", "rand", "neigh"), COLOURS, strict=False))
_DASHES = {"graphn": "-", "neigh": "--", "rand": "-."}

Estimate = tuple[float | None, float | None]  # a value, and the half width of its bar


def plot_hit_rates(trials: Sequence[Trial], path: Path) -> None:
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    for axes, subset in zip(figure.subplots(1, len(SUBSETS)), SUBSETS, strict=True):
        _draw_methods(axes, trials, [(trial.hit_rate[subset], trial.deviation[subset]) for trial in trials])
        axes.set_title(f"{subset.replace('_', '-')} test triplets", fontsize=11)
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    figure.axes[0].set_ylabel("hit rate, % (± deviation)")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    _save(figure, path)


def plot_plausibility(trials: Sequence[Trial], real: dict[str, Scores], path: Path) -> None:
    """The real subsets stand in a panel of their own, on the same scale, so that close ones stay legible."""
    figure = Figure(figsize=(9, 4), layout="constrained")
    perturbed, beside = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    _draw_methods(perturbed, trials, [_estimate(trial.plausibility) for trial in trials])
    perturbed.set_title("test graphs, all objects perturbed", fontsize=11)
    perturbed.set_ylabel("plausibility (mean logit, 95% interval)")
    means, margins = np.array([_estimate(scores) for scores in real.values()], dtype=float).T
    beside.errorbar(range(len(real)), means, margins, color=COLOURS[-1], fmt="s", capsize=3)
    beside.set_xticks(range(len(real)), [key.replace("_", "-") for key in real])
    beside.set_xlim(-0.5, len(real) - 0.5)
    beside.set_title("real test graphs", fontsize=11)
    figure.legend(*perturbed.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    _save(figure, path)


def _estimate(scores: Scores | None) -> Estimate:
    if scores is None:
        return None, None
    return scores.mean, None if scores.interval is None else (scores.interval[1] - scores.interval[0]) / 2


def _draw_methods(axes: Axes, trials: Sequence[Trial], estimates: Sequence[Estimate]) -> None:
    """GraphN as a curve over α. The other methods do not depend on it, and are level lines."""
    values, margins = np.array(estimates, dtype=float).T  # None becomes NaN, which is not drawn
    for method, colour in _COLOURS.items():
        rows = [row for row, trial in enumerate(trials) if trial.method == method]
        value, margin = values[rows], margins[rows]
        style: dict[str, Any] = {"color": colour, "linestyle": _DASHES[method], "label": TITLES[method]}
        if method == "graphn":
            axes.errorbar(range(len(rows)), value, margin, marker="o", capsize=3, **style)
            axes.set_xticks(range(len(rows)), [f"{trials[row].alpha:g}" for row in rows])
            axes.set_xlim(-0.4, len(rows) - 0.6)
        else:
            across = axes.get_xlim()
            axes.plot(across, value.repeat(2), **style)
            axes.fill_between(across, value - margin, value + margin, color=colour, alpha=0.12, linewidth=0)
    axes.set_xlabel("α")


def _save(figure: Figure, path: Path) -> None:
    for axes in figure.axes:
        axes.grid(axis="y", alpha=0.25)
    with atomic(path) as scratch:
        scratch.write_bytes(png_of(figure))
