"""The judge in runs: training it, and the probabilities of claims, of the run's own relations and of questions."""

import copy
import json
import shutil
from dataclasses import replace
from itertools import permutations

import pytest
import torch
from PIL import Image

import sgg
from graphs import InputError, from_records, load_dataset, read_graphs, write_graphs
from graphs.core.records import to_records
from graphs.datasets.splits import with_splits
from sgg.runs.folder import RunFolder
from sgg.runs.tensors import read_tensors
from sgg.training.judging.lessons import Kind, Material, lists_claims
from sgg.training.judging.train import train_judge


@pytest.fixture(scope="module")
def claims(toy):
    """The toy dataset, in which each relation is followed by its reverse, as a false one."""
    lines = list(to_records(toy))
    for line in lines:
        turned = [{**claim, "subject": claim["object"], "object": claim["subject"]} for claim in line["relations"]]
        line["relations"] += [claim | {"holds": False, "by": "rule"} for claim in turned]
    return from_records(lines)


@pytest.fixture(scope="module")
def folder(claims, on_owl, tmp_path_factory):
    folder = tmp_path_factory.mktemp("judged") / "run"
    sgg.train(claims, folder, on_owl.updated({"judge_steps": 150}))
    write_graphs(claims, folder.parent / "graphs.jsonl")
    return folder


@pytest.fixture(scope="module")
def run(folder, toy_vectors):
    return sgg.load(folder, vectors=str(toy_vectors))


@pytest.fixture(scope="module")
def scene(toy):
    return max(toy.in_split("test"), key=lambda graph: graph.num_nodes)


def probabilities(run, graph, claims):
    return run.predict(graph.image_path, boxes=graph.boxes, labels=graph.labels(), claims=claims).edge_probability


def all_probabilities(run, graphs):
    batches = run.predict_graphs(graphs, task="claims")
    return torch.cat([batch.relation_columns.tensors["probability"] for batch in batches])


def test_it_tells_true_claims_from_false_ones_in_new_photos(cli, folder, tmp_path):
    scores = cli("evaluate", folder, folder.parent, "--task", "claims", "--json", "--report", tmp_path).json

    assert scores["all"]["AUC"] > 90 and scores["calibrated"]
    assert sum(part["claims"] for part in scores["by_predicate"].values()) == scores["all"]["claims"]
    assert scores["zero_shot"].keys() >= {"claims", "AUC", "accuracy", "calibration_error"}
    assert "The worst claims" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_left_and_right_are_learned_from_boxes_alone(run, toy):
    right = []
    for graph in toy.in_split("test"):
        pairs = [(a, b) for a, b in permutations(range(graph.num_nodes), 2) if graph.boxes[a, 2] < graph.boxes[b, 0]]
        right += (probabilities(run, graph, [(a, "left of", b) for a, b in pairs]) > 0.5).tolist()
        right += (probabilities(run, graph, [(a, "to the right of", b) for a, b in pairs]) < 0.5).tolist()

    assert len(right) > 50 and sum(right) / len(right) > 0.95


def test_claims_come_back_as_they_came_and_holds_is_not_read(cli, folder, claims, tmp_path):
    test = claims.in_split("test")
    write_graphs(test, tmp_path / "asked.jsonl")
    write_graphs(replace(test, holds=~test.holds), tmp_path / "denied.jsonl")

    for name in ("asked", "denied"):
        outcome = cli("predict", folder, tmp_path / f"{name}.jsonl", "--task", "claims", "--out", tmp_path / name)

    asked, denied = (
        [claim for graph in to_records(read_graphs(tmp_path / name)) for claim in graph["relations"]]
        for name in ("asked", "denied")
    )
    assert [claim.pop("probability") for claim in asked] == [claim["probability"] for claim in denied]
    assert [claim.pop("triplet_probability") for claim in asked] == [claim["probability"] for claim in denied]
    assert asked == [claim for graph in to_records(test) for claim in graph["relations"]]
    assert "probability" in outcome.out


def test_a_claim_s_probability_does_not_depend_on_the_others(run, scene):
    asked = [(a, name, b) for a, b in permutations(range(scene.num_nodes), 2) for name in ("on", "left of")]

    together = probabilities(run, scene, asked)

    torch.testing.assert_close(together[:6], torch.cat([probabilities(run, scene, [claim]) for claim in asked[:6]]))
    assert together.std() > 0.1


def test_wordings_converses_and_denials_agree(run, scene):
    asked = [(0, "above", 1), (0, "over", 1), (1, "below", 0), (0, "not above", 1), (0, "above", 0)]

    above, over, below, denied, itself = probabilities(run, scene, asked).tolist()

    assert [over, below, 1 - denied, itself] == pytest.approx([above, above, above, 0], abs=1e-6)


@pytest.mark.parametrize("options", [{}, {"reweight": 2}, {"debias": "tde"}, {"favour_unseen": 3}], ids=str)
def test_the_run_s_own_relations_get_what_they_would_as_claims(folder, run, scene, options):
    graph = sgg.load(folder, **options).predict(scene.image_path)

    as_claims = all_probabilities(run, from_records([graph.to_record()]))

    torch.testing.assert_close(graph.edge_probability, as_claims, atol=2e-3, rtol=0, equal_nan=True)
    triplets = graph.edge_probability * graph.probability[graph.edge_index].prod(dim=0)
    torch.testing.assert_close(graph.edge_triplet_probability, triplets, equal_nan=True)


def test_only_the_objects_that_the_run_names_have_a_probability(run, scene):
    graph = run.predict(scene.image_path, boxes=scene.boxes[:2], labels=[scene.labels()[0], None])

    assert ["probability" in item for item in graph.to_record()["objects"]] == [False, True]


def test_an_unknown_predicate_gets_a_message_and_no_number(run, scene, capsys):
    found = probabilities(run, scene, [(0, "smuggling", 1), (0, "on", 1)])

    assert found.isnan().tolist() == [True, False]
    assert "has not learned what 'smuggling' means" in capsys.readouterr().err
    with pytest.raises(InputError, match="has not learned what 'smuggling' means"):
        run.ask(scene.image_path, "cup, smuggling, table")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"claims": [(0, "on", 1)]}, "need the boxes"),
        ({"boxes": [[0, 0, 9, 9]] * 2, "claims": [(0, "on", 1)]}, "has no label"),
        ({"boxes": [[0, 0, 9, 9]], "labels": ["cup"], "claims": [(0, "on", 1)]}, "object"),
        ({"boxes": [[0, 0, 9, 9]], "labels": ["cup"], "claims": [("cup", "on", "table")]}, "number of a box"),
        ({"boxes": [[0, 0, 9, 9]] * 2, "labels": ["cup"] * 2, "claims": [(0, "on", 1)], "top": 1}, "do not apply"),
    ],
)
def test_bad_claims_are_refused(run, scene, given, cause):
    with pytest.raises(InputError, match=cause):
        run.predict(scene.image_path, **given)


def test_ask_answers_each_question_as_if_it_were_alone(cli, folder, run, scene, tmp_path):
    first, second = run.vocabulary.objects[:2]
    questions = [f"{first}, left of, {second}", f"{second}, on, {first}"]
    (tmp_path / "broken.jpg").write_bytes(b"no photo")

    options = [part for question in questions for part in ("--question", question)]
    outcome = cli("ask", folder, scene.image_path, tmp_path / "broken.jpg", *options, "--json")

    alone = [run.ask(scene.image_path, question) for question in questions]
    assert json.loads(outcome.out)["answers"] == [answer._asdict() for answer in alone]
    assert (outcome.status, "broken.jpg" in outcome.err) == (2, True)
    assert all(0 < answer.probability < 1 and len(answer.subject) == len(answer.object) == 4 for answer in alone)
    assert [bool(alone[0]._replace(probability=value)) for value in (0.4, 0.6)] == [False, True]


@pytest.mark.parametrize("question", ["is the man riding?", "man, riding", "man, , bike", ("man", "riding"), None])
def test_a_question_needs_three_parts(run, scene, question):
    with pytest.raises(InputError, match="a subject, a predicate and an object"):
        run.ask(scene.image_path, question)


def test_a_panorama_keeps_the_probabilities_of_its_windows(run, scene):
    picture = Image.open(scene.image_path).resize((900, 100))
    first, second = run.vocabulary.objects[:2]

    found = run.predict(picture)
    named = run.predict(picture, boxes=[[0, 0, 90, 90], [800, 0, 890, 90]])

    assert not found.probability.isnan().any() and named.probability.shape == (2,)
    assert 0 < run.ask(picture, (first, "left of", second)).probability < 1


def test_a_run_without_a_judge_keeps_its_scores_and_says_why_it_cannot_answer(
    claims, on_owl, run, full_run, scene, tmp_path
):
    sgg.train(claims, tmp_path / "run", on_owl.updated({"judge_steps": 0}))
    without = sgg.load(tmp_path / "run")

    graph = without.predict(scene.image_path)

    assert torch.equal(graph.edge_score, run.predict(scene.image_path).edge_score) and "edge_probability" not in graph
    with pytest.raises(InputError, match="--judge-only` adds one"):
        without.ask(scene.image_path, "cup, on, table")
    with pytest.raises(InputError, match="model motifs can have none"):
        sgg.load(full_run).evaluate(claims, task="claims")


def test_a_run_that_saw_no_false_claim_says_once_that_it_is_not_calibrated(open_run, run, scene, capsys):
    run.predict(scene.image_path)
    assert "not calibrated" not in capsys.readouterr().err
    derived_only = sgg.load(open_run)

    derived_only.predict([scene.image_path] * 2)
    derived_only.predict(scene.image_path)

    assert capsys.readouterr().err.count("not calibrated") == 1


def test_beliefs_about_the_relation_model_s_own_training_photos_are_hidden(folder):
    memory, _ = read_tensors(RunFolder(folder).judge.memory)

    assert len(memory["claims.beliefs"]) > 100
    assert not memory["claims.beliefs"].any() and not memory["claims.rival_beliefs"].any()


def test_a_further_dataset_of_claims_teaches_only_the_judge_and_its_photos_are_no_test(toy, claims, on_owl, tmp_path):
    annotated = toy.in_split("train")[:12]
    further = claims.in_split("train")[12:]
    sgg.train(annotated, tmp_path / "alone", on_owl, validate=False)

    sgg.train([annotated, further], tmp_path / "both", on_owl, validate=False)

    alone, both = RunFolder(tmp_path / "alone"), RunFolder(tmp_path / "both")
    assert both.weights_digest() == alone.weights_digest()
    assert read_tensors(both.judge.memory)[0]["claims.beliefs"].any()
    assert sgg.load(both.path).fingerprints().recognises(further).all()


def test_a_few_corrections_help_at_once_and_change_little_else(cli, folder, run, claims, toy_vectors, tmp_path):
    test = claims.in_split("test")
    before = all_probabilities(run, test)
    believed = before.argsort(descending=True)[:3].sort().values
    corrections = replace(test, holds=torch.zeros_like(test.holds), split=[""] * len(test)).with_relations(believed)
    write_graphs(corrections, tmp_path / "corrections.jsonl")

    options = ["--from", folder, "--out", tmp_path / "child", "--vectors", toy_vectors]
    outcome = cli("train", tmp_path / "corrections.jsonl", *options)

    child = sgg.load(tmp_path / "child")
    assert "only the judge learns" in outcome.err and child.vocabulary == run.vocabulary
    assert child.folder.weights_digest() == run.folder.weights_digest() and child.digest != run.digest
    assert (before[believed] > 0.5).all() and (all_probabilities(child, test)[believed] < 0.5).all()
    others = claims.in_split("train", "val")
    agrees = (all_probabilities(child, others) > 0.5) == (all_probabilities(run, others) > 0.5)
    assert agrees.float().mean() > 0.95


def test_a_child_without_false_claims_inherits_the_judge(folder, run, toy, claims, on_owl, tmp_path):
    sgg.train(toy, tmp_path / "child", on_owl, start_from=folder)

    scores = sgg.load(tmp_path / "child").evaluate(claims, task="claims")

    assert scores["calibrated"] and scores["all"]["AUC"] > 90


def test_judge_only_spares_the_test_split_of_annotations_without_splits(open_run, toy, on_owl, tmp_path):
    unsplit = replace(toy.in_split("test"), split=[""] * toy.split.count("test"))

    sgg.train(unsplit, tmp_path / "child", on_owl, start_from=open_run, judge_only=True)

    is_test = [split == "test" for split in with_splits(unsplit).split]
    assert any(is_test) and (~sgg.load(tmp_path / "child").fingerprints().recognises(unsplit)).tolist() == is_test


def test_judge_only_leaves_a_run_that_was_written_meanwhile(open_run, toy, on_owl, tmp_path, monkeypatch):
    def with_a_rival(*arguments):
        shutil.copytree(open_run, tmp_path / "child")
        return train_judge(*arguments)

    monkeypatch.setattr("sgg.training.judging.stage.train_judge", with_a_rival)

    with pytest.raises(InputError, match="stays"):
        sgg.train(toy, tmp_path / "child", on_owl, start_from=open_run, judge_only=True)
    assert RunFolder(tmp_path / "child").weights_digest() == RunFolder(open_run).weights_digest()


def test_a_name_that_only_the_test_split_has_plays_no_part(folder, claims, tmp_path):
    lines = list(to_records(claims))
    next(line for line in lines if line["split"] == "test")["objects"][0]["label"] = "unicorn"

    settings = RunFolder(folder).description().handed_down.updated({"judge_steps": 1})  # with no vectors for new names
    sgg.train(from_records(lines), tmp_path / "child", settings, start_from=folder, judge_only=True)

    assert RunFolder(tmp_path / "child").judge.exists()


def test_judge_only_needs_a_parent_that_can_have_a_judge_and_its_settings(cli, folder, full_run, tmp_path):
    for options, cause in (
        ([], "name that run with --from"),
        (["--from", full_run], "can have no judge"),
        (["--from", folder, "--epochs", 5], "cannot change epochs"),
    ):
        outcome = cli("train", folder.parent, "--judge-only", "--out", tmp_path / "run", *options)

        assert (outcome.status, cause in outcome.err) == (2, True)
    assert not (tmp_path / "run").exists()


def test_a_second_round_of_claims_keeps_the_relation_model_s_beliefs(folder, claims, on_owl, tmp_path):
    fresh = replace(claims.in_split("test"), split=["train"] * claims.split.count("test"))
    sgg.train(claims, tmp_path / "bare", on_owl.updated({"judge_steps": 0}))

    sgg.train(fresh, tmp_path / "first", on_owl, start_from=tmp_path / "bare", judge_only=True)
    RunFolder(tmp_path / "first").judge.weights.unlink()  # so that the second has no memory of beliefs but its own
    sgg.train(fresh, tmp_path / "second", on_owl, start_from=tmp_path / "first", judge_only=True)

    assert read_tensors(RunFolder(tmp_path / "second").judge.memory)[0]["claims.beliefs"].any()
    assert sgg.load(tmp_path / "bare").description.handed_down.judge_steps is None


def test_a_few_marked_mistakes_do_not_make_annotations_judged_claims(toy):
    marked = replace(toy, holds=torch.arange(len(toy.holds)) > 0)

    assert not lists_claims(marked) and not lists_claims(toy.without_relations())
    assert Kind.JUDGED not in Material.of([marked], [torch.ones(len(toy), dtype=torch.bool)], torch.Generator()).kinds


def test_stray_boxes_alone_are_corrections(folder, run, scene, toy_vectors, cli, tmp_path):
    found = run.predict(scene.image_path)
    best = int(found.probability.argmax())
    stray = {"label": found.labels()[best], "box": found.boxes[best].tolist()}
    write_graphs(from_records([{"id": "a", "image": scene.image_path, "stray": [stray]}]), tmp_path / "stray.jsonl")

    cli("train", tmp_path / "stray.jsonl", "--from", folder, "--out", tmp_path / "child", "--vectors", toy_vectors)

    assert sgg.load(tmp_path / "child").predict(scene.image_path).probability[best] < 0.5 * found.probability[best]


def test_a_denial_stays_the_complement_of_its_question(run):
    judge = copy.deepcopy(run.predictor.judge)
    judge.question_calibration.line = torch.tensor([0.9, 2.0])

    plain = judge.as_question("wearing", torch.tensor([0.3]))

    assert plain > 0.7 and judge.as_question("not wearing", torch.tensor([0.7])) == pytest.approx(1 - plain, abs=1e-5)


def test_a_parent_that_saw_no_photo_does_not_blind_its_child(toy, on_owl, scene, tmp_path):
    sgg.train(replace(toy, image_path=[""] * len(toy)), tmp_path / "parent", on_owl)
    sgg.train(toy, tmp_path / "child", on_owl, start_from=tmp_path / "parent")
    question = (toy.vocabulary.objects[0], "on", toy.vocabulary.objects[1])

    with pytest.raises(InputError, match="learned from no photo"):
        sgg.load(tmp_path / "parent").ask(scene.image_path, question)
    assert sgg.load(tmp_path / "child").ask(scene.image_path, question).subject is not None


@pytest.mark.slow
def test_the_starter_judges_real_claims(real_data):
    scores = sgg.load("starter").evaluate(load_dataset(real_data / "judged"), task="claims", split="val")

    assert scores["all"]["AUC"] > 95 and scores["all"]["calibration_error"] < 4
