"""Evaluating many runs under many corruptions, with each image's map computed once, and nothing done twice."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.errors import InputError
from graphs.images.reading import require_images, with_image_sizes
from graphs.support.console import note, progress
from perturb.corruptions import Corruption
from sgg.data.inputs import refuse_crowded
from sgg.evaluation.evaluate import match
from sgg.evaluation.recall import Recall
from sgg.features.photos import photo_digest
from sgg.prediction.stream import Assignment, stream_together
from sgg.runs.run import Run
from sgg.runs.tensors import read_tensors, write_tensors
from sgg.settings.choices import Task

BATCH_SIZE = 16


class Trial(NamedTuple):
    run: Run
    task: Task
    corruption: Corruption | None = None


class Trials:
    """Keeps each trial's matches in a file of `folder`, named after all that decides them."""

    def __init__(self, truth: GraphSet, folder: Path) -> None:
        refuse_crowded(truth.require_labels())
        self.truth = with_image_sizes(truth.without_false_relations())
        self.folder = folder
        self._digest = dataset_digest(self.truth)

    def complete(self, trials: Iterable[Trial]) -> None:
        """Carry out those that are not stored yet. Trials that need the same of the encoder share one pass."""
        passes: defaultdict[tuple[str, Corruption | None, str], list[Trial]] = defaultdict(list)
        first_detector: dict[str, str] = {}  # for each key of maps; trials that need no proposals join its pass
        for trial in sorted(trials, key=lambda trial: not _detector_key(trial)):  # those with a detector lead
            trial.run.predictor.require_task(trial.task)
            if trial.task != "predcls":
                require_images(self.truth, f"which {trial.task} needs")
            if self._path(trial).is_file():
                continue
            maps = " ".join(f"{part.key} {part.runtime}" for part in trial.run.predictor.encoder.yielding("map"))
            first_detector.setdefault(maps, _detector_key(trial))
            passes[maps, trial.corruption, _detector_key(trial) or first_detector[maps]].append(trial)
        for number, ((_, corruption, _), sharing) in enumerate(passes.items(), start=1):
            title = f"{corruption.name} at severity {corruption.severity}" if corruption else "clean images"
            note(f"pass {number}/{len(passes)}: {title}")
            self._one_pass(sharing, corruption, title)

    def recall(self, trial: Trial) -> Recall:
        """Of a trial that is complete."""
        try:
            stored, _ = read_tensors(self._path(trial))
        except InputError as error:
            raise InputError(f"{error}; delete it, and the same command makes it again") from None
        recall = Recall(self.truth)
        recall.ranks = stored["ranks"].long()
        recall.covered = stored.get("covered")
        return recall

    def hits(self, trials: Sequence[Trial], key: str) -> Tensor:
        """[E] in what share of these trials each true relation is found, under a key such as `ngR@50`."""
        row = 1 if key.startswith("ng") else 0  # of `Recall.ranks`
        most = int(key.partition("@")[2])
        return torch.stack([self.recall(trial).ranks[row] < most for trial in trials]).double().mean(dim=0)

    def _one_pass(self, trials: Sequence[Trial], corruption: Corruption | None, title: str) -> None:
        recalls = [Recall(self.truth) for _ in trials]
        assignments = [Assignment(trial.run.predictor, trial.task) for trial in trials]
        batches = stream_together(assignments, self.truth, batch_size=BATCH_SIZE, corruption=corruption)
        for predictions in progress(batches, title, total=-(-len(self.truth) // BATCH_SIZE)):
            for trial, recall, prediction in zip(trials, recalls, predictions, strict=True):
                match(recall, prediction, trial.task)
        for trial, recall in zip(trials, recalls, strict=True):
            covered = {} if recall.covered is None else {"covered": recall.covered}
            write_tensors(self._path(trial), {"ranks": recall.ranks.to(torch.uint8), **covered})

    def _path(self, trial: Trial) -> Path:
        corruption = trial.corruption and trial.corruption.key()
        key = json.dumps([self._digest, trial.run.digest, trial.task, corruption, _detector_key(trial)])
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.safetensors"


def dataset_digest(graphs: GraphSet) -> str:
    """Of the graphs and their images' content."""
    return hashlib.sha256((graphs.digest() + photo_digest(graphs)).encode()).hexdigest()


def _detector_key(trial: Trial) -> str:
    """Names the detector whose proposals the trial needs. It is empty if it needs none."""
    predictor = trial.run.predictor
    return predictor.encoder.detector.key if predictor.given(trial.task).boxes == "detector" else ""
