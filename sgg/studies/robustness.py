"""Runs on clean and corrupted images. For runs that trained on clean photos alone, this is Robo-SGG's Table 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import torch

from graphs.core.graph_set import GraphSet
from graphs.support.console import note
from perturb.corruptions import GROUPS, NAMES, SEVERITIES, Corruption
from perturb.oracle import UPPER_BOUND
from sgg.evaluation.recall import Scores
from sgg.runs.run import Run
from sgg.settings.choices import Task
from sgg.studies.bootstrap import Bootstrap
from sgg.studies.trials import Trial, Trials

COMPARED = ("R@50", "mR@50", "R@100", "mR@100")
DEGRADED_MARK = " (degraded copies)"  # after the name of a run that trained on them
DEGRADED_NOTE = (
    "Runs marked “degraded copies” trained on damaged photos, which resemble many of the corruptions. Their figures "
    "do not follow Robo-SGG's protocol, and cannot be compared with its Table 1. For that, train with "
    "--degraded-share 0, and from no run that had such copies."
)


@dataclass(frozen=True)
class Plan:
    tasks: Sequence[Task]
    averaged: Sequence[Corruption]  # those of the corruption mean
    measured: Sequence[Corruption]  # those, and the other severities of the curves

    @classmethod
    def of(
        cls, tasks: Sequence[Task], names: Sequence[str], severities: Sequence[int], curves: Sequence[str], seed: int
    ) -> "Plan":
        """With no corruption, severity or curve given: all 20 at severity 5, and the curve of Gaussian noise."""
        curves = curves if names or severities or curves else ["gaussian_noise"]
        averaged = [Corruption(name, severity, seed) for name in names or NAMES for severity in severities or [5]]
        further = [Corruption(name, severity, seed) for name in curves for severity in SEVERITIES]
        return cls(*(list(dict.fromkeys(items)) for items in (tasks, averaged, averaged + further)))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Robustness:
    """`measure` gives what `robustness --json` prints."""

    runs: Sequence[tuple[str, Run]]  # with their names
    plan: Plan
    trials: Trials
    dataset: GraphSet  # with all its splits, for `Run.for_dataset`
    seed: int = 0

    def measure(self) -> dict[str, Any]:
        plan = self.plan
        for (_, task), run in self._with_names.items():
            run.note_lacking_names(self.trials.truth, [task])
        self.trials.complete(
            self._trial(run, task, corruption)
            for corruption in (None, *plan.measured)
            for run, task in self._with_names
        )
        if len(self.runs) > 1:
            note("Drawing the bootstrap intervals")
        averaged = [{"name": corruption.name, "severity": corruption.severity} for corruption in plan.averaged]
        return {"seed": self.seed, "averaged": averaged, "runs": [self._of_run(*entry) for entry in self.runs]}

    @cached_property
    def _with_names(self) -> dict[tuple[Run, Task], Run]:
        """Each run with the names that `evaluate` would have it choose among."""
        return {(run, task): run.for_dataset(self.dataset, task) for _, run in self.runs for task in self.plan.tasks}

    def _trial(self, run: Run, task: Task, corruption: Corruption | None) -> Trial:
        return Trial(self._with_names[run, task], task, corruption)

    def _of_run(self, name: str, run: Run) -> dict[str, Any]:
        scores = {
            corruption: {task: self._scores(self._trial(run, task, corruption)) for task in self.plan.tasks}
            for corruption in (None, *self.plan.measured)
        }

        def mean_over(corruptions: Sequence[Corruption]) -> dict[Task, Scores]:
            return {task: _mean([scores[item][task] for item in corruptions]) for task in self.plan.tasks}

        by_corruption: dict[str, dict[str, Any]] = {}
        for corruption in sorted(
            self.plan.measured, key=lambda item: ((*NAMES, item.name).index(item.name), item.severity)
        ):
            by_corruption.setdefault(corruption.name, {})[str(corruption.severity)] = scores[corruption]
        groups = {group: [item for item in self.plan.averaged if item.group == group] for group in GROUPS}
        return {
            "run": name,
            "degraded_copies": run.description.saw_degraded_copies,
            **({"upper_bound": UPPER_BOUND} if run.description.saw_test_labels else {}),
            "clean": scores[None],
            "corrupted": mean_over(self.plan.averaged),
            "gain": self._gains(run, self.plan.averaged),
            "by_group": {group: mean_over(members) for group, members in groups.items() if members},
            "by_corruption": by_corruption,
        }

    def _scores(self, trial: Trial) -> Scores:
        recall = self.trials.recall(trial)
        return recall.overall() | recall.coverage()

    def _gains(self, run: Run, corruptions: Sequence[Corruption]) -> dict[str, Any] | None:
        """Over the first run's corruption mean: in `points` with their `interval`, and `relative`, in percent."""
        first = self.runs[0][1]
        if run is first:
            return None
        gains: dict[str, Any] = {task: {} for task in self.plan.tasks}
        for task, key in ((task, key) for task in self.plan.tasks for key in COMPARED):
            hits = self.trials.hits([self._trial(run, task, item) for item in corruptions], key)
            base = self.trials.hits([self._trial(first, task, item) for item in corruptions], key)
            bootstrap = self._bootstraps[key.startswith("m")]
            points, *interval = bootstrap.difference({0: hits}, {0: base})
            level = bootstrap.recall(base).item()
            relative = 100 * points / level if level else None
            gains[task][key] = {"points": points, "interval": interval, "relative": relative}
        return gains

    @cached_property
    def _bootstraps(self) -> list[Bootstrap]:
        everything = torch.ones_like(self.trials.truth.edge_type, dtype=torch.bool)
        return [Bootstrap(self.trials.truth, everything, mean_recall=mean, seed=self.seed) for mean in (False, True)]


def _mean(scores: Sequence[Any]) -> Any:
    """Key by key. Counts are the same in all."""
    if isinstance(scores[0], dict):
        return {key: _mean([entry[key] for entry in scores]) for key in scores[0]}
    return fmean(scores) if isinstance(scores[0], float) else scores[0]
