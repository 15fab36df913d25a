"""Keeping what a run has learned from out of its test.

`evaluate` and the studies have the run at hand, and call `unseen`. `score` has only the predictions, so `predict`
leaves a mark on each graph that the run has seen: see `sgg.evaluation.marking`.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache, reduce

import torch
from safetensors.torch import save
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.datasets.fingerprints import Fingerprints
from graphs.errors import InputError
from graphs.support.console import note, some
from sgg.features.cache import FeatureCache

SEEN = "seen_in_training"  # a key of the scores, and the mark on a prediction
UNKNOWN = "unknown"  # the mark of a run that does not know all its training images
TRAINING_GRAPHS = "training_graphs"  # on the prediction for a bare photo: a key of `cached_training_graphs`
_CACHE_KIND = "fingerprints"
_NOT_CACHED = (
    "the run also trained on graphs without photos, whose fingerprints are not in this machine's cache, so this test "
    "may hold them; predict the dataset in place of its photos, or use `evaluate`"
)
_WHO = "the training of the run or its parents"
_INCOMPLETE = (
    "some training images are unknown, since the run or one of its parents has format version 1, or the run "
    "predicted without its fingerprints.safetensors: this test may hold them"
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


def unmarked(truth: GraphSet, predicted: GraphSet) -> GraphSet:
    """Without the test graphs that the run which made these predictions has seen."""
    seen_ids = marked_ids(predicted)
    is_seen = torch.tensor([image_id in seen_ids for image_id in truth.image_id], dtype=torch.bool)

    digest_of = dict(zip(predicted.image_id, values_of(predicted, TRAINING_GRAPHS), strict=True))
    rows_of: defaultdict[str, list[int]] = defaultdict(list)
    for row in _is_test(truth).nonzero()[:, 0].tolist():
        digest = digest_of.get(truth.image_id[row])
        if isinstance(digest, str):
            rows_of[digest].append(row)
    for digest, rows in rows_of.items():
        tensors = FeatureCache(kind=_CACHE_KIND).get(digest)
        if tensors is None:
            note(f"{predicted.source}: {_NOT_CACHED}")
        else:
            is_seen[rows] |= Fingerprints.from_tensors(tensors).recognises(truth.select(rows))
    return without_seen(truth, is_seen)


@lru_cache(maxsize=4)
def cached_training_graphs(fingerprints: Fingerprints) -> str | None:
    """Put the fingerprints of the training graphs without photos into the cache, if there are any. Returns their key.

    Only its annotations show that a photo is one of those graphs. `predict` may lack them, but `score` has them.
    """
    annotations = [annotation for annotation in fingerprints.annotations if not annotation.has_photo]
    if not annotations:
        return None
    tensors = Fingerprints([], annotations).tensors()
    digest = hashlib.sha256(save(tensors)).hexdigest()[:16]
    FeatureCache(kind=_CACHE_KIND).put(digest, tensors)
    return digest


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
