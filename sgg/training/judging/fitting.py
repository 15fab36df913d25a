"""Fitting one of the judge's networks to its lessons, and calibrating it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from graphs.core.triplets import triplet_keys
from graphs.support.console import progress
from sgg.judge.evidence import Evidence
from sgg.judge.judge import Calibration
from sgg.training.judging.lessons import Kind, Lessons, Rows

BATCH_SIZE = 96  # of each kind of lesson
_KIND_WEIGHTS = {Kind.JUDGED: 1, Kind.POSED: 0.5, Kind.ANNOTATED: 0.5, Kind.DERIVED: 0.7, Kind.REMEMBERED: 1}
_WEIGHT_DECAY = 0.3
_HIDDEN_BELIEFS = 0.25  # so often a claim is judged without the relation model's beliefs, as a familiar one always is
_LEAST_SHARE = 0.05
_FREEDOM_FOR_NOISE = 0.5  # below it, dropout and noise would change the network more than its lessons do
_FEWEST_TO_CALIBRATE = 30  # true validation examples, and as many false ones


def fit(network: nn.Module, lessons: Lessons[Rows], *, steps: int, rate: float, freedom: float = 1) -> None:
    """Minimise the binary cross-entropy, on a batch of each kind of lesson in each step. Torch's generator draws them.

    Only judged lessons, and remembered ones, show how often a claim is true. While those have both answers, each
    other kind learns an offset on its logit, which prediction leaves out.

    Args:
        freedom: From 0 to 1, how far a network that has learned already may change. It scales the weight of all but
            the remembered lessons, and the rate of all layers but that on the tokens. That layer tells photos apart,
            so a few lessons then change the answers for photos that look like theirs, and hardly any other.
    """
    kinds = [Kind(kind) for kind in lessons.kind.unique().tolist()]
    if not kinds:
        return
    is_anchor = torch.tensor([kind in (Kind.JUDGED, Kind.REMEMBERED) for kind in Kind])
    true_share = lessons.truth[is_anchor[lessons.kind]].mean()
    has_offset = ~is_anchor & (_LEAST_SHARE < true_share < 1 - _LEAST_SHARE)
    offsets = torch.zeros(len(Kind), requires_grad=True)
    on_tokens = [weights for name, weights in network.named_parameters() if "from_token" in name]
    others = [weights for name, weights in network.named_parameters() if "from_token" not in name]
    groups: list[dict[str, Any]] = [
        {"params": others, "lr": freedom * rate},
        {"params": on_tokens},
        {"params": [offsets], "weight_decay": 0},
    ]
    optimiser = torch.optim.AdamW(groups, rate, weight_decay=freedom * _WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: _rate_factor(step / steps))

    rows_by_step = torch.cat([_drawn(lessons, kind, steps) for kind in kinds], dim=1)
    kind_weights = [_KIND_WEIGHTS[kind] * (1 if kind == Kind.REMEMBERED else freedom) for kind in kinds]
    weights = torch.tensor(kind_weights).repeat_interleave(BATCH_SIZE) / BATCH_SIZE
    network.train(freedom >= _FREEDOM_FOR_NOISE)
    for rows in progress(rows_by_step, "Training the judge", total=steps):
        batch = lessons.select(rows)
        inputs = batch.rows
        if isinstance(inputs, Evidence):
            inputs = inputs.without_beliefs(torch.rand(len(batch)) < _HIDDEN_BELIEFS)
        logits = network(inputs) + (offsets * has_offset)[batch.kind]
        optimiser.zero_grad()
        binary_cross_entropy_with_logits(logits, batch.truth, weights, reduction="sum").backward()
        optimiser.step()
        schedule.step()
    network.eval()


def _drawn(lessons: Lessons[Rows], kind: Kind, steps: int) -> Tensor:
    """[steps, BATCH_SIZE] random lessons of one kind.

    Most annotated and derived claims say "on" or "wearing". Among those, a rare predicate is drawn more often, and so
    is the rarer of its two answers.
    """
    rows = (lessons.kind == kind).nonzero()[:, 0]
    chances = torch.ones(len(rows))
    if isinstance(lessons.rows, Evidence) and kind in (Kind.ANNOTATED, Kind.DERIVED):
        keys = triplet_keys(torch.cat([lessons.rows.predicate[rows], lessons.truth[rows, None].round().long()], dim=1))
        _, group, sizes = keys.unique(return_inverse=True, return_counts=True)
        chances = sizes[group] ** -0.5
    return rows[torch.multinomial(chances, steps * BATCH_SIZE, replacement=True)].view(steps, BATCH_SIZE)


def _rate_factor(elapsed: float) -> float:
    """The rate rises for the first twentieth of training, and then falls in a line."""
    return min(20 * elapsed + 0.1, 1 - elapsed)


@torch.no_grad()
def logits_of(network: Callable[[Rows], Tensor], lessons: Lessons[Rows]) -> Tensor:
    parts = torch.arange(len(lessons)).split(4096)
    return torch.cat([network(lessons.rows.select(rows)) for rows in parts]) if len(lessons) else lessons.truth


def calibrate(calibration: Calibration, logits: Tensor, truth: Tensor) -> None:
    """Platt scaling on validation examples. With too few of them, the calibration stays as it is."""
    from sklearn.linear_model import LogisticRegression

    if min(truth.sum(), (1 - truth).sum()) >= _FEWEST_TO_CALIBRATE:
        regression = LogisticRegression().fit(logits[:, None], truth)
        calibration.line = torch.tensor([regression.coef_.item(), regression.intercept_.item()])
