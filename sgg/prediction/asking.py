"""Yes/no questions about a bare photo, such as "person, riding, bicycle"."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import torch
from PIL import Image
from torchvision.ops import box_iou

from graphs.core.graph_set import GraphSet
from graphs.core.rows.columns import OBJECT_FIELDS
from graphs.core.vocabulary import Vocabulary
from graphs.errors import InputError
from sgg.features.encoder import Encoded
from sgg.features.photos import Photo
from sgg.judge.scene import RIVAL_SCORE, SAME_THING
from sgg.prediction.batches import encoded_batches
from sgg.prediction.predictor import Predictor
from sgg.prediction.ranking import PROBABILITY
from sgg.prediction.stream import Assignment, panorama_rows, predict_batch
from sgg.prediction.sure import PROBABLE

_MOST_CANDIDATES = 8  # boxes for each name
_ONE_BOX = 0.9  # from this IoU on, a subject and an object are the same box under two names


class PhotoQuestion(NamedTuple):
    subject: str
    predicate: str
    target: str

    @classmethod
    def read(cls, question: str | Sequence[str]) -> "PhotoQuestion":
        """From "subject, predicate, object", or from those three names apart, which may then hold commas."""
        parts = question.strip().removesuffix("?").split(",") if isinstance(question, str) else question
        is_text = isinstance(parts, Sequence) and all(isinstance(part, str) and part.strip() for part in parts)
        if not is_text or len(parts) != len(cls._fields):
            raise InputError(
                f"the question {question!r:.200} must be a subject, a predicate and an object, with commas between "
                'them, such as "person, riding, bicycle"'
            )
        return cls(*(part.strip() for part in parts))

    def __str__(self) -> str:
        return ", ".join(self)


class Answer(NamedTuple):
    """What `Run.ask` returns.

    Attributes:
        id: The image's.
        probability: That the answer is yes: that both things are there, and some pair of them is so related.
        subject: The box of the most probable pair's subject, in pixels. It is None if the photo has no such pair.
        object: Likewise.
    """

    id: str
    question: str
    probability: float
    subject: list[float] | None = None
    object: list[float] | None = None

    def __bool__(self) -> bool:
        """Whether yes is the more probable answer. A plain tuple would always count as true."""
        return self.probability >= PROBABLE


def answers(
    predictor: Predictor,
    finders: Mapping[str, Predictor],
    graphs: GraphSet,
    photos: Sequence[Photo],
    questions: Sequence[PhotoQuestion],
    *,
    faults: list[str] | None = None,
) -> Iterator[Answer]:
    """Each question's answer, photo by photo. A photo is encoded once, and no answer depends on the other questions.

    Args:
        finders: For each name in the questions, the predictor that chooses among that name alone.
        graphs: Those of the photos, without objects, and of known sizes.
        faults: Takes a message for each photo that cannot be decoded. Without it, that raises.
    """
    batches = encoded_batches(
        graphs,
        photos,
        predictor.source,
        batch_size=1,
        also=predictor.extra_outputs("sgdet", probabilities=True),
        faults=faults,
        alone=panorama_rows(predictor, graphs),
    )
    for graph, seen in batches:
        yield from _answers_for_photo(predictor, finders, graph, seen, questions)


def _answers_for_photo(
    predictor: Predictor,
    finders: Mapping[str, Predictor],
    graph: GraphSet,
    seen: Encoded | Image.Image,
    questions: Sequence[PhotoQuestion],
) -> Iterator[Answer]:
    assert predictor.judge is not None

    @cache
    def candidates(name: str) -> GraphSet:
        """The best detections of this name, each with the probability that it is one."""
        found = predict_batch(Assignment(finders[name], "sgdet"), graph, seen, probabilities=True).graphs
        is_best = found.score.argsort(descending=True, stable=True).argsort() < _MOST_CANDIDATES
        return found.with_objects(is_best)

    others = predict_batch(Assignment(predictor, "sgdet"), graph, seen).graphs
    others = others.with_objects(others.score >= RIVAL_SCORE)
    for question in questions:
        claims = _claims(question.predicate, candidates(question.subject), candidates(question.target), others)
        if not len(claims.edge_type):
            yield Answer(graph.image_id[0], str(question), 0.0)
            continue
        judged = predict_batch(Assignment(predictor, "predcls"), claims, seen, probabilities=True).judged_claims()
        # The best pair alone decides. A sum over pairs would turn many doubtful ones into a yes.
        names = claims.object_columns.tensors[PROBABILITY][claims.edge_index].prod(dim=0)
        probabilities = names * predictor.judge.as_question(
            question.predicate, judged.relation_columns.tensors[PROBABILITY]
        )
        best = int(probabilities.argmax())
        subject, target = claims.boxes[claims.edge_index[:, best]].double().round(decimals=2).tolist()
        yield Answer(graph.image_id[0], str(question), round(float(probabilities[best]), 4), subject, target)


def _claims(predicate: str, subjects: GraphSet, targets: GraphSet, others: GraphSet) -> GraphSet:
    """One graph that claims the predicate of each of the `subjects` with each of the `targets`.

    The `others` are the photo's further things. They join the graph as rivals: a woman may be the one who rides.
    """
    sure_boxes = torch.cat([part.boxes[part.score >= RIVAL_SCORE] for part in (subjects, targets)])
    is_candidate = (box_iou(others.boxes, sure_boxes) >= SAME_THING).any(dim=1)
    joined = GraphSet.concatenate([subjects, targets, others.with_objects(~is_candidate)])
    graph = replace(
        joined.select([0]),
        vocabulary=Vocabulary(joined.vocabulary.objects, (predicate,)),
        node_ptr=joined.node_ptr[[0, -1]],
        object_columns=joined.object_columns,
        **{name: getattr(joined, name) for name in OBJECT_FIELDS},
    )
    first, second = (box_iou(subjects.boxes, targets.boxes) < _ONE_BOX).nonzero().T
    return graph.with_pairs(torch.stack([first, len(subjects.y) + second]), torch.zeros_like(first))
