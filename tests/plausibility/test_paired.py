import csv
import json

import networkx as nx
import pytest
from scipy.stats import ttest_1samp

from graphs import from_networkx, from_records, read_graphs
from perturb import Rand
from plausibility import Settings, score_graphs, with_scores
from plausibility.queries import OBJECT, SUBJECT, Query, paired_queries


def record(image_id, *labels, relations=((0, "on", 1), (2, "near", 1))):
    """A label "fox/cat" is a fox that was a cat."""
    objects = [dict(zip(("label", "original"), label.split("/"), strict=False), box=[0, 0, 5, 5]) for label in labels]
    rows = [{"subject": s, "predicate": p, "object": o} for s, p, o in relations]
    return {"id": image_id, "split": "train", "objects": objects, "relations": rows}


RECORDS = [
    record("real", "cup", "table", "cat"),
    record("lone", "cup", "table", "cat", "fox/cup"),
    record("one", "giraffe/cup", "table", "cat"),
    record("two", "cup", "fox/table", "<b>/cat"),
    record("three", "cat/cup", "table", "cat"),
]
RECORDS[2]["objects"][0]["colour"] = "red"


@pytest.fixture
def swapped(tmp_path):
    path = tmp_path / "swapped.jsonl"
    path.write_text("\n".join(map(json.dumps, RECORDS)), encoding="utf-8")
    return path


@pytest.fixture
def run(cli, tiny_bert):
    return lambda *arguments: cli("plausibility", *arguments, "--model", tiny_bert, "--fp32")


def test_a_pair_is_one_query_of_the_true_graph_that_gives_neither_label_away():
    graph = from_records(RECORDS)[3]
    for seed in range(8):
        table, fox, cat, bold = paired_queries(graph, Settings(seed=seed))

        assert len(table.triplets) == 1 and sorted(cat.triplets) == [("cat", "near", "table"), ("cup", "on", "table")]
        assert [query.label for query in (table, fox, cat, bold)] == ["table", "fox", "cat", "<b>"]
        for before, after in ((table, fox), (cat, bold)):
            assert before.text() == after.text()
            assert (before.row, before.role, before.label) == (after.row, after.role, after.original)


def test_the_change_is_the_mean_over_graphs_of_after_minus_before(model):
    def change(before, after, role):
        (_, first), (_, second) = (
            next(model.answer([Query("", 0, None, (tuple(words.split()),), 0, role)])) for words in (before, after)
        )
        return second.score - first.score

    on = {"relations": [(0, "on", 1)]}
    records = [record("a", "giraffe/cup", "table", **on), record("b", "cat/cup", "fox/table", **on), *RECORDS[:2]]
    by_graph = [
        change("cup on table", "giraffe on table", SUBJECT),
        (change("cup on table", "cat on table", SUBJECT) + change("cup on table", "cup on fox", OBJECT)) / 2,
    ]

    scores = score_graphs(from_records(records), model, Settings(paired=True))

    assert scores.change["mean"] == pytest.approx(sum(by_graph) / 2, abs=1e-4)
    assert scores.change["mean"] == pytest.approx(scores.mean - scores.before.mean)
    assert scores.change["interval"] == pytest.approx(ttest_1samp(by_graph, 0).confidence_interval(), abs=1e-3)
    assert scores.change["swaps"] == 3


def test_a_limit_counts_graphs_with_a_swap(model):
    for seed in range(5):
        scores = score_graphs(from_records(RECORDS), model, Settings(paired=True, limit=1, seed=seed))
        assert len(scores.graphs) == 1 and scores.swaps and scores.change["interval"] is None


def test_the_json_the_table_and_the_report_agree(run, swapped, tmp_path):
    (real := tmp_path / "real.jsonl").write_text(json.dumps(RECORDS[0]), encoding="utf-8")

    true, perturbed = run(real, swapped, "--paired", "--out", tmp_path / "out", "--json").json["datasets"]

    assert "change" not in true and "change" not in run(swapped, "--json").json["datasets"][0]
    assert "{:.1f} to {:.1f}".format(*perturbed["change"]["interval"]) in run(swapped, "--paired").out
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "{:+.2f} to {:+.2f}".format(*perturbed["change"]["interval"]) in page and "<b>" not in page
    with (tmp_path / "out" / "scores.csv").open(encoding="utf-8", newline="") as file:
        rows = sorted((row for row in csv.DictReader(file) if row["change"]), key=lambda row: -float(row["change"]))
    places = [page.index(f"{row['original']} → {row['label'].replace('<b>', '&lt;b&gt;')}") for row in rows]
    assert page.index("Best swaps") < places[0] < places[1] < page.index("Worst swaps") < places[3] < places[2]
    assert all(
        float(row["score"]) - float(row["before"]) == pytest.approx(float(row["change"]), abs=1e-3) for row in rows
    )


def test_a_changed_object_carries_its_scores_into_networkx_and_inspect(cli, run, model, swapped, tmp_path):
    before, after = score_graphs(read_graphs(swapped), model, Settings(paired=True)).swaps[0]

    run(swapped, "--write", scored := tmp_path / "scored.jsonl")
    cli("inspect", scored, "--out", tmp_path / "page.html", "--limit", 1)
    cli("inspect", scored, "--out", tmp_path / "one.graphml", "--id", "one")

    exported = from_networkx(nx.read_graphml(tmp_path / "one.graphml", force_multigraph=True))
    for network in (read_graphs(scored)[2].to_networkx(), exported.to_networkx()):
        assert network.nodes[0]["plausibility"] == pytest.approx(after.score, abs=1e-3)
        assert network.nodes[0]["original_plausibility"] == pytest.approx(before.score, abs=1e-3)
        assert network.nodes[0]["colour"] == "red" and "plausibility" not in network.nodes[1]
    assert f"was cup · {before.score:.1f} → {after.score:.1f}" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_swaps_under_the_minimum_are_undone(run, model, swapped, tmp_path):
    swaps = score_graphs(read_graphs(swapped), model, Settings(paired=True)).swaps
    worst, second, *_ = ranked = sorted((swap.after for swap in swaps), key=lambda answer: answer.score)

    run(swapped, "--write", kept := tmp_path / "kept.jsonl", f"--min-score={(worst.score + second.score) / 2}")

    objects = {graph.image_id: graph.to_record()["objects"] for graph in read_graphs(kept)}
    undone, *others = (objects[answer.query.image_id][answer.query.node] for answer in ranked)
    assert undone["label"] == worst.query.original and not undone.keys() & {"original", "plausibility"}
    assert [item["label"] for item in others] == [answer.query.label for answer in ranked[1:]]
    assert objects["lone"][3]["label"] == "fox" and len(objects) == len(RECORDS)


def test_no_score_outlives_its_label(cli, model, swapped, tmp_path, run):
    graphs = read_graphs(swapped)
    scored = with_scores(graphs, score_graphs(graphs, model, Settings(paired=True)))
    run(swapped, "--write", tmp_path / "scored.jsonl")
    cli("perturb", tmp_path / "scored.jsonl", tmp_path / "again.jsonl", "--method", "rand")
    rand = Rand(scored.vocabulary)

    assert "plausibility" in scored[2].to_json()
    for graph in (
        rand(scored[2]),
        rand.apply(scored)[2],
        scored.with_true_labels()[2],
        read_graphs(tmp_path / "again.jsonl")[2],
    ):
        assert "plausibility" not in graph.to_json() and "colour" in graph.to_json()


def test_what_cannot_be_done_is_refused_and_nothing_is_replaced(run, swapped, tmp_path):
    (real := tmp_path / "real.jsonl").write_text("\n".join(map(json.dumps, RECORDS[:2])), encoding="utf-8")
    new, before = tmp_path / "new.jsonl", (real.read_bytes(), swapped.read_bytes())
    for arguments, message in [
        ([real, "--paired"], "no changed object with a relation"),
        ([swapped, "--min-score", 1], "needs --write"),
        ([swapped, "--write", new, "--min-score", 1, "--limit", 2], "no --limit"),
        ([swapped, "--write", new, "--min-score", "nan"], "takes a number"),
        ([swapped, swapped, "--write", new], "one perturbed DATA"),
        ([swapped, "--write", real], "--force"),
        ([swapped, "--write", swapped, "--force"], "swapped.jsonl"),
        ([swapped, "--write", tmp_path / "scores.csv", "--out", tmp_path], "where --out puts the report"),
    ]:
        outcome = run(*arguments)
        assert outcome.status == 2 and message in outcome.err
    assert (real.read_bytes(), swapped.read_bytes()) == before and not new.exists()
