"""`--swap`, and favouring unseen triplets."""

from dataclasses import replace

import pytest
import torch

import sgg
from graphs import InputError, from_records
from graphs.core.triplets import TripletCounts
from graphs.core.vocabulary import UNLABELLED
from perturb import Perturbation
from perturb.methods import TITLES
from sgg.prediction.ranking import Prediction
from sgg.training.batches.examples import Examples


@pytest.fixture
def steps(monkeypatch):
    """Each training step's perturbation, its perturbed graphs, and its example."""
    taken, last, apply, example = [], [], Perturbation.apply, Examples.__call__

    def applied(self, graphs):
        last[:] = self, apply(self, graphs)
        return last[1]

    def made(self, step):
        result = example(self, step)
        taken.append((*last, result))
        return result

    monkeypatch.setattr(Perturbation, "apply", applied)
    monkeypatch.setattr(Examples, "__call__", made)
    return taken


@pytest.mark.parametrize("method", TITLES)
def test_the_model_reads_swapped_labels_and_learns_the_true_ones(method, steps, toy, on_owl, tmp_path):
    changes = {"swap": method, "label_swaps": 0.5, "alpha": 1, "top_k": 3, "true_label_share": 1, "epochs": 1}

    sgg.train(toy, tmp_path / "run", on_owl.updated(changes))

    own = {"neigh": {"top_k": 3}, "graphn": {"top_k": 3, "alpha": 1}}.get(method, {})
    for perturbation, swapped, example in steps:
        assert (perturbation.method, perturbation.settings) == (method, {"fraction": 0.5, **own})
        assert example.inputs.y.equal(swapped.y) and example.targets.y.equal(swapped.with_true_labels().y)
    assert any((swapped.original != UNLABELLED).any() for _, swapped, _ in steps)
    run = sgg.load(tmp_path / "run")
    assert not run.folder.gan.exists() and run.description.saw_test_labels == (method == "oracle")


def test_graphn_owes_nothing_to_the_test_split(toy, on_owl, tmp_path):
    settings = on_owl.updated({"swap": "graphn", "alpha": 1, "epochs": 1})
    is_test = torch.tensor([split == "test" for split in toy.split])[toy.node_graph]

    for name, dataset in (("one", toy), ("other", replace(toy, y=toy.y.masked_fill(is_test, 0)))):
        sgg.train(dataset, tmp_path / name, settings)

    assert (tmp_path / "one/weights.safetensors").read_bytes() == (tmp_path / "other/weights.safetensors").read_bytes()


def test_a_run_with_the_oracle_s_swaps_and_its_children_say_so(cli, toy_folder, config_file, tmp_path):
    first, second, options = tmp_path / "first", tmp_path / "second", ["--config", config_file, "--epochs", 1]

    cli("train", toy_folder, "--out", first, *options, "--swap", "oracle")
    cli("train", toy_folder, "--out", second, "--from", first, "--swap", "rand")

    for folder, swap in ((first, "oracle"), (second, "rand")):
        assert sgg.load(folder).settings.swap == swap
        assert "upper bound" in cli("evaluate", folder, toy_folder, "--task", "predcls", "--json").json["upper_bound"]


@pytest.mark.parametrize(("augment", "method"), [("none", None), ("gan", None), ("rand", "rand"), ("labels", "oracle")])
def test_the_other_augmentations_keep_their_meaning(augment, method):
    assert sgg.Settings(augment=augment, swap="oracle").perturbation == method


def scene(labels, relations):
    objects = [{"label": label, "box": [0, 0, 5, 5]} for label in labels]
    rows = [{"subject": s, "predicate": p, "object": o} for s, p, o in relations]
    return from_records([{"id": "1", "objects": objects, "relations": rows}])


def test_unseen_triplets_gain_odds_and_a_pair_stays_as_related():
    counts = TripletCounts.of(scene(["ant", "cup", "table"], [(1, "on", 2), (0, "on", 2), (2, "above", 1)]))
    graphs = scene(["table", "cup", "yak"], [(0, "near", 1), (0, "on", 1)]).without_relations()
    pairs, near_and_on = torch.tensor([[1, 0, 2, 1], [0, 1, 0, 2]]), torch.tensor([[0.2, 0.3]] * 3 + [[0, 0]])
    prediction = Prediction(graphs, pairs, near_and_on, (), graphs)

    favoured = prediction.favouring_unseen(counts, 3)

    assert favoured.predicates.allclose(torch.tensor([[1 / 3, 1 / 6], [0.2, 0.3], [0.2, 0.3], [0, 0]]))
    assert favoured.ranked()[0].triplets()[0] == ("cup", "near", "table")
    assert prediction.favouring_unseen(counts, 1).predicates.allclose(near_and_on)


def test_the_option_favours_what_the_run_never_trained_on(open_run, toy, toy_folder, cli):
    plain, favoured = (
        next(iter(sgg.load(open_run, favour_unseen=factor).predictions(toy.in_split("test"), task="predcls")))
        for factor in (1, 50)
    )
    recalls = [
        cli("evaluate", open_run, toy_folder, "--task", "predcls", "--favour-unseen", factor, "--json").json["all"]
        for factor in (1, 50)
    ]

    expected = plain.favouring_unseen(sgg.load(open_run).counts("val"), 50).predicates
    assert favoured.predicates.allclose(expected) and not plain.predicates.allclose(expected)
    assert recalls[1]["R@50"] < recalls[0]["R@50"]
    with pytest.raises(InputError, match="1 or more"):
        sgg.load(open_run, favour_unseen=0)
