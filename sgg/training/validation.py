"""What validation measures: the recalls that choose the epoch to keep, and the thresholds of the sure graph."""

import math

from lightning_fabric import Fabric

from graphs.core.graph_set import GraphSet
from graphs.core.triplets import triplet_scores
from sgg.data.inputs import photo_mask
from sgg.evaluation.evaluate import evaluate
from sgg.networks.interface import RECALLS
from sgg.prediction.predictor import Predictor
from sgg.prediction.stream import stream
from sgg.prediction.sure import sure_graph
from sgg.settings.choices import Task

Validated = dict[str, dict[str, float | None]]  # by task, then by measure, such as "R@50"

_BATCH_SIZE = 32
_MOST_THRESHOLD_IMAGES = 200  # bounds the time that finding a threshold takes
_SURE_RELATIONS_PER_IMAGE = 6


def parts_by_task(validation: GraphSet, predictor: Predictor, tasks: tuple[Task, ...]) -> dict[Task, GraphSet]:
    """The graphs on which each task can be scored. Only PredCls can do without a photo.

    A task is left out if the predictor cannot do it, or if its graphs have no relation.
    """
    parts = {}
    for task in tasks:
        if task not in predictor.tasks:
            continue
        graphs = validation if task == "predcls" else validation[photo_mask(validation)]
        if len(graphs.edge_type):
            parts[task] = graphs
    return parts


def validated(validation: GraphSet, predictor: Predictor, tasks: tuple[Task, ...], fabric: Fabric) -> Validated:
    """Score each task, and return the measures that an epoch's record holds."""
    measures = (*RECALLS, "mR@50", *predictor.network.declared.chosen_by)
    results: Validated = {}
    for task, graphs in parts_by_task(validation, predictor, tasks).items():
        recall = evaluate(predictor, graphs, task=task, batch_size=_BATCH_SIZE, fabric=fabric)
        scores = recall.compute(predictor.knowledge.train_counts)
        results[task] = {measure: scores["all"][measure] for measure in measures}
        results[task]["zero_shot_R@50"] = scores["zero_shot"]["R@50"]
    return results


def thresholds(validation: GraphSet, predictor: Predictor, trained_task: Task) -> dict[str, float]:
    """For each task, the triplet score from which the sure graph shows a relation.

    A task that needs a separate detector is measured only if the run was trained for it.
    """
    tasks = tuple(task for task in predictor.tasks if task == trained_task or predictor.given(task).boxes != "detector")
    found: dict[str, float] = {}
    for task, graphs in parts_by_task(validation, predictor, tasks).items():
        stride = math.ceil(len(graphs) / _MOST_THRESHOLD_IMAGES)
        threshold = _threshold(graphs[::stride], predictor, task)
        if threshold is not None:
            found[task] = threshold
    return found


def _threshold(graphs: GraphSet, predictor: Predictor, task: Task) -> float | None:
    """The score at which the average image shows `_SURE_RELATIONS_PER_IMAGE` relations, or None if none is found.

    Precision cannot set it, because nine in ten of the true relations that a run finds are not annotated. Where the
    boxes are given and the annotations have fewer relations than that, their number is the aim.
    """
    ranked = GraphSet.concatenate([prediction.ranked() for prediction in stream(predictor, graphs, task=task)])
    candidates = sure_graph(ranked, 0, detected=task == "sgdet")
    scores = triplet_scores(candidates.score, candidates.edge_index, candidates.edge_score)
    if not len(scores):
        return None

    wanted = min(_SURE_RELATIONS_PER_IMAGE * len(graphs), len(scores))
    if task != "sgdet":
        wanted = min(wanted, len(graphs.edge_type))
    lowest_shown = scores.sort(descending=True).values[wanted - 1]
    return float(f"{lowest_shown:.3g}")
