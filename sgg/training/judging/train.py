"""Putting the judge's training together. It follows that of the relation model, whose beliefs it reads."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.errors import InputError
from graphs.support.console import note
from sgg.features.photos import photos_of
from sgg.judge.evidence import Evidence
from sgg.judge.judge import NOT_CALIBRATED, Ensemble, Judge, JudgeShape
from sgg.judge.lexicon import Lexicon
from sgg.prediction.predictor import Predictor
from sgg.settings.settings import Settings
from sgg.training.batches.schedule import derived_seed
from sgg.training.judging.fitting import BATCH_SIZE, calibrate, fit, logits_of
from sgg.training.judging.lessons import Kind, Lessons, Material, Rows, claim_lessons, name_lessons, scenes_of
from sgg.training.judging.memory import as_answered_by, memory_tensors, remembered

_RATE = 4e-3
_ADAPTING_RATE = 1e-3
_EPOCHS = 8  # over the judged claims
_NAME_EPOCHS = 6
_LESSONS_FOR_FULL_FREEDOM = 10_000  # with fewer, a parent's judge changes less: see `fit`
_LEAST_FREEDOM = 0.1
_MOST_DOUBT = 0.25
_FEWEST_STEPS = 300
_MOST_STEPS = 6000
_FEWEST_FALSE_CLAIMS = 20  # with fewer, nearly all that it knows to be false was derived


class TrainedJudge(NamedTuple):
    judge: Judge
    memory: dict[str, Tensor]  # see memory.py


def train_judge(
    datasets: Sequence[GraphSet],
    is_familiar: Sequence[Tensor],
    predictor: Predictor,
    settings: Settings,
    parent: TrainedJudge | None,
) -> TrainedJudge:
    """Train a new judge, or adapt the parent's.

    Args:
        datasets: The training and validation graphs of each, with their false relations.
        is_familiar: For each dataset, which of its graphs the relation model has trained on.
        predictor: With the finished relation model. It must be able to `embed` names.
    """
    generator = torch.Generator().manual_seed(derived_seed(settings.seed, "claims"))
    material = Material.of(datasets, is_familiar, generator)
    token_width = _token_width(material.graphs, predictor)
    if parent and token_width and not (parent.judge.shape.token_width or parent.judge.shape.is_calibrated):
        parent = None  # it has learned nothing that cannot be derived again, and could never read these photos
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(derived_seed(settings.seed, "judge"))
        judge = starting_judge(material, predictor, parent.judge if parent else None)
        old_claims, old_names = remembered(parent.memory) if parent else (None, None)

        scenes = scenes_of(material.graphs, predictor, judge.shape)
        claims = claim_lessons(material, scenes, judge.lexicon, generator)
        if not len(claims) and parent is None:
            raise InputError(f"{material.graphs.source} has no relations, and no pair of objects, to teach a judge")
        claims = teach_claims(judge, claims, old_claims, settings.judge_steps)
        names = None
        if judge.shape.token_width and any(material.graphs.image_path):
            names = name_lessons(material, predictor, judge.shape, generator)
            names = teach(judge.names, names, old_names, settings.judge_steps)
        elif old_names is not None:
            names = as_answered_by(judge.names.logits, old_names)
        memory = memory_tensors(claims, names)
    if not judge.shape.is_calibrated:
        note(f"the run can answer questions, but {NOT_CALIBRATED}")
    elif judge.claims.calibration.line.tolist() == [1, 0]:
        note("too few validation claims are true and false to calibrate the judge on, so it may be overconfident")
    return TrainedJudge(judge, memory)


def starting_judge(material: Material, predictor: Predictor, parent: Judge | None) -> Judge:
    """A judge whose lexicon has the material's predicates. It starts with whatever its parent has learned."""
    lexicon = (parent.lexicon if parent else Lexicon()).extended(material.examples())
    is_judged_false = (material.kinds == Kind.JUDGED) & ~material.graphs.holds
    shape = JudgeShape(
        vector_width=predictor.knowledge.vectors.size(1),
        token_width=parent.shape.token_width if parent else _token_width(material.graphs, predictor),
        lexicon=lexicon,
        is_calibrated=int(is_judged_false.sum()) >= _FEWEST_FALSE_CLAIMS or bool(parent and parent.shape.is_calibrated),
    )
    judge = Judge(shape).eval()
    assert predictor.embed is not None
    first_new = len(parent.lexicon.actions) if parent else 1
    if lexicon.actions[first_new:]:
        for member in judge.claims.members:
            member.predicates.action_vectors[first_new:] = predictor.embed(lexicon.actions[first_new:])
    if parent:
        weights = judge.state_dict()
        for name, inherited in parent.state_dict().items():
            weights[name][: len(inherited)] = inherited  # new actions and places follow the parent's
    return judge


def teach_claims(
    judge: Judge, lessons: Lessons[Evidence], memory: Evidence | None, steps: int | None
) -> Lessons[Evidence]:
    """`teach`, and then calibrate the answers to questions on the validation claims that were posed."""
    training = teach(judge.claims, lessons, memory, steps)
    posed = lessons.where(lessons.is_validation & (lessons.kind == Kind.POSED))
    calibrate(judge.question_calibration, judge.claims.calibration(logits_of(judge.claims.logits, posed)), posed.truth)
    return training


def teach(ensemble: Ensemble, lessons: Lessons[Rows], memory: Rows | None, steps: int | None) -> Lessons[Rows]:
    """Fit and calibrate an ensemble. Returns what it has trained on, with its parent's `memory`."""
    training = lessons.where(~lessons.is_validation)
    steps = steps or _steps(training)
    freedom = 1.0
    if memory is not None:
        stated = int((training.kind != Kind.DERIVED).sum())
        freedom = min(1, max(_LEAST_FREEDOM, stated / _LESSONS_FOR_FULL_FREEDOM))
        training = _softened(training, ensemble, doubt=_MOST_DOUBT * (1 - freedom))
        training = Lessons.joined([training, as_answered_by(ensemble.logits, memory)])

    objects = training.rows.objects if isinstance(training.rows, Evidence) else training.rows
    for member in ensemble.members:
        if memory is None:
            member.objects.measure_tokens(objects.tokens)
        fit(member, training, steps=steps, rate=_RATE if memory is None else _ADAPTING_RATE, freedom=freedom)
    validation = lessons.where(lessons.is_validation & (lessons.kind == Kind.JUDGED))
    calibrate(ensemble.calibration, logits_of(ensemble.logits, validation), validation.truth)
    return training


def _softened(lessons: Lessons[Rows], ensemble: Ensemble, *, doubt: float) -> Lessons[Rows]:
    """Lessons that ask only for the right answer, with a probability of 1 − `doubt`. A surer one stays as it is.

    Corrections are the hardest cases. To be certain of them, a network would have to give up much else.
    """
    now = logits_of(ensemble.logits, lessons).sigmoid()
    slope, offset = ensemble.calibration.line
    low, high = ((torch.tensor([doubt, 1 - doubt]).logit() - offset) / slope).sigmoid()  # before the calibration
    return replace(lessons, truth=torch.where(lessons.truth > 0.5, now.clamp(min=high), now.clamp(max=low)))


def _steps(training: Lessons[Rows]) -> int:
    epochs = _EPOCHS if isinstance(training.rows, Evidence) else _NAME_EPOCHS
    examples = max(int((training.kind == Kind.JUDGED).sum()), len(training) // 50)
    return max(_FEWEST_STEPS, min(_MOST_STEPS, epochs * examples // BATCH_SIZE))


def _token_width(graphs: GraphSet, predictor: Predictor) -> int:
    """That of `Objects.tokens`, or 0 if the judge will never see any."""
    photos = [photo for photo in photos_of(graphs) if photo.exists]
    if not photos or not predictor.encoder.yields("hidden"):
        return 0
    return 2 * predictor.source(photos[:1], also=["hidden"]).hidden.size(1)
