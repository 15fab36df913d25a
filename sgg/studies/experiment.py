"""Training and evaluating what an experiment still lacks."""

import hashlib
import json
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from filelock import FileLock
from torch import Tensor

from graphs.console import note, some
from graphs.errors import InputError
from graphs.file_names import safe_stems
from graphs.files import write_text
from graphs.graph_set import GraphSet
from graphs.images import with_image_sizes
from graphs.splits import with_validation
from graphs.triplets import seen_counts, shot_masks
from sgg.choices import Device
from sgg.features.backbone import Backbone, Framing
from sgg.features.pretrained import content_digest
from sgg.run_folder import RunFolder
from sgg.runs import Run, load
from sgg.settings import Settings
from sgg.studies.bootstrap import Bootstrap, Difference
from sgg.studies.experiment_file import Evaluation, Variant
from sgg.studies.fidelity import Fidelity, mean_score
from sgg.studies.trials import Trial, Trials, dataset_digest
from sgg.training.checks import require_trainable
from sgg.training.train import train

Role = tuple[int, bool]  # a run's seed, and whether it is the one for SGDet
_BYTES_HELD = 8e9


@dataclass
class Cell:
    """One variant under one evaluation."""

    values: dict[int, float] = field(default_factory=dict)  # by seed
    hits: dict[int, Tensor] = field(default_factory=dict)
    coverage: list[dict[str, float]] = field(default_factory=list)  # in SGDet, of each seed and corruption
    difference: Difference | None = None


@dataclass
class Row:
    cells: dict[str, Cell]
    minutes: float | None  # of training one seed, where no run was interrupted
    is_upper_bound: bool


class Laboratory:
    """A folder of runs and stored matches. Each is named after all that decides it, so experiments may share them."""

    def __init__(self, dataset: GraphSet, folder: Path, *, split: str, device: Device = "auto") -> None:
        self.dataset, self.folder, self.split, self.device = with_validation(dataset), folder, split, device
        self.trials = Trials(self.dataset.require_split(split), folder / "matches")
        self._digest = dataset_digest(with_image_sizes(self.dataset))
        counts = seen_counts(self.dataset, split)
        self._subsets = shot_masks(counts.of_relations(self.trials.truth)) if counts else {}
        self._subsets["all"] = self.trials.truth.edge_type >= 0

    def run(self, variants: Mapping[str, Variant]) -> dict[str, Row]:
        for name, variant in variants.items():
            settings = variant.settings
            try:
                require_trainable(settings, Backbone(settings.backbone, Framing(settings.image_side)), has_parent=False)
            except InputError as error:
                raise InputError(f"variant {name!r}: {error}") from None
        folders = {name: self._folders(name, variant) for name, variant in variants.items()}
        rows: dict[str, Row] = {}
        for names in _fitting_together(folders):
            note(f"Evaluating {some(names)}")
            runs = {name: self._loaded(folders[name], variants[name]) for name in names}
            trials = {name: _trials(runs[name], variants[name]) for name in names}
            self.trials.complete(
                dict.fromkeys(trial for row in trials.values() for cell in row.values() for trial in cell)
            )
            rows |= {name: self._row(variants[name], runs[name], trials[name]) for name in names}
            del runs, trials  # before the next are loaded
        for name, variant in variants.items():
            base = rows[variant.baseline].cells if variant.baseline in rows and variant.baseline != name else {}
            for key, cell in rows[name].cells.items():
                if cell.hits and key in base:
                    cell.difference = self._bootstrap(variant.evaluations[key]).difference(cell.hits, base[key].hits)
        return rows

    def _folders(self, name: str, variant: Variant) -> dict[Role, Path]:
        folders = {}
        for seed in variant.seeds:
            settings = variant.settings.updated({"seed": seed})
            folders[seed, False] = folders[seed, True] = self._trained(name, settings)
            if settings.task != "sgdet" and any(at.task == "sgdet" for at in variant.evaluations.values()):
                tuned = settings.updated({"task": "sgdet"})
                folders[seed, True] = self._trained(f"{name} sgdet", tuned, folders[seed, False])
        return folders

    def _loaded(self, folders: dict[Role, Path], variant: Variant) -> dict[Role, Run]:
        options: dict[str, Any] = {"device": self.device, "reweight": variant.reweight, "debias": variant.debias}
        runs = {folder: load(folder, **options) for folder in dict.fromkeys(folders.values())}
        return {role: runs[folder] for role, folder in folders.items()}

    def _row(self, variant: Variant, runs: dict[Role, Run], trials: dict[tuple[str, int], list[Trial]]) -> Row:
        cells = {key: Cell() for key in variant.evaluations}
        for key, evaluation in variant.evaluations.items():
            for seed in variant.seeds:
                if evaluation.measure == "fidelity":
                    scores = Fidelity.of(runs[seed, False], self.dataset, split=self.split).scores()["node"]
                    value = mean_score(scores["fake_test" if evaluation.subset == "all" else "fake_zero_shot"])
                    cells[key].values |= {} if value is None else {seed: 100 * value}
                elif self._subsets[evaluation.subset].any():
                    self._fill(cells[key], seed, evaluation, trials[key, seed])
        clocks = [_clock(runs[seed, False].folder.path) for seed in variant.seeds]
        timed = [json.loads(path.read_bytes()) for path in clocks if path.is_file()]
        return Row(cells, fmean(timed) / 60 if timed else None, variant.settings.augment == "oracle")

    def _fill(self, cell: Cell, seed: int, evaluation: Evaluation, trials: list[Trial]) -> None:
        cell.hits[seed] = self.trials.hits(trials, evaluation.measure)
        cell.values[seed] = self._bootstrap(evaluation).recall(cell.hits[seed]).item()
        if evaluation.task == "sgdet":
            cell.coverage += [self.trials.recall(trial).coverage()["coverage"] for trial in trials]

    def _bootstrap(self, evaluation: Evaluation) -> Bootstrap:
        return Bootstrap(self.trials.truth, self._subsets[evaluation.subset], mean_recall="mR" in evaluation.measure)

    def _trained(self, name: str, settings: Settings, parent: Path | None = None) -> Path:
        """The folder of the finished run with these settings. Processes may share the laboratory."""
        local = [content_digest(path) for path in settings.local_sources().values()]
        key = f"{self._digest} {settings.portable().model_dump_json()} {local} {parent and parent.name[-12:]}"
        digest, runs = hashlib.sha256(key.encode()).hexdigest()[:12], self.folder / "runs"
        runs.mkdir(parents=True, exist_ok=True)
        with FileLock(runs / f".{digest}.lock"):
            folder = next(runs.glob(f"*-{digest}"), runs / f"{safe_stems([name])[0]}-{settings.seed}-{digest}")
            if len(RunFolder(folder).history()) < settings.epochs:
                note(f"Training {name}, seed {settings.seed}")
                is_whole, started = not folder.exists(), time.perf_counter()
                train(self.dataset, folder, settings, start_from=parent, resume=True, device=self.device)
                if is_whole:
                    write_text(_clock(folder), f"{time.perf_counter() - started:.1f}\n")
        return folder


def _clock(run: Path) -> Path:
    return run.with_name(f"{run.name}.seconds")


def _trials(runs: dict[Role, Run], variant: Variant) -> dict[tuple[str, int], list[Trial]]:
    """By evaluation and seed."""
    return {
        (key, seed): [Trial(runs[seed, at.task == "sgdet"], at.task, corruption) for corruption in at.conditions()]
        for key, at in variant.evaluations.items()
        for seed in variant.seeds
        if at.measure != "fidelity"
    }


def _fitting_together(folders: dict[str, dict[Role, Path]]) -> list[list[str]]:
    """Groups of variants whose runs are held at once, and so share the backbone's passes."""
    groups: list[list[str]] = []
    held = math.inf
    for name, its in folders.items():
        size = sum(RunFolder(folder).weights.stat().st_size for folder in set(its.values()))
        if held + size > _BYTES_HELD:
            groups.append([])
            held = 0
        groups[-1].append(name)
        held += size
    return groups
