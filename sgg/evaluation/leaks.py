"""Keeping what a run has learned from out of its test.

`evaluate` and the studies have the run at hand, and call `unseen`. `score` has only the predictions, so `predict`
leaves a mark on each graph that the run has seen: see `sgg.evaluation.marking`.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import reduce

import torch
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.datasets.fingerprints import Fingerprints
from graphs.errors import InputError
from graphs.support.console import note, some

SEEN = "seen_in_training"  # a key of the scores, and the mark on a prediction
UNKNOWN = "unknown"  # the mark of a run that does not know all its training images
_WHO = "the training of the run or its parents"
_INCOMPLETE = (
    "the run or one of its parents has format version 1, which does not record its training images: "
    "this test may hold them"
)
Known = Callable[[], Fingerprints]  # reads a run's fingerprints when they are needed


def unseen(truth: GraphSet, known: Iterable[Known]) -> GraphSet:
    """Without the test graphs that any of these runs trained or validated on."""
    is_test = _is_test(truth)
    if not is_test.any():
        return truth
    fingerprints = reduce(Fingerprints.joined, (read() for read in known))
    if not fingerprints.is_complete:
        note(_INCOMPLETE)
    is_seen = is_test.masked_scatter(is_test, fingerprints.recognises(truth[is_test]))
    return without_seen(truth, is_seen)


def without_seen(truth: GraphSet, is_seen: Tensor) -> GraphSet:
    """Without the test graphs among those that the mask [G] names. Train and val are scored in full."""
    is_left_out = is_seen & _is_test(truth)
    if not is_left_out.any():
        return truth
    if is_left_out.all():
        raise InputError(f"{truth.source}: {_WHO} has seen all {len(truth):,} test images, so none is left to score")
    left_out = truth[is_left_out].image_id
    note(f"left out {len(left_out):,} of {len(truth):,} test images, which {_WHO} has seen: {some(left_out)}")
    return truth[~is_left_out]


def marked_ids(predicted: GraphSet) -> set[str]:
    """The ids of the predictions for images that their run has seen."""
    marks = values_of(predicted, SEEN)
    if UNKNOWN in marks:
        note(_INCOMPLETE)
    return {image_id for image_id, mark in zip(predicted.image_id, marks, strict=True) if mark is True}


def with_key(graphs: GraphSet, key: str, values: Iterable[object]) -> GraphSet:
    """With these values of a graph's own key. None removes the key, which another run's prediction may have left."""
    extras = []
    for text, value in zip(graphs.extras, values, strict=True):
        if value is None and key not in text:  # spares parsing
            extras.append(text)
            continue
        keys = json.loads(text or "{}")
        keys.pop(key, None)
        if value is not None:
            keys[key] = value
        extras.append(json.dumps(keys) if keys else "")
    return replace(graphs, extras=extras)


def values_of(graphs: GraphSet, key: str) -> list[object]:
    """Each graph's value of one of its own keys, or None."""
    return [json.loads(text).get(key) if key in text else None for text in graphs.extras]


def _is_test(graphs: GraphSet) -> Tensor:
    """[G] A graph without a split is scored as a test, too."""
    return torch.tensor([split not in ("train", "val") for split in graphs.split], dtype=torch.bool)
