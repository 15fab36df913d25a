"""Giving a run other names to choose among: a user's, or those of a dataset that it is scored on."""

from collections.abc import Sequence

from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import Vocabulary
from graphs.errors import InputError
from graphs.support.console import some
from sgg.data.names import Embed, Names, checked_names
from sgg.prediction.predictor import Predictor
from sgg.settings.choices import Task


def user_names(
    predictor: Predictor, classes: Sequence[str] | None, predicates: Sequence[str] | None, embed: Embed
) -> Names:
    """The predictor's names, offering a user's lists. `None` leaves a list as it is."""
    names = _with_classes(predictor, classes, embed)
    return names if predicates is None else names.with_predicates(predicates, predictor.knowledge)


def dataset_names(predictor: Predictor, vocabulary: Vocabulary, task: Task, embed: Embed) -> Names:
    """The predictor's names, offering a dataset's. PredCls is given its labels, so it takes only the predicates."""
    classes = None if task == "predcls" else checked_names(vocabulary.objects, "classes")
    predicates = checked_names(vocabulary.predicates, "predicates")
    names = _with_classes(predictor, classes, embed)
    substitutes = predictor.network.declared.substitutes()
    return names.with_guessed_predicates(predicates, predictor.knowledge, embed, substitutes)


def lacking_names(offered: Vocabulary, graphs: GraphSet, tasks: Sequence[Task]) -> list[str]:
    """The names in `graphs` that some of these tasks has to predict, and that are not among those `offered`."""
    both = offered.extended(graphs.used_vocabulary())
    classes = () if set(tasks) == {"predcls"} else both.objects[len(offered.objects) :]
    return [*classes, *both.predicates[len(offered.predicates) :]]


def _with_classes(predictor: Predictor, classes: Sequence[str] | None, embed: Embed) -> Names:
    if classes is None:
        return predictor.names
    trained = predictor.knowledge.vocabulary
    new = trained.extended(Vocabulary(tuple(classes), ())).objects[len(trained.objects) :]
    if new:
        detector = predictor.encoder.open_detector
        if detector is None:
            raise InputError(f"the run has no open-vocabulary detector, so it cannot find {some(new)}")
        detector.queries.require_readable(new, among=len(classes))
    return predictor.names.with_classes(classes, embed)
