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
from sgg.features.photos import photo_digest, photos_of
from sgg.prediction.batches import encoded_batches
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
        self.truth, self.folder = with_image_sizes(truth), folder
        self._digest = dataset_digest(self.truth)

    def complete(self, trials: Iterable[Trial]) -> None:
        """Carry out those that are not stored yet."""
        passes: defaultdict[tuple[str, Corruption | None, str], list[Trial]] = defaultdict(list)
        detectors: dict[str, str] = {}  # trials without a detector join the first pass that has one
        for trial in sorted(trials, key=lambda trial: not trial.run.predictor.uses_detector(trial.task)):
            trial.run.predictor.require_task(trial.task)
            if trial.task != "predcls":
                require_images(self.truth, f"which {trial.task} needs")
            if not self._path(trial).is_file():
                stages = trial.run.predictor.source.encoder.stages(propose=False).values()
                backbone, own = (
                    " ".join(f"{stage.key} {stage.runtime}" for stage in stages),
                    _detector_key(trial.run, trial.task),
                )
                first = detectors.setdefault(backbone, own)
                passes[backbone, trial.corruption, own or first].append(trial)
        for number, ((_, corruption, _), sharing) in enumerate(passes.items(), start=1):
            title = f"{corruption.name} at severity {corruption.severity}" if corruption else "clean images"
            note(f"pass {number}/{len(passes)}: {title}")
            self._one_pass(sharing, corruption, title)

    def recall(self, trial: Trial) -> Recall:
        """Of a trial that is complete."""
        try:
            stored, recall = read_tensors(self._path(trial))[0], Recall(self.truth)
        except InputError as error:
            raise InputError(f"{error}; delete it, and the same command makes it again") from None
        recall.ranks, recall.covered = stored["ranks"].long(), stored.get("covered")
        return recall

    def hits(self, trials: Sequence[Trial], key: str) -> Tensor:
        """[E] in what share of these trials each true relation is found, under a key such as `ngR@50`."""
        row, most = int(key.startswith("ng")), int(key.partition("@")[2])
        return torch.stack([self.recall(trial).ranks[row] < most for trial in trials]).double().mean(dim=0)

    def _one_pass(self, trials: Sequence[Trial], corruption: Corruption | None, title: str) -> None:
        recalls, first, photos = [Recall(self.truth) for _ in trials], trials[0], photos_of(self.truth, corruption)
        long = {row for trial in trials for row in trial.run.predictor.panoramas(self.truth, photos)}
        plain, panoramas = [row for row in range(len(photos)) if row not in long], self.truth.select(sorted(long))
        batches = encoded_batches(
            self.truth.select(plain),
            [photos[row] for row in plain],
            first.run.predictor.source,
            batch_size=BATCH_SIZE,
            most_pairs=min(trial.run.predictor.network.most_pairs for trial in trials),
            propose=first.run.predictor.uses_detector(first.task),
        )
        for part, encoded in progress(batches, title, total=-(-len(plain) // BATCH_SIZE)):
            for (run, task, _), recall in zip(trials, recalls, strict=True):
                match(recall, run.predictor(part, encoded, task=task), task)
        for trial, recall in zip(trials, recalls, strict=True):
            if long:  # each run chooses its own windows
                for prediction in trial.run.predictor.stream(panoramas, task=trial.task, corruption=corruption):
                    match(recall, prediction, trial.task)
            covered = {} if recall.covered is None else {"covered": recall.covered}
            write_tensors(self._path(trial), {"ranks": recall.ranks.to(torch.uint8), **covered})

    def _path(self, trial: Trial) -> Path:
        run, task, corruption = trial
        options = (
            float(run.predictor.reweight),
            float(run.predictor.favour_unseen),
            run.predictor.debias,
            _detector_key(run, task),
        )
        key = json.dumps([self._digest, run.digest, task, corruption and corruption.key(), *options])
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.safetensors"


def dataset_digest(graphs: GraphSet) -> str:
    """Of the graphs and their images' content."""
    return hashlib.sha256((graphs.digest() + photo_digest(graphs)).encode()).hexdigest()


def _detector_key(run: Run, task: Task) -> str:
    return run.predictor.source.encoder.detector.key if run.predictor.uses_detector(task) else ""
