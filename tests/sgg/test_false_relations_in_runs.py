import pytest
import torch

import sgg
from graphs import from_records
from graphs.core.records import to_records
from sgg.data.flips import Mirror
from sgg.studies.fidelity import known_part
from sgg.studies.trials import Trial, Trials


@pytest.fixture(scope="module")
def judged(toy):
    """The toy dataset, in which each graph's relations are followed by false ones with a known and a new predicate."""
    lines = list(to_records(toy))
    for line in lines:
        for predicate in (toy.vocabulary.predicates[0], "about"):
            line["relations"].append({"subject": 1, "predicate": predicate, "object": 0, "holds": False})
    return from_records(lines)


def test_false_relations_change_neither_weights_nor_scores(toy, judged, on_owl, tmp_path):
    for name, dataset in (("plain", toy), ("judged", judged)):
        sgg.train(dataset, tmp_path / name, on_owl.updated({"epochs": 1}))
    first, second = sgg.load(tmp_path / "plain"), sgg.load(tmp_path / "judged")

    weights = zip(first.predictor.network.parameters(), second.predictor.network.parameters(), strict=True)
    assert all(torch.equal(*pair) for pair in weights)
    assert second.vocabulary == first.vocabulary
    assert "about" not in first.for_dataset(judged, "predcls", "data").vocabulary.predicates
    assert second.evaluate(judged, task="predcls") == first.evaluate(toy, task="predcls")


def test_studies_take_no_false_relation(toy, judged, full_run, tmp_path):
    run = sgg.load(full_run)
    trials, trial = Trials(judged.in_split("test"), tmp_path), Trial(run, "predcls")

    trials.complete([trial])

    assert len(trials.hits([trial], "R@50")) == len(trials.truth.edge_type) == len(toy.in_split("test").edge_type)
    assert known_part(judged, run).digest() == known_part(toy, run).digest()


def test_stray_boxes_are_mirrored_with_their_graph():
    cup = {"label": "cup", "box": [1, 2, 4, 8]}
    graphs = from_records({"id": name, "width": 10, "height": 9, "objects": [cup], "stray": [cup]} for name in "ab")

    mirrored, _ = Mirror(["cup"], [])(graphs, torch.tensor([True, False]))

    assert [record["stray"][0]["box"] for record in to_records(mirrored)] == [[6, 2, 9, 8], [1, 2, 4, 8]]
