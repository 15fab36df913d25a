"""Splits that follow from an image's id, so that they survive reordering and added images."""

import hashlib
from dataclasses import replace

from graphs.core.graph_set import GraphSet
from graphs.errors import InputError
from graphs.support.console import note

VALIDATION_SHARE = 0.1
TEST_SHARE = 0.2


def id_fraction(image_id: str) -> float:
    """A number in [0, 1) that depends on the id alone, on any machine."""
    return int.from_bytes(hashlib.sha256(image_id.encode()).digest()[:6]) / 2**48


def with_splits(graphs: GraphSet) -> GraphSet:
    """Give every graph a split by hash, if none has one."""
    if all(graphs.split):
        return graphs
    if any(graphs.split):
        place = graphs.place(graphs.split.index(""))
        raise InputError(f"{place}: no split, though other graphs have one; give all of them a split, or none")
    note(f"{graphs.source} has no splits: a hash of each id gives {TEST_SHARE:.0%} test and {VALIDATION_SHARE:.0%} val")
    fractions = map(id_fraction, graphs.image_id)
    splits = ["val" if at < VALIDATION_SHARE else "test" if at >= 1 - TEST_SHARE else "train" for at in fractions]
    return replace(graphs, split=splits)


def with_validation(graphs: GraphSet) -> GraphSet:
    """Move a share of the training split to validation by hash, if there is no validation split."""
    if "val" in graphs.split:
        return graphs
    splits = [
        "val" if split == "train" and id_fraction(image_id) < VALIDATION_SHARE else split
        for image_id, split in zip(graphs.image_id, graphs.split, strict=True)
    ]
    if "train" not in splits:
        return graphs
    note(f"{graphs.source} has no val split: a hash of each id takes {splits.count('val')} training graphs for it")
    return replace(graphs, split=splits)
