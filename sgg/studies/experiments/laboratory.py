"""Training and evaluating what an experiment still lacks."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.triplets import shot_masks
from graphs.datasets.counts import seen_counts
from graphs.datasets.fingerprints import Fingerprints
from graphs.datasets.splits import with_validation
from graphs.errors import DivergedError, InputError
from graphs.images.reading import with_image_sizes
from graphs.support.console import note, some
from graphs.support.file_names import safe_stems
from graphs.support.files import write_text
from graphs.support.locks import lock
from graphs.text.word_vectors import embed_names
from sgg.evaluation.leaks import unseen
from sgg.features.encoder import Encoder
from sgg.features.pretrained import Pretrained, content_digest
from sgg.runs.folder import RunFolder
from sgg.runs.run import Run, load
from sgg.settings.choices import Device
from sgg.settings.model_table import model_class
from sgg.settings.settings import Settings
from sgg.studies.bootstrap import Bootstrap, Difference
from sgg.studies.experiments.file import Evaluation, Variant
from sgg.studies.fidelity import Fidelity, capped_mean
from sgg.studies.trials import Trial, Trials, dataset_digest
from sgg.training.batches.mixture import Mixture, without_held_out
from sgg.training.batches.schedule import Schedule
from sgg.training.checks import require_trainable, training_graphs
from sgg.training.origin import Origin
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
    saw_degraded_copies: bool = False
    failure: str | None = None  # why it has no cells


@dataclass(frozen=True)
class HeldOut:
    """The graphs that are scored."""

    truth: GraphSet
    subsets: dict[str, Tensor]  # [E] which relations each one counts
    description: str

    def bootstrap(self, evaluation: Evaluation) -> Bootstrap:
        return Bootstrap(self.truth, self.subsets[evaluation.subset], mean_recall="mR" in evaluation.measure)

    def score(self, rows: dict[str, Row], variants: Mapping[str, Variant]) -> dict[str, Row]:
        """Fill in the recalls and differences that follow from the cells' hits."""
        for name, variant in variants.items():
            base = rows[variant.baseline].cells if variant.baseline in rows and variant.baseline != name else {}
            for key, cell in rows[name].cells.items():
                evaluation = variant.evaluations[key]
                if cell.hits and self.subsets[evaluation.subset].any():
                    bootstrap = self.bootstrap(evaluation)
                    cell.values = {seed: bootstrap.recall(hits).item() for seed, hits in cell.hits.items()}
                    cell.difference = bootstrap.difference(cell.hits, base[key].hits) if key in base else None
        return rows


class Laboratory:
    """A folder of runs and stored matches. Each is named after all that decides it, so experiments may share them.

    Args:
        others: Further datasets to train on.
        validate: Keep each run's best epoch on the validation split, and not its last.
    """

    def __init__(
        self,
        dataset: GraphSet,
        folder: Path,
        *,
        split: str,
        others: Sequence[GraphSet] = (),
        validate: bool = True,
        device: Device = "auto",
    ) -> None:
        self.dataset, self.folder, self.split, self.device = with_validation(dataset), folder, split, device
        scored = unseen(self.dataset.require_split(split), [lambda: Fingerprints.of(dataset.in_split("train", "val"))])
        self.trials, self._validate = Trials(scored, folder / "matches"), validate
        self._datasets = [self.dataset, *others]
        self._others = without_held_out(self.dataset, others)
        self._digests = [dataset_digest(with_image_sizes(part)) for part in self._datasets]
        truth, counts = self.trials.truth, seen_counts(Mixture.of(self.dataset, self._others).graphs, split)
        subsets = (shot_masks(counts.of_relations(truth)) if counts else {}) | {"all": truth.edge_type >= 0}
        self.held_out = HeldOut(truth, subsets, f"the {len(truth):,} images of the {split} split")

    def run(self, variants: Mapping[str, Variant]) -> dict[str, Row]:
        return self.held_out.score(self.measure(variants), variants)

    def measure(self, variants: Mapping[str, Variant]) -> dict[str, Row]:
        """Rows whose cells have their hits, and no recall yet."""
        _require_runnable(variants, len(self._datasets))
        folders, rows = {}, {}
        for name, variant in variants.items():
            try:
                folders[name] = self._folders(name, variant)
            except DivergedError as error:  # a finding about one variant, which must not cost the others their night
                note(f"variant {name!r} is left out: {error}")
                rows[name] = Row({}, minutes=None, is_upper_bound=False, failure=str(error))
        for names in _fitting_together(folders):
            note(f"Evaluating {some(names)}")
            runs = {name: self._loaded(folders[name], variants[name]) for name in names}
            trials = {name: _trials(runs[name], variants[name]) for name in names}
            self.trials.complete(
                dict.fromkeys(trial for row in trials.values() for cell in row.values() for trial in cell)
            )
            rows |= {name: self._row(variants[name], runs[name], trials[name]) for name in names}
            del runs, trials  # before the next are loaded
        return {name: rows[name] for name in variants}

    def _folders(self, name: str, variant: Variant) -> dict[Role, Path]:
        folders, length = {}, {}
        if variant.updates_of:
            own, other = self._schedule(variant), self._schedule(variant.updates_of)
            length = {"epochs": math.ceil(other.settings.epochs * other.steps_per_epoch / own.steps_per_epoch)}
        for seed in variant.seeds:
            settings = variant.settings.updated({"seed": seed, **length})
            folders[seed, False] = folders[seed, True] = self._trained(name, settings, variant.datasets)
            if settings.task != "sgdet" and variant.evaluates_sgdet and _encoder(settings).yields("proposals"):
                tuned = settings.updated({"task": "sgdet"})
                folders[seed, True] = self._trained(f"{name} sgdet", tuned, variant.datasets, folders[seed, False])
        return folders

    def _schedule(self, variant: Variant) -> Schedule:
        mixture = Mixture.of(self.dataset, [self.dataset, *self._others][1 : variant.datasets])
        training = training_graphs(mixture.graphs)
        return Schedule(training, Origin(RunFolder("")).fitted(variant.settings, training), mixture.visits(training))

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
                    fakes = "fake_test" if evaluation.subset == "all" else "fake_zero_shot"
                    value = capped_mean(scores[fakes])
                    cells[key].values |= {} if value is None else {seed: 100 * value}
                else:
                    self._fill(cells[key], seed, evaluation, trials[key, seed])
        clocks = [_clock(runs[seed, False].folder.path) for seed in variant.seeds]
        timed = [json.loads(path.read_bytes()) for path in clocks if path.is_file()]
        return Row(
            cells,
            minutes=fmean(timed) / 60 if timed else None,
            is_upper_bound=variant.settings.perturbation == "oracle",
            saw_degraded_copies=any(run.description.saw_degraded_copies for run in runs.values()),
        )

    def _fill(self, cell: Cell, seed: int, evaluation: Evaluation, trials: list[Trial]) -> None:
        cell.hits[seed] = self.trials.hits(trials, evaluation.measure)
        if evaluation.task == "sgdet":
            cell.coverage += [self.trials.recall(trial).coverage()["coverage"] for trial in trials]

    def _trained(self, name: str, settings: Settings, datasets: int | None, parent: Path | None = None) -> Path:
        """The folder of the finished run with these settings. Processes may share the laboratory."""
        local = [content_digest(path) for path in settings.local_sources().values()]
        data = " ".join(self._digests[:datasets])
        # An experiment measures recall, which no judge changes.
        settings = settings.updated({"judge_steps": 0})
        described = settings.portable().model_dump_json(exclude={"judge_steps"})
        key = data, self._validate, described, local, parent and parent.name[-12:]
        digest, runs = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:12], self.folder / "runs"
        runs.mkdir(parents=True, exist_ok=True)
        with lock(runs / f".{digest}.lease"):
            folder = next(runs.glob(f"*-{digest}"), runs / f"{safe_stems([name])[0]}-{settings.seed}-{digest}")
            if not RunFolder(folder).is_finished():
                note(f"Training {name}, seed {settings.seed}")
                is_whole = not folder.exists()
                options: dict[str, Any] = {"start_from": parent, "validate": self._validate, "device": self.device}
                seconds = train(self._datasets[:datasets], folder, settings, resume=True, **options)
                if is_whole:
                    write_text(_clock(folder), f"{seconds:.1f}\n")
        return folder


def _require_runnable(variants: Mapping[str, Variant], datasets: int) -> None:
    """A mistyped model or file in the last variant must not wait for the hours that the others train."""
    # Variants share their sources, so each is tried once. A revision is found without fetching the weights.
    require_model = cache(lambda name: Pretrained(name).revision)
    require_vectors = cache(lambda source: embed_names([], source, optional=["thing"]))
    for name, variant in variants.items():
        settings = variant.settings
        try:
            if (wanted := max(its.datasets or 0 for its in (variant, variant.updates_of or variant))) > datasets:
                raise InputError(f"it needs {wanted} datasets, and has {datasets}; repeat --data")
            encoder = _encoder(settings)
            require_trainable(settings, encoder, has_parent=False)
            require_model(settings.backbone)
            if variant.evaluates_sgdet and not model_class(settings.model).finds_boxes:
                require_model(settings.detector)
            require_vectors(settings.vectors)
        except InputError as error:
            raise InputError(f"variant {name!r}: {error}") from None


def _encoder(settings: Settings) -> Encoder:
    return Origin(RunFolder("")).encoder(settings, torch.device("cpu"))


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
