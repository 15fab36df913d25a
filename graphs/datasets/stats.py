"""`stats`: a dataset's sizes, long tail, shot subsets and flaws."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from graphs.core.boxes import area
from graphs.core.graph_set import GraphSet
from graphs.core.triplets import SHOTS, shot_masks, triplet_keys
from graphs.core.vocabulary import UNLABELLED
from graphs.datasets.counts import seen_counts
from graphs.support.console import print_table, results, some

SPLITS = ("train", "val", "test")
RARE = 10  # the most occurrences of something rare


def dataset_statistics(graphs: GraphSet, *, counts: Path | None = None) -> dict[str, Any]:
    """What `stats --json` prints, for graphs that have splits.

    Args:
        counts: Another dataset whose training triplets define the shot subsets.
    """
    false_relations = _count_false_relations(graphs)
    graphs = graphs.without_false_relations().in_vocabulary(graphs.true_vocabulary())
    parts = {split: graphs.in_split(split) for split in SPLITS if split in graphs.split}
    classes = graphs.vocabulary.objects
    predicates = graphs.vocabulary.predicates
    class_counts = torch.bincount(graphs.y[graphs.y != UNLABELLED], minlength=len(classes))
    predicate_counts = torch.bincount(graphs.edge_type, minlength=len(predicates))
    return {
        "splits": {split: _sizes(part) for split, part in parts.items()},
        "false_relations": false_relations,
        "shots": _shots(graphs, counts),
        "long_tail": {
            "classes": _tail(class_counts),
            "predicates": _tail(predicate_counts),
            "triplets": _tail(_triplet_counts(graphs)),
        },
        "not_in_train": _not_in_train(graphs),
        "flaws": _flaws(graphs),
        "classes": _by_frequency(classes, class_counts),
        "predicates": _by_frequency(predicates, predicate_counts),
    }


def print_statistics(statistics: dict[str, Any]) -> None:
    sizes = [(split, *row.values()) for split, row in statistics["splits"].items()]
    print_table(["split", "graphs", "objects", "relations", "distinct triplets"], sizes)
    false_relations = statistics["false_relations"]
    if any(false_relations.values()):
        by_split = ", ".join(f"{count:,} in {split}" for split, count in false_relations.items())
        results.print(f"False relations, which no other figure counts: {by_split}")
    results.print()
    if all(statistics["shots"].values()):
        shots = [(name.replace("_", "-"), *row.values()) for name, row in statistics["shots"].items()]
        print_table(["test subset", "images", "relations"], shots)
    else:
        results.print("No shot subsets: they need labelled train and test splits, or --counts.")
    results.print()
    tails = [(name, *row.values()) for name, row in statistics["long_tail"].items()]
    print_table(["long tail", "distinct", "top 10 (%)", "make up half", f"seen 1-{RARE} times", "seen once"], tails)
    results.print()
    for kind in ("classes", "predicates"):
        commonest = ", ".join(f"{name} ({count})" for name, count in list(statistics[kind].items())[:5])
        results.print(f"Commonest {kind}: {commonest or 'none'}")
    for kind, names in (statistics["not_in_train"] or {}).items():
        if names:
            results.print(f"{kind.capitalize()} that train lacks: {some(names)}")
    results.print()
    print_table(["flaw", "count"], [(name.replace("_", " "), count) for name, count in statistics["flaws"].items()])


def _count_false_relations(graphs: GraphSet) -> dict[str, int]:
    """For each split that the graphs have, how many of its relations are false."""
    counts = Counter(graphs.split[graph] for graph in graphs.edge_graph[~graphs.holds].tolist())
    return {split: counts[split] for split in SPLITS if split in graphs.split}


def _sizes(graphs: GraphSet) -> dict[str, int]:
    return {
        "graphs": len(graphs),
        "objects": len(graphs.y),
        "relations": len(graphs.edge_type),
        "triplets": len(_triplet_counts(graphs)),
    }


def _triplet_counts(graphs: GraphSet) -> Tensor:
    triplets = graphs.triplets
    return triplet_keys(triplets[(triplets != UNLABELLED).all(dim=1)]).unique(return_counts=True)[1]


def _shots(graphs: GraphSet, counts: Path | None) -> dict[str, dict[str, int] | None]:
    test = graphs.in_split("test")
    seen = seen_counts(graphs, "test", instead=counts) if len(test) and (graphs.y != UNLABELLED).all() else None
    if seen is None:
        return dict.fromkeys(SHOTS)
    return {
        name: {"images": len(test.edge_graph[mask].unique()), "relations": int(mask.sum())}
        for name, mask in shot_masks(seen.of_relations(test)).items()
    }


def _tail(counts: Tensor) -> dict[str, float | None]:
    counts = counts[counts > 0].sort(descending=True).values
    total = int(counts.sum())
    return {
        "distinct": len(counts),
        "top_10_share": 100 * int(counts[:10].sum()) / total if total else None,
        "make_up_half": int((2 * (counts.cumsum(0) - counts) < total).sum()),
        "rare": int((counts <= RARE).sum()),
        "seen_once": int((counts == 1).sum()),
    }


def _not_in_train(graphs: GraphSet) -> dict[str, list[str]] | None:
    if "train" not in graphs.split:
        return None
    used, trained = graphs.used_vocabulary(), graphs.in_split("train").used_vocabulary()
    return {
        "classes": sorted(set(used.objects) - set(trained.objects)),
        "predicates": sorted(set(used.predicates) - set(trained.predicates)),
    }


def _flaws(graphs: GraphSet) -> dict[str, int]:
    subjects, targets = graphs.edge_index
    pairs = (subjects * len(graphs.y) + targets).unique(return_inverse=True)[1]
    distinct_rows = (pairs * len(graphs.vocabulary.predicates) + graphs.edge_type).unique()
    size = graphs.image_size[graphs.node_graph].repeat(1, 2)  # [N, 4], 0 where not known
    outside = (graphs.boxes < 0) | ((graphs.boxes > size) & (size > 0))
    return {
        "self_relations": int((subjects == targets).sum()),
        "repeated_relations": len(subjects) - len(distinct_rows),
        "boxes_without_area": int((area(graphs.boxes.clamp(min=0)) == 0).sum()),
        "boxes_that_leave_the_image": int(outside.any(dim=1).sum()),
        "objects_without_a_label": int((graphs.y == UNLABELLED).sum()),
        "graphs_without_relations": int((graphs.edge_ptr.diff() == 0).sum()),
    }


def _by_frequency(names: Sequence[str], counts: Tensor) -> dict[str, int]:
    return dict(sorted(zip(names, counts.tolist(), strict=True), key=lambda item: -item[1]))
