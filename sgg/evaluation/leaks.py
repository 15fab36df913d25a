"""Keeping what a run has learned from out of its test."""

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

SEEN = "seen_in_training"
_WHO = "the training of the run or its parents"
Known = Callable[[], Fingerprints]  # read only if there is a test graph


def unseen(truth: GraphSet, known: Iterable[Known]) -> GraphSet:
    """Without the test graphs that any of these runs trained or validated on."""
    return without_seen(truth, _recognised(truth, known))


def without_seen(truth: GraphSet, is_seen: Tensor) -> GraphSet:
    if not is_seen.any():
        return truth
    seen = truth[is_seen].image_id
    if is_seen.all():
        raise InputError(f"{truth.source}: {_WHO} has seen all {len(truth):,} test images, so none is left to score")
    note(f"left out {len(seen):,} of {len(truth):,} test images, which {_WHO} has seen: {some(seen)}")
    return truth[~is_seen]


def marked(graphs: GraphSet, known: Known) -> GraphSet:
    """With a key on the test graphs that the run has seen, by which `score` leaves their predictions out."""
    rows = zip(graphs.extras, _recognised(graphs, [known]).tolist(), strict=True)
    return replace(
        graphs, extras=[json.dumps(json.loads(keys or "{}") | {SEEN: True}) if seen else keys for keys, seen in rows]
    )


def marked_ids(predicted: GraphSet) -> set[str]:
    rows = zip(predicted.image_id, predicted.extras, strict=True)
    return {image_id for image_id, keys in rows if SEEN in keys and json.loads(keys).get(SEEN) is True}


def _recognised(graphs: GraphSet, known: Iterable[Known]) -> Tensor:
    is_test = torch.tensor([split == "test" for split in graphs.split], dtype=torch.bool)
    if not is_test.any():
        return is_test
    fingerprints = reduce(Fingerprints.joined, (read() for read in known))
    return is_test.masked_scatter(is_test, fingerprints.recognises(graphs[is_test]))
