"""Predicting and scoring in one pass."""

from typing import TYPE_CHECKING

import torch

from graphs.core.graph_set import GraphSet
from graphs.errors import InputError
from graphs.support.console import progress
from perturb.corruptions import Corruption
from sgg.devices import failing_together
from sgg.evaluation.diagnosis import Diagnosis
from sgg.evaluation.recall import Recall
from sgg.prediction.batches import DEFAULT_BATCH_SIZE
from sgg.prediction.predictor import Predictor
from sgg.prediction.ranking import Prediction
from sgg.prediction.stream import stream
from sgg.settings.choices import Protocol, Task

if TYPE_CHECKING:
    from lightning_fabric import Fabric

REPORT = "report.html"
ONE_PROCESS = "--report needs a single process: leave out --devices, and do not start it with torchrun"


def share_of(graphs: GraphSet, fabric: "Fabric | None") -> GraphSet:
    """This process's graphs. Each graph belongs to exactly one process: none is repeated to even them out."""
    return graphs if fabric is None else graphs.select(range(fabric.global_rank, len(graphs), fabric.world_size))


def evaluate(
    predictor: Predictor,
    truth: GraphSet,
    *,
    task: Task,
    protocol: Protocol = "standard",
    batch_size: int = DEFAULT_BATCH_SIZE,
    corruption: Corruption | None = None,
    fabric: "Fabric | None" = None,
    diagnose: bool = False,
) -> Recall:
    """Match the predictions for `truth` batch by batch, so that none is kept. `diagnose` gives a `Diagnosis`."""
    if diagnose and fabric is not None and fabric.world_size > 1:
        raise InputError(ONE_PROCESS) if fabric.is_global_zero else SystemExit(2)
    recall = Diagnosis(truth, protocol=protocol) if diagnose else Recall(truth, protocol=protocol)
    mine = share_of(truth, fabric)
    show = fabric is None or fabric.is_global_zero
    with failing_together(fabric):
        batches = stream(predictor, mine, task=task, batch_size=batch_size, corruption=corruption)
        for prediction in progress(batches, f"Evaluating {task}", total=-(-len(mine) // batch_size), show=show):
            match(recall, prediction, task)
    if fabric is not None and fabric.world_size > 1:
        recall.ranks = fabric.all_reduce(recall.ranks.to(fabric.device), reduce_op="min").cpu()
        if task == "sgdet":
            covered = torch.zeros_like(recall.truth.y) if recall.covered is None else recall.covered.long()
            recall.covered = fabric.all_reduce(covered.to(fabric.device), reduce_op="max").cpu().bool()
    return recall


def match(recall: Recall, prediction: Prediction, task: Task) -> None:
    recall.update(prediction.ranked(), prediction.ranked(unconstrained=True), detected=task == "sgdet")
