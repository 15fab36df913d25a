"""Which triplets count as seen when a split is scored."""

from pathlib import Path

from graphs.core.graph_set import GraphSet
from graphs.core.triplets import TripletCounts
from graphs.datasets.loading import load_dataset


def counted_splits(scored_split: str) -> tuple[str, ...]:
    """The splits whose triplets count as seen when `scored_split` is scored."""
    return ("train",) if scored_split == "val" else ("train", "val")


def seen_counts(dataset: GraphSet, scored_split: str, *, instead: Path | None = None) -> TripletCounts | None:
    """The counts that define a split's shot subsets, or None if there is no training graph to count.

    Args:
        instead: Another dataset to count in, as `--counts` gives it.
    """
    if instead is not None:
        dataset = load_dataset(instead)
        dataset.require_split("train")
    return TripletCounts.of(dataset.in_split(*counted_splits(scored_split))) if "train" in dataset.split else None
