"""What favours rare predicates: TDE and TE, the choice of DPL's and HiKER's epoch, and HiKER's thinning."""

from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import sgg
from graphs import TripletCounts, from_records
from graphs.core.records import to_records
from sgg.data.knowledge import Knowledge
from sgg.layers.averages import averaging
from sgg.layers.predicate_head import pair_encoder
from sgg.models.hiker.model import thinning_weights
from sgg.prediction.stream import stream
from sgg.training.loop import Loop


def pairs_of(toy, triplets):
    """For each triplet a graph of its own, all with one image and one pair of boxes."""
    line = next(iter(to_records(toy.in_split("train")[:1])))
    return from_records(
        line
        | {
            "id": str(number),
            "objects": [box | {"label": name} for box, name in zip(line["objects"], (subject, target), strict=False)],
            "relations": [{"subject": 0, "predicate": predicate, "object": 1}],
        }
        for number, (subject, predicate, target) in enumerate(triplets)
    )


def both_passes(predictor, graphs):
    """The predicate logits of the real pass and of the counterfactual one."""
    passes = []
    with predictor.network.model.register_forward_hook(lambda _, __, logits: passes.append(logits.predicates)):
        next(stream(predictor, graphs, task="predcls"))
    return passes


@pytest.mark.parametrize("model", ["motifs", "vctree", "dpl", "vtranse", "imp", "hiker"])
def test_the_counterfactual_pass_does_not_know_the_true_labels(model, toy, for_model, tmp_path):
    graphs = toy.in_split("train")[:3]
    sgg.train(graphs, tmp_path / "run", for_model(model, epochs=2, learning_rate=0.02), validate=False)
    for debias in ("tde", "te"):
        predictor = sgg.load(tmp_path / "run", debias=debias).predictor
        if model in ("motifs", "vctree", "dpl"):  # as published, their first context layer reads the real objects
            predictor.network.model.description.labels.weight.data.zero_()
        if model == "vctree":
            predictor.network.model.scorer.prior.table.data.fill_(1)

        real, imagined = both_passes(predictor, graphs)
        renamed_real, renamed_imagined = both_passes(predictor, replace(graphs, y=graphs.y.roll(1)))

        assert (real - renamed_real).abs().max() > 0.01
        torch.testing.assert_close(imagined, renamed_imagined)
        if model in ("imp", "hiker"):  # nor the image
            elsewhere = replace(graphs, image_path=graphs.image_path[::-1])
            torch.testing.assert_close(imagined, both_passes(predictor, elsewhere)[1])


def test_the_counterfactual_labels_are_the_mean_subject_and_the_mean_object(toy, tiny):
    seen = pairs_of(toy, [("cat", "on", "mat")] * 3 + [("dog", "on", "cat")])
    knowledge = Knowledge.of(seen, torch.eye(4))
    labels_alone = tiny.updated({"pair_geometry": False, "pair_rivalry": False, "pair_similarity": False})
    encoder, features = pair_encoder(labels_alone, knowledge, 5).eval(), torch.randn(1, 5)
    cat, dog, mat = (seen.vocabulary.objects.index(name) for name in ("cat", "dog", "mat"))
    pair, labels = SimpleNamespace(edge_index=torch.tensor([[0], [1]])), torch.tensor([dog, mat])

    with averaging(encoder, "replace"):
        imagined = encoder(features, pair, labels)

    rows = encoder.labels[0].weight
    rows[dog], rows[mat] = (3 * rows[cat] + rows[dog]) / 4, (3 * rows[mat] + rows[cat]) / 4
    torch.testing.assert_close(imagined, encoder(features, pair, labels))


def test_te_takes_out_of_imp_only_what_its_biases_say(toy, for_model, tmp_path):
    """With means in place of zeros, it would also lose what the union's features and the predicates' prior say."""
    graphs = toy.in_split("train")[:3]
    sgg.train(graphs, tmp_path / "run", for_model("imp", pair_labels=False, pair_rivalry=False), validate=False)
    predictor = sgg.load(tmp_path / "run", debias="te").predictor
    for name, weight in predictor.network.model.named_parameters():
        weight.data *= "bias" not in name

    real, imagined = both_passes(predictor, graphs)

    assert real.all()
    assert not imagined.any()


@pytest.mark.parametrize(("model", "kept"), [("motifs", 1), ("dpl", 2), ("hiker", 2)])
def test_dpl_and_hiker_keep_the_epoch_with_the_best_mean_recall(model, kept, toy, for_model, tmp_path, monkeypatch):
    def scores(recall, mean_recall):
        return {"predcls": defaultdict(lambda: recall, {f"mR@{k}": mean_recall for k in (20, 50, 100)})}

    epochs = iter([scores(50, 6), scores(40, 16), scores(45, 12)])
    monkeypatch.setattr(Loop, "_validate", lambda _: next(epochs))

    sgg.train(toy.in_split("train")[:3], tmp_path / "run", for_model(model, epochs=3), validate=False)

    assert max(record["epoch"] for record in sgg.load(tmp_path / "run").folder.history() if record["kept"]) == kept


def test_thinning_worked_by_hand(toy):
    counts = {"on": 20, "in": 4, "near": 4, "under": 2, "by": 1, "at": 1}  # cut to 4, half of the 32 are left
    seen = pairs_of(toy, [("cat", name, "mat") for name, count in counts.items() for _ in range(count)])

    weights = thinning_weights(TripletCounts.of(seen)).tolist()

    expected = dict.fromkeys([None, *counts], 2) | {None: 1, "on": 2 * 4 / 20}
    assert dict(zip([None, *seen.vocabulary.predicates], weights, strict=True)) == pytest.approx(expected)


def test_hiker_learns_a_frequent_predicate_as_if_it_were_rare(toy, for_model, tmp_path):
    subject, target = toy.vocabulary.objects[:2]
    alike = pairs_of(toy, [(subject, name, target) for name in ["on"] * 12 + ["in", "near", "under", "by"]])
    settings = for_model("hiker", augment="none", flip=False, batch_size=16, epochs=20, learning_rate=0.02)
    sgg.train(alike, tmp_path / "run", settings, validate=False)

    predicates = next(stream(sgg.load(tmp_path / "run").predictor, alike[:1], task="predcls")).predicates[0]

    assert predicates.max() / predicates.sum() < 0.45  # a fifth each is right; unthinned, `on` has three quarters
