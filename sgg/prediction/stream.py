"""The one path from graphs and their photos to predictions: for `predict`, `evaluate`, validation and the studies."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from PIL import Image

from graphs.core.graph_set import GraphSet
from perturb.corruptions import Corruption
from sgg.features.encoder import Encoded
from sgg.features.photos import Photo, photos_of
from sgg.prediction.batches import DEFAULT_BATCH_SIZE, encoded_batches
from sgg.prediction.panoramas import are_panoramas, predict_panorama
from sgg.prediction.predictor import Predictor
from sgg.prediction.ranking import Prediction
from sgg.settings.choices import Task


class Assignment(NamedTuple):
    """A predictor, and the task that it is to do."""

    predictor: Predictor
    task: Task


def stream(predictor: Predictor, graphs: GraphSet, *, task: Task, **options: Any) -> Iterator[Prediction]:
    """`stream_together`, for one predictor."""
    return (predictions[0] for predictions in stream_together([Assignment(predictor, task)], graphs, **options))


def stream_together(
    assignments: Sequence[Assignment],
    graphs: GraphSet,
    *,
    batch_size: int = DEFAULT_BATCH_SIZE,
    corruption: Corruption | None = None,
    features: bool = False,
    probabilities: bool = False,
    photos: Sequence[Photo] | None = None,
    faults: list[str] | None = None,
) -> Iterator[list[Prediction]]:
    """For one batch of the graphs after another, a prediction for each assignment.

    Each photo is encoded once, by the first assignment's encoder. So that has to yield whatever the others need.

    Args:
        graphs: Their `image_size` must be known.
        corruption: Damages the photos.
        features: Also give a vector for each object and each pair.
        probabilities: Also ask the predictors' judges.
        photos: One for each graph, in place of the files that the graphs name.
        faults: Takes a message for each photo that cannot be decoded, whose graph is left out. Without it, that raises.
    """
    photos = photos or photos_of(graphs, corruption)
    for assignment in assignments:
        _require_possible(assignment, graphs, photos)
    if not any(_reads_photos(assignment, graphs) for assignment in assignments):
        photos = [Photo("")] * len(graphs)

    first, first_task = assignments[0]
    if all(predictor.given(task).boxes != "graphs" for predictor, task in assignments):
        graphs = first.given(first_task).objects_of(graphs)  # true boxes that nobody reads must not size the batches
    panoramas = {row for predictor, _ in assignments for row in panorama_rows(predictor, graphs) if photos[row].exists}
    batches = encoded_batches(
        graphs,
        photos,
        first.source,
        batch_size=batch_size,
        most_pairs=min(predictor.network.most_pairs for predictor, _ in assignments),
        also=first.extra_outputs(first_task, probabilities=probabilities),
        faults=faults,
        alone=panoramas,
    )
    predict = partial(predict_batch, features=features, probabilities=probabilities)
    return ([predict(assignment, batch, seen) for assignment in assignments] for batch, seen in batches)


def predict_batch(
    assignment: Assignment,
    graphs: GraphSet,
    seen: Encoded | Image.Image,
    *,
    features: bool = False,
    probabilities: bool = False,
) -> Prediction:
    """`seen` is a batch's encoded photos, or the picture of one graph that is a panorama to some predictor."""
    predictor, task = assignment
    if isinstance(seen, Encoded):
        return predictor(graphs, seen, task=task, features=features, probabilities=probabilities)

    def predict_picture(graph: GraphSet, picture: Image.Image, task: Task) -> Prediction:
        outputs = predictor.extra_outputs(task, probabilities=probabilities)
        encoded = predictor.source([Photo("", picture=picture, recurs=True)], also=outputs)
        return predictor(graph, encoded, task=task, features=features, probabilities=probabilities)

    if panorama_rows(predictor, graphs):
        return predict_panorama(graphs, seen, task, predict_picture)
    return predict_picture(graphs, seen, task)


def _require_possible(assignment: Assignment, graphs: GraphSet, photos: Sequence[Photo]) -> None:
    predictor, task = assignment
    predictor.require_task(task)
    given = predictor.given(task)
    if given.has_all_labels(graphs):
        return
    if given.labels:  # some are missing, and naming those objects is SGCls
        predictor.require_task("sgcls")
    given.require_photos(graphs, photos)


def _reads_photos(assignment: Assignment, graphs: GraphSet) -> bool:
    predictor, task = assignment
    return predictor.network.sees or not predictor.given(task).has_all_labels(graphs)


def panorama_rows(predictor: Predictor, graphs: GraphSet) -> list[int]:
    """The rows that this predictor takes window by window. That needs a model which can relate given objects."""
    if "predcls" not in predictor.tasks:
        return []
    return are_panoramas(graphs, float(predictor.knowledge.aspect)).nonzero()[:, 0].tolist()
