from collections import Counter

import torch
from hypothesis import given
from hypothesis import strategies as st

from graphs.core.records import from_records
from graphs.core.triplets import TripletCounts, shot_masks
from graphs.datasets.counts import seen_counts

CLASSES = st.sampled_from("abcd")
TRIPLETS = st.lists(st.tuples(CLASSES, st.sampled_from(["on", "by"]), CLASSES), max_size=12)


def graphs_of(triplets, splits=()):
    return from_records(
        {
            "id": number,
            "split": splits[number] if splits else None,
            "objects": [{"label": label, "box": [0, 0, 2, 2]} for label in (subject, target)],
            "relations": [{"subject": 0, "predicate": predicate, "object": 1}],
        }
        for number, (subject, predicate, target) in enumerate(triplets)
    )


@given(TRIPLETS, TRIPLETS)
def test_counts_equal_a_counters_across_vocabularies(seen, asked):
    counts, plain = TripletCounts.of(graphs_of(seen)), Counter(seen)

    assert len(counts) == len(plain)
    assert counts.of_relations(graphs_of(asked)).tolist() == [plain[triplet] for triplet in asked]
    assert counts.lookup(counts.triplets).tolist() == counts.counts.tolist()


def test_a_relation_of_an_unlabelled_object_was_never_seen():
    counts = TripletCounts.of(graphs_of([("a", "on", "a")]))

    assert counts.of_relations(graphs_of([("a", "on", None), ("b", "on", None)])).tolist() == [0, 0]


def test_validation_counts_as_seen_unless_it_is_scored():
    graphs = graphs_of([("a", "on", "b")] * 3, ["train", "val", "test"])

    assert seen_counts(graphs, "test").counts.tolist() == [2]
    assert seen_counts(graphs, "val").counts.tolist() == [1]
    assert seen_counts(graphs.in_split("test"), "test") is None


def test_the_edges_of_the_shot_subsets():
    counts = torch.tensor([0, 1, 10, 11, 100, 101])

    subsets = {name: counts[mask].tolist() for name, mask in shot_masks(counts).items()}

    assert subsets == {"zero_shot": [0], "10_shot": [1, 10], "100_shot": [11, 100]}
