"""Hit rates and plausibility of Rand, Neigh, and GraphN at each α."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.support.console import progress
from perturb.factory import make_perturbation
from perturb.graphn import GraphN
from perturb.hit_rate import SUBSETS, hit_rates
from perturb.methods import TITLES, Method
from plausibility.language_model import LanguageModel
from plausibility.scores import Scores, score_graphs
from plausibility.settings import Settings


@dataclass
class Trial:
    """One method at one α, and what has been measured of it. Rates are in percent."""

    method: Method
    alpha: float | None
    hit_rate: dict[str, float | None]  # the mean over seeds
    deviation: dict[str, float | None]
    no_candidate: float | None  # how often GraphN's step 3 found nothing
    plausibility: Scores | None = None

    @property
    def name(self) -> str:
        return TITLES[self.method] + ("" if self.alpha is None else f", α = {self.alpha:g}")

    def summary(self) -> dict[str, Any]:
        return vars(self) | {"plausibility": self.plausibility and self.plausibility.summary()}


def measure_hit_rates(
    dataset: GraphSet, vectors: Tensor, *, alphas: Sequence[float], fraction: float, seeds: Sequence[int]
) -> list[Trial]:
    """Perturb the training split once for each seed, as training would (the paper's Figure 6)."""
    train = dataset.require_split("train")
    plan: list[tuple[Method, float | None]] = [("rand", None), ("neigh", None)]
    plan += [("graphn", alpha) for alpha in sorted(set(alphas))]
    trials = []
    for method, alpha in progress(plan, "Perturbing"):
        perturbation = make_perturbation(method, dataset, vectors=vectors, fraction=fraction, alpha=alpha or 0)
        runs = []
        for seed in seeds:
            perturbation.reseed(seed)
            runs.append(hit_rates(perturbation.apply(train), dataset))
        rates = {name: [rate for run in runs if (rate := run[name]) is not None] for name in SUBSETS}
        trials.append(
            Trial(
                method,
                alpha,
                hit_rate={name: fmean(values) if values else None for name, values in rates.items()},
                deviation={name: stdev(values) if len(values) > 1 else None for name, values in rates.items()},
                no_candidate=perturbation.empty_rate if isinstance(perturbation, GraphN) else None,
            )
        )
    return trials


def measure_plausibility(
    trial: Trial, dataset: GraphSet, vectors: Tensor, model: LanguageModel, settings: Settings
) -> Scores:
    """Score the test graphs with all of their nodes perturbed (the paper's Figure 9)."""
    perturbation = make_perturbation(
        trial.method, dataset, vectors=vectors, fraction=1, alpha=trial.alpha or 0, seed=settings.seed
    )
    return score_graphs(perturbation.apply(dataset.require_split("test")), model, settings, name=trial.name)
