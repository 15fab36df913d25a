import random
from collections import Counter, defaultdict

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data

import perturb.fillers
from graphs import GraphSet, InputError, Vocabulary, from_records
from graphs.text.word_vectors import nearest_classes
from perturb import hit_rates, make_perturbation
from perturb.base import Queue, Scenes

METHODS = ["rand", "neigh", "graphn", "oracle"]


def dataset_of(*scenes):
    """Each scene is (split, labels, relations)."""
    return from_records(
        {
            "id": number,
            "split": split,
            "objects": [{"label": label, "box": [0, 0, 10, 10]} for label in labels],
            "relations": [{"subject": s, "predicate": p, "object": o} for s, p, o in relations],
        }
        for number, (split, labels, relations) in enumerate(scenes)
    )


def on(split, subject, target):
    return split, [subject, target], [(0, "on", 1)]


def random_dataset(seed):
    """Has empty graphs, lone objects, self-relations and repeats, and one class without a vector."""
    rng = random.Random(seed)
    scenes = [on("test", "a", "unseen")]
    for split in ["train"] * 25 + ["val"] * 3 + ["test"] * 25:
        labels = rng.choices("abcdefgh", k=rng.randrange(8))
        count = rng.randrange(9) if labels else 0
        relations = [(rng.randrange(len(labels)), rng.choice("pq"), rng.randrange(len(labels))) for _ in range(count)]
        scenes.append((split, labels, relations))
    dataset = dataset_of(*scenes)
    vectors = torch.randn(len(dataset.vocabulary.objects), 4, generator=torch.Generator().manual_seed(seed))
    vectors[2] = 0
    return dataset, torch.nn.functional.normalize(vectors)


def on_a_circle(count):
    """Vectors by which class i's nearest are i - 1, i + 1, ... in ever wider steps."""
    angles = torch.arange(count) ** 1.2 / count**1.2
    return torch.stack([angles.cos(), angles.sin()], dim=1)


def new_labels(transform, scene, node, repeats=3000):
    """The share of each label that one node of a scene takes."""
    copies = dataset_of(scene).select([0] * repeats)
    perturbed = transform.apply(copies)
    taken = Counter(perturbed.y[perturbed.node_ptr[:-1] + node].tolist())
    return {perturbed.vocabulary.objects[label]: count / repeats for label, count in taken.items()}


def slow_graphn(dataset, vectors, *, fraction, top_k, alpha, seed):
    """GraphN a node at a time, on the same random numbers. Returns the labels and the number of empty draws."""
    generator = torch.Generator().manual_seed(seed)
    queue = Queue.draw(
        Scenes(dataset.y, dataset.edge_index, dataset.edge_type, dataset.node_graph), fraction, generator
    )
    first, second = (torch.rand(len(dataset.y), dtype=torch.double, generator=generator).tolist() for _ in range(2))
    counts = Counter(map(tuple, dataset.in_split("train").triplets.tolist()))
    nearest = [[label for label in row if label >= 0] for row in nearest_classes(vectors, len(vectors)).tolist()]
    relations = list(zip(*dataset.edge_index.tolist(), dataset.edge_type.tolist(), strict=True))
    y, empty = dataset.y.tolist(), 0
    for node in sorted(queue.chosen.tolist(), key=lambda node: int(queue.turn[node])):
        own, found = y[node], defaultdict(list)
        at_node = [relation for relation in relations if node in relation[:2]]
        for label in range(len(vectors)):
            y[node] = label
            for subject, target, kind in at_node:
                if label != own and counts[y[subject], kind, y[target]]:
                    found[label].append(counts[y[subject], kind, y[target]])
        weights = {
            label: len(seen) / sum(seen)
            for label, seen in found.items()
            if len(seen) >= max(1, min(len(at_node), 2)) and min(seen) >= alpha
        }
        centre, left = own, first[node] * sum(weights.values())
        for centre, weight in weights.items():  # noqa: B007
            if (left := left - weight) < 0:
                break
        empty += not weights
        options = [label for label in [centre, *nearest[centre]] if label != own][: top_k + 1]
        y[node] = options[int(second[node] * len(options))] if options else own
    return y, empty


@given(st.integers(0, 10**6), st.sampled_from([0.2, 0.5, 1.0]), st.integers(0, 9), st.integers(1, 3))
def test_graphn_equals_its_plain_loop(seed, fraction, top_k, alpha):
    dataset, vectors = random_dataset(seed)
    settings = {"fraction": fraction, "top_k": top_k, "alpha": alpha, "seed": seed}
    graphn = make_perturbation("graphn", dataset, vectors=vectors, **settings)

    y = graphn.apply(dataset).y.tolist()

    assert (y, graphn.empty_draws) == slow_graphn(dataset, vectors, **settings)
    assert graphn.draws == sum(max(1, round(fraction * n)) for n in dataset.node_ptr.diff().tolist() if n)


@pytest.mark.parametrize("method", ["graphn", "oracle"])
def test_the_block_size_changes_nothing(method, monkeypatch):
    dataset, vectors = random_dataset(1)
    whole = make_perturbation(method, dataset, vectors=vectors, fraction=0.6).apply(dataset)
    monkeypatch.setattr(perturb.fillers, "BLOCK_CELLS", 25)
    assert torch.equal(make_perturbation(method, dataset, vectors=vectors, fraction=0.6).apply(dataset).y, whole.y)


def test_graphn_favours_rare_training_triplets_down_to_alpha():
    counts = {"cup": 8, "cat": 2, "fox": 1, "pen": 5}
    scenes = [on("train", name, "table") for name, count in counts.items() for _ in range(count)]
    dataset = dataset_of(*scenes, *[on("val", "fox", "table"), on("test", "fox", "table")] * 4)
    graphn = make_perturbation("graphn", dataset, vectors=torch.zeros(5, 2), fraction=1, alpha=2)

    taken = new_labels(graphn, on("train", "pen", "table"), 0)

    assert taken == pytest.approx({"cat": 0.8, "cup": 0.2}, abs=0.03)  # 1/2 against 1/8


def test_graphn_without_a_candidate_takes_one_of_six_neighbours():
    dataset = dataset_of(("train", list("abcdefghij"), []))
    graphn = make_perturbation("graphn", dataset, vectors=on_a_circle(10))

    assert new_labels(graphn, ("train", ["a"], []), 0) == pytest.approx(dict.fromkeys("bcdefg", 1 / 6), abs=0.03)
    assert graphn.empty_rate == 100


def test_rand_is_uniform_over_the_other_classes():
    dataset = dataset_of(("train", list("abcd"), []))
    rand = make_perturbation("rand", dataset, vectors=None)
    assert new_labels(rand, ("train", ["b"], []), 0) == pytest.approx(dict.fromkeys("acd", 1 / 3), abs=0.03)


def test_neigh_is_uniform_over_the_nearest_and_skips_names_without_a_vector():
    dataset, vectors = dataset_of(("train", list("abcde"), [])), on_a_circle(5)
    vectors[1] = 0
    neigh = make_perturbation("neigh", dataset, vectors=vectors, top_k=2)

    assert new_labels(neigh, ("train", ["a"], []), 0) == pytest.approx({"c": 0.5, "d": 0.5}, abs=0.03)
    assert new_labels(neigh, ("train", ["b"], []), 0) == {"b": 1}


def test_nodes_are_chosen_in_proportion_to_their_degree():
    star = dataset_of(("train", list("abcd"), [(0, "on", 1), (2, "on", 0)]))
    perturbed = make_perturbation("rand", star, vectors=None).apply(star.select([0] * 6000))
    shares = (perturbed.original >= 0).view(-1, 4).double().mean(dim=0)
    assert shares.tolist() == pytest.approx([2 / 4.01, 1 / 4.01, 1 / 4.01, 0.01 / 4.01], abs=0.02)


@pytest.mark.parametrize(("nodes", "changed"), [(0, 0), (1, 1), (2, 1), (7, 1), (8, 2), (30, 6)])
def test_a_fifth_of_the_nodes_change(nodes, changed):
    dataset = dataset_of(("train", ["a"] * nodes, []), on("test", "a", "b"))
    assert int((make_perturbation("rand", dataset, vectors=None)(dataset[0]).original >= 0).sum()) == changed


@given(st.integers(0, 10**6), st.sampled_from([0.2, 1.0]))
def test_oracle_makes_zero_shot_triplets_alone(seed, fraction):
    dataset, _ = random_dataset(seed)
    perturbed = make_perturbation("oracle", dataset, vectors=None, fraction=fraction, seed=seed).apply(dataset)

    seen, test = ({t for graph in dataset.in_split(*s) for t in graph.triplets()} for s in (["train", "val"], ["test"]))
    for graph in perturbed:
        changed = graph.original >= 0
        assert changed.sum() <= max(1, round(fraction * graph.num_nodes))
        for triplet, touched in zip(graph.triplets(), changed[graph.edge_index].any(dim=0), strict=True):
            assert not touched or triplet in test - seen


def test_oracle_moves_on_to_a_node_that_can_change_and_counts_validation_as_seen():
    dataset = dataset_of(
        on("train", "cup", "table"), on("val", "cat", "table"), *(on("test", name, "table") for name in ("cat", "fox"))
    )
    oracle = make_perturbation("oracle", dataset, vectors=None)
    assert new_labels(oracle, on("train", "cup", "table"), 0, repeats=50) == {"fox": 1}


@pytest.mark.parametrize("method", METHODS)
class TestEveryMethod:
    def test_a_batch_equals_the_set_and_its_input_stays(self, method):
        dataset, vectors = random_dataset(0)
        transform = make_perturbation(method, dataset, vectors=vectors, seed=3)
        batch = Batch.from_data_list(list(dataset))
        labels, state = dataset.y.clone(), torch.get_rng_state()

        from_batch = GraphSet.from_graphs(transform(batch).to_data_list())
        transform.reseed(3)
        from_set = transform.apply(dataset)

        changed = from_set.y != labels
        assert changed.any() and torch.equal(from_batch.y, from_set.y)
        assert torch.equal(from_batch.original, torch.where(changed, labels, -1))
        assert torch.equal(from_batch.edge_index, dataset.edge_index) and torch.equal(from_batch.boxes, dataset.boxes)
        assert torch.equal(batch.y, labels) and torch.equal(dataset.y, labels) and (batch.original == -1).all()
        assert torch.equal(torch.get_rng_state(), state)
        assert not torch.equal(transform.apply(dataset).y, from_set.y)  # the generator has moved on

    def test_single_graphs_of_every_shape_and_plain_data_pass(self, method):
        dataset, vectors = random_dataset(0)
        transform = make_perturbation(method, dataset, vectors=vectors)
        for graph in dataset:
            plain = Data(y=graph.y, edge_index=graph.edge_index, edge_type=graph.edge_type, num_nodes=graph.num_nodes)
            transform.reseed(1)
            expected = transform(graph)
            transform.reseed(1)
            assert torch.equal(transform(plain).original, expected.original)
        assert len(transform.apply(dataset.select([]))) == 0

    def test_classes_past_the_vectors_are_never_drawn(self, method):
        dataset, vectors = random_dataset(0)
        perturbed = make_perturbation(method, dataset, vectors=vectors[:5], fraction=1).apply(dataset)
        assert perturbed.y[perturbed.original >= 0].max() == 4

    def test_a_second_pass_keeps_the_true_labels(self, method):
        dataset, vectors = random_dataset(0)
        transform = make_perturbation(method, dataset, vectors=vectors, fraction=1)
        twice = transform.apply(transform.apply(dataset))
        assert torch.equal(twice.original, torch.where(twice.y != dataset.y, dataset.y, -1))


@pytest.mark.parametrize("method", ["rand", "neigh", "graphn"])
def test_a_lone_class_stays(method):
    dataset = dataset_of(on("train", "a", "a"))
    assert make_perturbation(method, dataset, vectors=torch.ones(1, 2)).apply(dataset).original.tolist() == [-1, -1]


def test_a_graph_that_is_numbered_otherwise_is_refused():
    dataset = dataset_of(on("train", "a", "b"))
    rand = make_perturbation("rand", dataset, vectors=None)
    with pytest.raises(InputError, match="numbers its names otherwise"):
        rand(dataset.in_vocabulary(Vocabulary(("b", "a"), ("on",)))[0])


def test_hit_rates_worked_by_hand():
    dataset = dataset_of(
        *[on("train", "cup", "table")] * 10,
        on("val", "cup", "table"),  # the eleventh makes it 100-shot
        on("train", "pen", "table"),
        *[on("train", "pot", "table")] * 101,
        *(on("test", name, "table") for name in ("cup", "pen", "fox", "pot")),
    )
    names = ["cup", "cup", "pen", "fox", "pot", "car", "car", "car"]
    objects = [{"label": name, "original": "dog", "box": [0, 0, 5, 5]} for name in names]
    objects += [{"label": name, "box": [0, 0, 5, 5]} for name in ("fox", "table")]
    relations = [{"subject": node, "predicate": "on", "object": 9} for node in range(9)]
    perturbed = from_records([{"id": "1", "objects": objects, "relations": relations}])

    assert hit_rates(perturbed, dataset) == {"zero_shot": 12.5, "10_shot": 12.5, "100_shot": 25, "all": 62.5}
    assert hit_rates(perturbed, dataset.in_split("test")) == {
        "zero_shot": None,
        "10_shot": None,
        "100_shot": None,
        "all": 62.5,
    }
    assert set(hit_rates(perturbed, dataset.in_split("train")).values()) == {None}
    assert set(hit_rates(dataset, dataset).values()) == {None}
