"""How many perturbed triplets really occur in the test split (Knyazev et al., 2021, section 3.2)."""

from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.triplets import SHOTS, TripletCounts, shot_masks
from graphs.core.vocabulary import UNLABELLED
from graphs.datasets.counts import seen_counts

SUBSETS = (*SHOTS, "all")


def changed_relations(graphs: GraphSet) -> Tensor:
    """[E] whether a relation holds and touches a perturbed node."""
    is_changed = graphs.original != UNLABELLED  # [N]
    return graphs.holds & is_changed[graphs.edge_index].any(dim=0)


def hit_rates(perturbed: GraphSet, dataset: GraphSet) -> dict[str, float | None]:
    """For each subset of the test split of `dataset`, the percentage of changed relations whose triplet is in it.

    A rate is None without changed relations or a test split; those of the shot subsets also without a training split.
    """
    rates: dict[str, float | None] = dict.fromkeys(SUBSETS)
    changed = changed_relations(perturbed)
    if not changed.any() or "test" not in dataset.split:
        return rates
    in_test = TripletCounts.of(dataset.in_split("test")).of_relations(perturbed)[changed] > 0
    hits = {"all": in_test}
    if (seen := seen_counts(dataset, "test")) is not None:
        hits |= {name: in_test & mask for name, mask in shot_masks(seen.of_relations(perturbed)[changed]).items()}
    return rates | {name: 100 * int(hit.sum()) / len(hit) for name, hit in hits.items()}
