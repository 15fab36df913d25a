"""The judge's place in `train`: which graphs it gets, and where it is stored."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import torch

from graphs.core.graph_set import GraphSet
from graphs.datasets.fingerprints import Fingerprints
from graphs.errors import InputError
from graphs.support.files import atomic_folder
from sgg.data.inputs import refuse_crowded
from sgg.features.photos import with_usable_images
from sgg.prediction.predictor import Predictor
from sgg.runs.folder import RunFolder
from sgg.runs.run import load
from sgg.runs.tensors import read_tensors, write_tensors
from sgg.settings.model_table import model_class
from sgg.settings.settings import Settings
from sgg.training.judging.lessons import lists_claims
from sgg.training.judging.train import TrainedJudge, train_judge
from sgg.training.transfer import Parent

MOST_CORRECTIONS = 200  # so few claims would only make a relation model forget
_JUDGE_SETTINGS = ("seed", "judge_steps", "vectors", "automatic")


def are_corrections(datasets: Sequence[GraphSet], parent: Parent | None, settings: Settings) -> bool:
    """Whether these are a few verdicts on a run's answers, from which its judge alone should learn."""
    if parent is None or not parent.folder.judge.exists() or _changed_settings(parent, settings):
        return False
    if "epochs" not in settings.automatic and "epochs" in parent.description.settings.automatic:
        return False  # whoever sets the epochs wants the relation model to train
    claims = sum(len(dataset.holds) for dataset in datasets)
    return claims <= MOST_CORRECTIONS and all(map(lists_claims, datasets))


@dataclass(frozen=True)
class JudgeStage:
    """Call it with the finished relation model, to train the judge and write it into a run.

    Attributes:
        datasets: The training and validation graphs of each, with their false relations.
        teach_relations: For each, whether the relation model trains on it too.
    """

    datasets: list[GraphSet]
    teach_relations: list[bool]
    settings: Settings

    @classmethod
    def of(cls, datasets: Sequence[GraphSet], teach_relations: Sequence[bool], settings: Settings) -> "JudgeStage":
        """What would make the judge's training fail is refused now, before the relation model's."""
        checked = []
        for dataset in datasets:
            seen = dataset.in_split("train", "val").require_labels()
            refuse_crowded(seen)
            # Its vocabulary must not keep the names that only the test split has.
            checked.append(with_usable_images(seen.in_vocabulary(seen.used_vocabulary())))
        return cls(checked, list(teach_relations), settings)

    def __call__(self, predictor: Predictor, folder: RunFolder) -> None:
        """`folder` has the relation model's fingerprints, and the parent's judge as its `start_judge`."""
        datasets = _without_trained_validation(self.datasets)
        of_relation_model = folder.fingerprints(folder.description())
        is_familiar = []
        judge_fingerprints = folder.start_judge.joined_with(Fingerprints([], []))
        for dataset, teaches_relations in zip(datasets, self.teach_relations, strict=True):
            is_known = (
                torch.ones(len(dataset), dtype=torch.bool)
                if teaches_relations
                else of_relation_model.recognises(dataset)
            )
            is_trained_on = is_known & dataset.split_mask("train")
            is_familiar.append(is_trained_on)
            # A further dataset's validation graphs are new to the relation model, even if it trains on that dataset.
            judge_fingerprints = judge_fingerprints.joined(Fingerprints.of(dataset[~is_trained_on]))

        parent = None
        if folder.start_judge.exists():
            parent = TrainedJudge(folder.start_judge.read(), read_tensors(folder.start_judge.memory)[0])
        embedded = lru_cache(maxsize=4)(partial(predictor.knowledge.embedded, source=self.settings.vectors))
        plain = Predictor(predictor.network, predictor.knowledge, predictor.source)
        plain = replace(plain, embed=lambda names: embedded(tuple(names)))
        trained = train_judge(datasets, is_familiar, plain, self.settings, parent)

        if folder.is_replaced():
            raise InputError(f"another command has replaced the run in {folder.path}, so this one stops")
        write_tensors(folder.judge.memory, trained.memory)
        write_tensors(folder.judge.fingerprints, judge_fingerprints.tensors())
        folder.judge.write(trained.judge)


def _without_trained_validation(datasets: list[GraphSet]) -> list[GraphSet]:
    """Drop the validation graphs of a further dataset that any dataset trains on. They would spoil the calibration."""
    first, *others = datasets
    if all(other.split_mask("train").all() for other in others):
        return datasets
    trained = Fingerprints.of(GraphSet.concatenate([dataset.in_split("train") for dataset in datasets]))
    kept = [first]
    for other in others:
        is_validation = ~other.split_mask("train")
        kept.append(other[~is_validation.masked_scatter(is_validation, trained.recognises(other[is_validation]))])
    return kept


def train_judge_alone(
    datasets: Sequence[GraphSet],
    out: RunFolder,
    parent: Parent,
    settings: Settings,
    device: torch.device,
    *,
    force: bool,
) -> None:
    """Write a copy of the parent, whose judge has learned from the datasets. Its names and scores stay the same."""
    model = model_class(parent.description.settings.model)
    if not model.has_judge:
        raise InputError(f"{parent.folder.path} has the model {settings.model}, which can have no judge")
    changed = _changed_settings(parent, settings)
    if changed:
        raise InputError(f"--judge-only keeps the run's settings, so it cannot change {', '.join(changed)}")
    if settings.judge_steps == 0:
        raise InputError("--judge-only trains a judge, so judge_steps cannot be 0")
    if not parent.folder.is_finished():
        raise InputError(f"{parent.folder.path} has not finished its training; `train --resume` goes on")
    stage = JudgeStage.of(datasets, [False] * len(datasets), settings)
    predictor = load(parent.folder.path, device=device, model=model).predictor

    with atomic_folder(out.path, force=force, inputs=parent.folder.files(), last="run.json") as scratch:
        for file in parent.folder.files():
            copy = scratch / file.relative_to(parent.folder.path)
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(file, copy)
        draft = RunFolder(scratch)
        draft.write_description(parent.description.of_copy(parent.folder.weights_digest(), settings.judge_steps))
        draft.inherit_judge(parent.folder)
        stage(predictor, RunFolder(scratch))
        draft.finish()
        if not out.is_replaced():  # or else another command's run stays, and this one is kept beside it
            out.remove_results()


def _changed_settings(parent: Parent, settings: Settings) -> list[str]:
    """Those that differ from the parent's, and that the judge does not read."""
    before = parent.description.handed_down.portable()
    return [
        name
        for name, value in settings.portable()
        if name not in (*_JUDGE_SETTINGS, *settings.automatic) and value != getattr(before, name)
    ]
