"""Which graphs of a dataset are compared."""

from collections.abc import Sequence

from graphs.core.graph_set import GraphSet
from graphs.core.triplets import shot_masks
from graphs.core.vocabulary import UNLABELLED
from graphs.datasets.counts import seen_counts
from graphs.errors import InputError
from graphs.support.console import some
from plausibility.queries import changed_nodes


def comparable_parts(datasets: Sequence[GraphSet], split: str | None) -> list[GraphSet]:
    """The graphs to score in each dataset.

    `perturb` changes one split and copies the rest. So without `split`, a perturbed dataset gives the splits that
    changed, and a real one gives those same splits if it has any of them.
    """
    changed = [_perturbed_splits(dataset) for dataset in datasets]
    parts = []
    for dataset, own in zip(datasets, changed, strict=True):
        present = set(dataset.split)
        splits = own or present & set().union(*changed) or present
        part = dataset.in_split(*splits) if split is None else dataset.require_split(split)
        if not part.holds.any():
            raise InputError(f"{dataset.source} has no relation to score in: {', '.join(sorted(set(part.split)))}")
        parts.append(part.require_labels())
    return parts


def perturbed_parts(parts: Sequence[GraphSet]) -> list[int]:
    """Which of them `--paired` scores in pairs. There is at least one."""
    if rows := [row for row, part in enumerate(parts) if changed_nodes(part).any()]:
        return rows
    raise InputError(
        f"no changed object with a relation to score before and after in {some([part.source for part in parts])}; "
        "give a file that `perturb` wrote, and no other --split than the one that it changed"
    )


def real_subsets(dataset: GraphSet) -> dict[str, GraphSet]:
    """For each shot subset, the test graphs with their true labels and that subset's relations alone.

    There are none without a training and a test split.
    """
    real = dataset.with_true_labels().without_false_relations()
    if "test" not in real.split or (counts := seen_counts(real, "test")) is None:
        return {}
    test = real.in_split("test").require_labels()
    return {
        name: test.with_relations(keep.nonzero()[:, 0]) for name, keep in shot_masks(counts.of_relations(test)).items()
    }


def _perturbed_splits(dataset: GraphSet) -> set[str]:
    return {dataset.split[graph] for graph in dataset.node_graph[dataset.original != UNLABELLED].unique().tolist()}
