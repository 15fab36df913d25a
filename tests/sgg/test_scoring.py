import json
import random
from statistics import mean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphs import InputError, TripletCounts, from_records, write_graphs
from sgg import score_predictions


def record(relations, *, labels="abc", image_id="1", **fields):
    objects = [{"label": label, "box": [20 * row, 0, 20 * row + 10, 10]} for row, label in enumerate(labels)]
    keys = ("subject", "object", "predicate", "score")
    relations = [dict(zip(keys, relation, strict=False)) for relation in relations]
    return {"id": image_id, "objects": objects, "relations": relations, **fields}


def scored(truth, predicted, **options):
    return score_predictions(from_records(truth), from_records(predicted), **options)


def test_score_equals_the_evaluator_of_knyazev_et_al(cli, real_data):
    expected = json.loads((real_data / "scoring/expected.json").read_bytes())

    scores = cli("score", real_data / "photos", real_data / "scoring/predictions.jsonl", "--json").json

    for subset, values in expected.items():
        assert scores[subset] == pytest.approx(values, abs=1e-3)


@pytest.mark.parametrize(("protocol", "recall"), [("standard", 200 / 3), ("strict", 50)])
def test_repeated_rows_count_only_in_the_standard_protocol(protocol, recall):
    truth = record([(0, 1, "on"), (0, 1, "on"), (2, 1, "near")])

    scores = scored([truth], [record([(0, 1, "on")])], protocol=protocol)

    assert (scores["all"]["R@20"], scores["all"]["mR@20"]) == pytest.approx((recall, 50))
    assert [scores["by_predicate"][name]["R@20"] for name in ("on", "near")] == [100, 0]


def test_the_scorer_itself_ranks_and_applies_the_graph_constraint():
    scores = scored([record([(0, 1, "on")])], [record([(0, 1, "on", 0.2), (0, 1, "near", 0.7)])])["all"]

    assert (scores["R@100"], scores["ngR@100"]) == (0, 100)


def test_an_image_without_a_prediction_scores_zero_with_a_note(capsys):
    truth = [record([(0, 1, "on")], image_id=name) for name in "12"]

    assert scored(truth, truth[:1])["all"]["R@20"] == 50
    assert "1 of 2 images have no prediction" in capsys.readouterr().err
    with pytest.raises(InputError, match="none of the ids"):
        scored(truth, [record([], image_id="3")])


def test_shot_subsets_are_null_without_counts_and_rates_over_nothing_are_null():
    truth = [record([(0, 1, "on"), (1, 2, "on")])]
    counts = TripletCounts.of(from_records([record([(1, 0, "on")], labels="BA")]))

    with_counts = scored(truth, [record([(1, 2, "on")])], counts=counts)

    assert scored(truth, truth)["zero_shot"] is None
    assert [with_counts[name]["R@20"] for name in ("zero_shot", "10_shot", "100_shot")] == [100, 0, None]


def test_validation_is_scored_against_training_counts_alone(cli, tmp_path):
    lines = [
        record([(0, 1, "by" if split == "train" else "on")], image_id=split, split=split)
        for split in ("train", "val", "test")
    ]
    write_graphs(from_records(lines), path := tmp_path / "graphs.jsonl")

    zero_shot = [cli("score", path, path, "--split", split, "--json").json["zero_shot"] for split in ("val", "test")]

    assert [subset["relations"] for subset in zero_shot] == [1, 0]


def random_records(rng, *, relations):
    def box():
        left, top = rng.randint(0, 3), rng.randint(0, 3)
        return [left, top, left + rng.randint(4, 7), top + rng.randint(0, 7)]

    def score():
        return rng.choice([0.25, 0.5, 1])  # exact in binary, with many ties

    lines = []
    for image_id in "123":
        objects = [{"label": rng.choice("ab"), "box": box(), "score": score()} for _ in range(rng.randint(1, 9))]
        ends = [(rng.randrange(len(objects)), rng.randrange(len(objects))) for _ in range(rng.randint(1, relations))]
        rows = [{"subject": s, "object": o, "predicate": rng.choice("pqr"), "score": score()} for s, o in ends]
        lines.append({"id": image_id, "objects": objects, "relations": rows})
    return lines


def plain_hits(truth, predicted, k, *, constrained):
    def same(true, guess):
        (a, b, c, d), (e, f, g, h) = true["box"], guess["box"]
        shared = max(0, min(c, g) - max(a, e)) * max(0, min(d, h) - max(b, f))
        return true["label"] == guess["label"] and 0 < 2 * shared >= (c - a) * (d - b) + (g - e) * (h - f) - shared

    guesses, ends = predicted["objects"], ("subject", "object")
    rows = sorted(
        predicted["relations"],
        key=lambda r: -r["score"] * guesses[r["subject"]]["score"] * guesses[r["object"]]["score"],
    )
    if constrained:
        pairs = [(row["subject"], row["object"]) for row in rows]
        rows = [row for position, row in enumerate(rows) if pairs[position] not in pairs[:position]]
    return [
        any(
            row["predicate"] == true["predicate"]
            and all(same(truth["objects"][true[e]], guesses[row[e]]) for e in ends)
            for row in rows[:k]
        )
        for true in truth["relations"]
    ]


@given(st.integers(0, 10**6), st.sampled_from([20, 50, 100]), st.booleans())
def test_the_scorer_equals_a_plain_loop(seed, k, constrained):
    rng = random.Random(seed)
    truth, predicted = random_records(rng, relations=8), random_records(rng, relations=150)

    for line in predicted:  # or the predictions would be under the graph constraint
        line["relations"] += [{"subject": 0, "object": 0, "predicate": name, "score": 0} for name in "pq"]

    scores = scored(truth, predicted[::-1])["all"]

    hits = [plain_hits(*pair, k, constrained=constrained) for pair in zip(truth, predicted, strict=True)]
    by_predicate = {}
    for line, found in zip(truth, hits, strict=True):
        for name in {row["predicate"] for row in line["relations"]}:
            own = [hit for hit, row in zip(found, line["relations"], strict=True) if row["predicate"] == name]
            by_predicate.setdefault(name, []).append(mean(own))
    prefix = "" if constrained else "ng"
    assert scores[f"{prefix}R@{k}"] == pytest.approx(100 * mean(map(mean, hits)))
    assert scores[f"{prefix}mR@{k}"] == pytest.approx(100 * mean(map(mean, by_predicate.values())))


def test_in_the_strict_protocol_one_prediction_hits_one_row():
    truth, predicted = record([(0, 1, "on"), (2, 1, "on")], labels="aba"), record([(0, 1, "on")])
    truth["objects"][2]["box"] = [1, 0, 10, 10]  # nearly the first box

    assert [scored([truth], [predicted], protocol=p)["all"]["R@20"] for p in ("standard", "strict")] == [100, 50]


def test_the_manual_s_case_for_the_three_protocols():
    truth = [record([(0, 1, "on"), (0, 1, "on"), (2, 1, "near")]), record([(0, 1, "on")], image_id="2")]
    predicted = [record([(0, 1, "on")]), truth[1]]

    scores = [scored(truth, predicted, protocol=name)["all"] for name in ("standard", "strict", "vrd")]

    assert [entry["R@50"] for entry in scores] == pytest.approx([250 / 3, 75, 50])
    assert [(entry["images"], entry["mR@50"]) for entry in scores] == [(2, 50), (2, 50), (2, pytest.approx(100 / 3))]


def test_in_vrd_s_protocol_a_prediction_takes_the_free_row_that_it_overlaps_most():
    truth, predicted = (
        record([(2, 1, "on"), (0, 1, "on")], labels="aba"),
        record([(0, 1, "on"), (2, 1, "on")], labels="aba"),
    )
    truth["objects"][2]["box"], predicted["objects"][2]["box"] = (
        [3, 0, 13, 10],
        [5, 0, 15, 10],
    )  # it hits that row alone

    assert scored([truth], [predicted], protocol="vrd")["all"]["R@20"] == 100


def test_vrd_s_protocol_on_the_released_predictions_of_lu_et_al(cli, real_data):
    data = real_data / "vrd-benchmark"

    scores = cli("score", data, data / "lu-2016-predictions.jsonl", "--protocol", "vrd", "--json").json

    found = [scores[subset][key] for subset in ("all", "zero_shot") for key in ("R@50", "R@100")]
    assert found == pytest.approx([14.11, 14.96, 4.79, 5.39], abs=0.005)
