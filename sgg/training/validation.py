"""What validation decides: the epoch that is kept, and the thresholds of the sure graph."""

from lightning_fabric import Fabric

from graphs.core.graph_set import GraphSet
from graphs.core.triplets import triplet_scores
from sgg.data.inputs import pictured
from sgg.evaluation.evaluate import evaluate
from sgg.networks.interface import RECALLS
from sgg.prediction.predictor import Predictor
from sgg.prediction.sure import sure_graph
from sgg.settings.choices import Task

Validated = dict[str, dict[str, float | None]]
_BATCH_SIZE, _MOST_IMAGES, _SHOWN = 32, 200, 6


def parts_by_task(validation: GraphSet, predictor: Predictor, tasks: tuple[Task, ...]) -> dict[Task, GraphSet]:
    """The graphs on which each of these tasks can be scored, if they have a relation."""
    parts = {
        task: validation if task == "predcls" else validation[pictured(validation)]
        for task in tasks
        if task in predictor.tasks
    }
    return {task: part for task, part in parts.items() if len(part.edge_type)}


def validated(validation: GraphSet, predictor: Predictor, tasks: tuple[Task, ...], fabric: Fabric) -> Validated:
    results: Validated = {}
    for task, part in parts_by_task(validation, predictor, tasks).items():
        scores = evaluate(predictor, part, task=task, batch_size=_BATCH_SIZE, fabric=fabric).compute(
            predictor.knowledge.train_counts
        )
        results[task] = {key: scores["all"][key] for key in (*RECALLS, "mR@50", *predictor.network.declared.chosen_by)}
        results[task]["zero_shot_R@50"] = scores["zero_shot"]["R@50"]
    return results


def thresholds(validation: GraphSet, predictor: Predictor, trained_task: Task) -> dict[str, float]:
    """For each task, the triplet score at which the sure graph shows `_SHOWN` relations of the average image.

    Precision cannot set it: nine in ten of the true relations that a run finds are not annotated. Where the
    annotations have fewer relations than that among given boxes, their number counts.
    """
    found: dict[str, float] = {}
    tasks = tuple(task for task in predictor.tasks if not predictor.uses_detector(task) or task == trained_task)
    for task, part in parts_by_task(validation, predictor, tasks).items():
        part = part[:: -(-len(part) // _MOST_IMAGES)]
        ranked = GraphSet.concatenate([prediction.ranked() for prediction in predictor.stream(part, task=task)])
        sure = sure_graph(ranked, 0, detected=task == "sgdet")
        scores = triplet_scores(sure.score, sure.edge_index, sure.edge_score).sort(descending=True).values
        wanted = _SHOWN * len(part) if task == "sgdet" else min(_SHOWN * len(part), len(part.edge_type))
        if len(scores):
            found[task] = float(f"{scores[min(wanted, len(scores)) - 1]:.3g}")
    return found
