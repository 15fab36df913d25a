"""The classification loss (Knyazev et al., 2021, equations 1 and 2)."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from graphs.core.vocabulary import UNLABELLED
from sgg.data.pairs import BACKGROUND
from sgg.networks.two_stage import Output
from sgg.settings.choices import Loss


def classification_losses(
    output: Output,
    labels: Tensor,
    targets: Tensor,
    *,
    weights: Tensor,
    guessed: Tensor,
    loss: Loss,
    per_process: Callable[[Tensor], Tensor] = lambda counts: counts.clamp(min=1),
) -> dict[str, Tensor]:
    """The mean cross-entropy of the object head and of the model's objects, and the edge loss.

    Args:
        labels: [N] the objects' classes. A detection of nothing is `UNLABELLED`, and has a weight of 0.
        targets: [E] the pairs' predicates.
        weights: [N] how much each object counts in the two means.
        guessed: [N] the objects that the model had to name without being told.
        loss: `dnorm` divides the edges' summed cross-entropy by the number of annotated pairs, so that a sparse
            graph weighs no less than a dense one; `mean` divides it by the number of all pairs.
        per_process: Turns this process's counts into divisors. With several processes it gives the joint count,
            at least 1, over their number, so that the mean of their losses is the loss of the joint batch.
    """
    pairs = targets != BACKGROUND if loss == "dnorm" else torch.ones_like(targets)
    divisors = per_process(torch.stack([weights.sum(), (weights * guessed).sum(), pairs.sum()]).float())
    head, objects = (cross_entropy(logits.float(), labels.clamp(min=0), reduction="none") for logits in output[:2])
    return {
        "head": head @ weights / divisors[0],
        "objects": objects @ (weights * guessed) / divisors[1],
        "predicates": cross_entropy(output.predicates.float(), targets, reduction="sum") / divisors[2],
    }


def objectness_loss(logits: Tensor, labels: Tensor, detector_score: Tensor) -> Tensor:
    """Whether a detection is an object at all. True boxes that joined the detections have no score, and no say."""
    is_detected, is_object = ~detector_score.isnan(), (labels != UNLABELLED).float()
    total = binary_cross_entropy_with_logits(logits.float(), is_object, is_detected.float(), reduction="sum")
    return total / is_detected.sum().clamp(min=1)
