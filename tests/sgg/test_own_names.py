"""A user's or a dataset's names are never taken for what they are not, and a service may ask from many threads."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch

import sgg
from graphs import InputError, Vocabulary, from_records
from sgg.data import names
from sgg.data.predicate_mix import truthful_mix
from sgg.features.cache import FeatureCache
from sgg.features.owl import queries
from sgg.studies.robustness import Plan, Robustness
from sgg.studies.trials import Trials

HELMET = from_records(
    [
        {
            "id": "rider",
            "width": 300,
            "height": 400,
            "objects": [{"label": "man", "box": [80, 40, 220, 390]}, {"label": "helmet", "box": [120, 40, 180, 90]}],
        }
    ]
)


@pytest.fixture(scope="module")
def starter():
    """Without a photo it needs only the detector's configuration."""
    return sgg.load("starter")


def probabilities(run):
    """Of each predicate from the man to the helmet."""
    (prediction,) = run.predictions(HELMET, task="predcls")
    return dict(zip(run.vocabulary.predicates, prediction.predicates[0].tolist(), strict=True))


def test_a_truthful_mix_worked_by_hand():
    mix = truthful_mix(["sitting on", "standing on", "holding", "wearing"], ["standing on", "on", "grips", "not on"])

    assert mix.tolist() == [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]]


def test_leaving_out_wearing_does_not_make_a_worn_helmet_held(starter):
    own = probabilities(starter)

    alone = probabilities(starter.with_names(predicates=["holding"]))

    assert own["wearing"] > 10 * own["holding"]
    assert alone["holding"] == pytest.approx(own["holding"], rel=1e-4)


def test_another_wording_gets_the_probability_and_a_negation_is_never_said(starter, capsys):
    said = probabilities(starter.with_names(predicates=["wears", "not wearing", "without", "taking off"]))

    assert said == {"wears": pytest.approx(probabilities(starter)["wearing"], rel=1e-4)}
    assert "never learned 'not wearing', 'without', 'taking off'" in capsys.readouterr().err
    with pytest.raises(InputError, match="never learned 'not wearing'"):
        starter.with_names(predicates=["not wearing"])


@pytest.fixture
def reworded(toy):
    """The toy dataset, in which "on" is called "on on". Its word vector stays the same."""
    predicates = tuple("on on" if name == "on" else name for name in toy.vocabulary.predicates)
    return replace(toy, vocabulary=Vocabulary(toy.vocabulary.objects, predicates))


def test_a_dataset_s_names_are_taken_where_the_run_lacks_them(open_run, toy, reworded, toy_vectors, capsys):
    run = sgg.load(open_run, vectors=str(toy_vectors))

    asked = run.evaluate(reworded, task="predcls", vocabulary="data")
    assert "--vocabulary" not in capsys.readouterr().err
    by_default = run.evaluate(reworded, task="predcls")
    kept = run.evaluate(reworded, task="predcls", vocabulary="run")

    assert by_default == asked
    assert asked["by_predicate"]["on on"]["ngR@100"] > kept["by_predicate"]["on on"]["ngR@100"] == 0
    assert [scores["vocabulary"] for scores in (by_default, kept, run.evaluate(toy))] == ["data", "run", "run"]


def test_robustness_chooses_among_the_names_that_evaluate_does(open_run, reworded, toy_vectors, tmp_path, capsys):
    run = sgg.load(open_run, vectors=str(toy_vectors))
    plan = Plan.of(["predcls"], ["fog"], severities=[1], curves=[], seed=0)

    results = Robustness([("run", run)], plan, Trials(reworded.in_split("test"), tmp_path), reworded).measure()

    assert "`evaluate --vocabulary run`" in capsys.readouterr().err  # robustness has no such option
    assert results["runs"][0]["clean"]["predcls"] == run.evaluate(reworded, task="predcls")["all"]


def test_a_dataset_with_too_many_names_leaves_the_run_its_own(open_run, reworded, toy_vectors, monkeypatch):
    monkeypatch.setattr(names, "MOST_NAMES", 2)
    run = sgg.load(open_run, vectors=str(toy_vectors))

    assert run.for_dataset(reworded, "predcls") is run
    with pytest.raises(InputError, match="1 to 2 predicates"):
        run.for_dataset(reworded, "predcls", "data")
    with pytest.raises(InputError, match="1 to 2 classes"):
        run.for_dataset(reworded, "sgcls", "data")


def test_a_name_of_the_test_split_alone_does_not_change_the_run_s_names(open_run, toy, toy_vectors):
    is_test = torch.tensor([split == "test" for split in toy.split])[toy.edge_graph]
    vocabulary = toy.vocabulary.extended(Vocabulary((), ("on on",)))
    edge_type = toy.edge_type.masked_fill(is_test, len(vocabulary.predicates) - 1)

    scores = sgg.load(open_run, vectors=str(toy_vectors)).evaluate(
        replace(toy, vocabulary=vocabulary, edge_type=edge_type), task="predcls"
    )

    assert (scores["vocabulary"], scores["all"]["R@100"]) == ("run", 0)


@pytest.mark.parametrize(
    ("name", "cause"), [("abcde fghij klmno", "17 tokens long, and the detector's limit is 16"), ("马", "only English")]
)
def test_a_class_that_the_detector_cannot_read_is_refused(name, cause, open_run, toy_vectors):
    """The tiny detector has a token for each letter."""
    run = sgg.load(open_run, vectors=str(toy_vectors))

    assert run.with_names(["abcde fghij klmn", "café"]).vocabulary.objects == ("abcde fghij klmn", "café")
    with pytest.raises(InputError, match=cause):
        run.with_names(["dog", name])


def test_training_refuses_a_class_that_the_detector_would_cut(on_owl, toy, tmp_path):
    classes = tuple(name.replace("dog", "abcde fghij klmno") for name in toy.vocabulary.objects)

    with pytest.raises(InputError, match="17 tokens long"):
        sgg.train(replace(toy, vocabulary=Vocabulary(classes, toy.vocabulary.predicates)), tmp_path / "run", on_owl)


def test_names_may_come_as_a_set_or_a_generator(open_run):
    run = sgg.load(open_run)

    chosen = run.with_names({"dog", "chair"}, (name for name in ["on"]))

    assert chosen.vocabulary == Vocabulary(("chair", "dog"), ("on",))
    with pytest.raises(InputError, match="classes must be a list of names"):
        run.with_names({0: "dog"})


def test_the_digest_tells_names_and_options_apart(open_run):
    run = sgg.load(open_run)
    own = run.digest
    others = run.with_names(["dog"]), run.with_names(["chair"]), run.with_names(predicates=["on"])

    assert len({own, sgg.load(open_run, reweight=1).digest, *(other.digest for other in others)}) == 5
    assert sgg.load(open_run).digest == own


def test_threads_get_what_one_thread_gets_and_memory_stays_bounded(open_run, toy, toy_vectors, monkeypatch):
    monkeypatch.setattr(queries, "MOST_REMEMBERED", 100)
    lists = [["dog", f"cat {first}{second}"] for first in "abcde" for second in "abcdefgh"]

    def answers(mapped):
        run = sgg.load(open_run, vectors=str(toy_vectors), debias="tde")
        graphs = list(mapped(lambda classes: run.predict(toy.image_path[0], classes=classes), lists))
        return run, [(graph.labels(), graph.edge_score) for graph in graphs]

    with ThreadPoolExecutor(6) as pool:
        run, together = answers(pool.map)
    _, alone = answers(map)

    for (labels, scores), (expected_labels, expected_scores) in zip(together, alone, strict=True):
        assert labels == expected_labels
        torch.testing.assert_close(scores, expected_scores)
    assert len(run._with_lists) <= 8
    assert len(run.predictor.encoder.open_detector.queries._remembered) <= 100


def test_a_service_does_not_list_the_cache_for_each_new_name(open_run, toy_vectors, tmp_path, monkeypatch):
    monkeypatch.setenv("SGG_CACHE", str(tmp_path))
    run = sgg.load(open_run, vectors=str(toy_vectors))

    with patch.object(FeatureCache, "_take_stock", autospec=True, side_effect=FeatureCache._take_stock) as listing:
        for letter in "abc":
            run.with_names([f"dog {letter}"])

    assert listing.call_count == 1


def test_resuming_refuses_another_parent(open_run, full_run, toy, tmp_path):
    settings = sgg.load(open_run).description.handed_down.updated({"epochs": 1})
    sgg.train(toy[:12], tmp_path / "child", settings, start_from=open_run)

    assert sgg.train(toy[:12], tmp_path / "child", start_from=open_run, resume=True) == 0
    with pytest.raises(InputError, match="was started from another run than"):
        sgg.train(toy[:12], tmp_path / "child", start_from=full_run, resume=True)
    with pytest.raises(InputError, match="was not started from another run"):
        sgg.train(toy, open_run, start_from=full_run, resume=True)
