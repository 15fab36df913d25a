import random

import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer, BertModel

from graphs import InputError, from_records, load_dataset
from perturb import make_perturbation
from plausibility import LanguageModel, Scores, Settings, real_subsets, score_graphs
from plausibility.language_model import Answer
from plausibility.queries import OBJECT, SUBJECT, Query, make_queries, sample_graphs
from plausibility.scores import GraphScore


def record(image_id, labels, relations, *, split="test", originals=None):
    return {
        "id": image_id,
        "split": split,
        "objects": [
            {"label": label, "box": [0, 0, 5, 5], "original": (originals or {}).get(node)}
            for node, label in enumerate(labels)
        ],
        "relations": [{"subject": s, "predicate": p, "object": o} for s, p, o in relations],
    }


def random_graphs(count=40):
    rng = random.Random(0)
    return from_records(
        record(
            number,
            rng.choices(["cup", "cat", "giraffe", "cup table"], k=4),
            [(rng.randrange(4), rng.choice(["on", "near"]), rng.randrange(4)) for _ in range(rng.randrange(9))],
        )
        for number in range(count)
    )


def test_bf16_is_taken_where_it_is_fast_and_stays_near_fp32(tiny_bert, model, monkeypatch):
    monkeypatch.setattr("plausibility.language_model.has_fast_bf16", lambda _: True)
    query = Query("a", 0, None, (("cup", "on", "table"), ("cat", "near", "fox")), 0, 0)

    exact, rounded = (next(one.answer([query]))[1].score for one in (model, LanguageModel(str(tiny_bert))))

    assert 0 < abs(rounded - exact) < 0.1


def test_a_query_reads_as_triplets_with_one_gap():
    query = Query("1", 0, None, (("cup", "on", "table"), ("cat", "near", "cup")), 1, SUBJECT)
    assert query.text() == ("the cup on the table, the ", " near the cup.")
    assert query.label == "cat"


def test_batched_scores_equal_one_plain_pass_for_each_query(model, tiny_bert):
    tokenizer, bert = AutoTokenizer.from_pretrained(tiny_bert), AutoModelForMaskedLM.from_pretrained(tiny_bert)
    scores = score_graphs(random_graphs(), model, Settings(all_nodes=True))
    answers = [answer for graph in scores.graphs for answer in graph.answers]

    assert {answer.query.label for answer in answers} == {"cup", "cat", "giraffe", "cup table"}
    for answer in answers:
        pieces = tokenizer(answer.query.label, add_special_tokens=False).input_ids
        tokens = tokenizer(("[MASK]" * len(pieces)).join(answer.query.text()), return_tensors="pt")
        with torch.no_grad():
            logits = bert(**tokens).logits[tokens.input_ids == tokenizer.mask_token_id]
        assert answer.score == pytest.approx(float(logits[range(len(pieces)), pieces].mean()), abs=1e-4)
        assert answer.guesses[0] == tokenizer.decode(logits.argmax(dim=1))


@pytest.mark.parametrize(("row", "kept"), [(0, range(6)), (10, range(7, 13)), (19, range(14, 20))])
def test_a_long_query_is_cut_around_the_masked_triplet(model, row, kept):
    triplets = tuple(("cup", "on", f"unknown{number}") for number in range(20))  # six tokens each, with the comma
    cut = model.encoder.encode(Query("1", 0, None, triplets, row, OBJECT)).query
    assert cut.triplets == tuple(triplets[number] for number in kept)
    assert cut.label == f"unknown{row}"


def test_a_triplet_longer_than_the_model_is_refused(model):
    graphs = from_records([record("7", ["cup " * 50, "cat"], [(0, "on", 1)])], source="long.jsonl")
    with pytest.raises(InputError, match=r"long\.jsonl, id '7'.*limit of 40 tokens"):
        score_graphs(graphs, model)


def test_a_label_that_spells_a_special_token_is_text(model):
    assert len(model.encoder.pieces("[MASK]")) == 3


def test_a_perturbed_node_is_masked_if_a_relation_shows_one():
    labels, relations = ["cup", "cat", "fox", "table"], [(0, "on", 1), (1, "on", 2)]
    shown, hidden = from_records(record(node, labels, relations, originals={node: "pen"}) for node in (2, 3))

    def masked(graph):
        return {
            (query.label, query.original) for seed in range(30) for query in make_queries(graph, Settings(seed=seed))
        }

    assert masked(shown) == {("fox", "pen")}
    assert masked(hidden) == {("cup", None), ("cat", None), ("fox", None)}


def test_every_node_without_context():
    (graph,) = from_records([record("1", ["cup", "cat", "fox", "table"], [(0, "on", 1), (2, "near", 2)])])
    queries = list(make_queries(graph, Settings(all_nodes=True, context=False)))
    assert [query.label for query in queries] == ["cup", "cat", "fox"]
    assert [query.triplets for query in queries] == [(("cup", "on", "cat"),)] * 2 + [(("fox", "near", "fox"),)]


def test_a_sample_follows_the_ids_and_the_seed_and_changes_no_score(model):
    graphs = random_graphs()
    sample = score_graphs(graphs.select(range(39, -1, -1)), model, Settings(limit=10)).graphs
    whole = {graph.image_id: graph.score for graph in score_graphs(graphs, model).graphs}

    ids = {graph.image_id for graph in sample}
    assert len(ids) == 10 and len(whole) == int((graphs.edge_ptr.diff() > 0).sum()) < 40
    assert ids == set(sample_graphs(graphs, Settings(limit=10)).image_id)
    assert ids != set(sample_graphs(graphs, Settings(limit=10, seed=1)).image_id)
    assert [graph.score for graph in sample] == pytest.approx([whole[graph.image_id] for graph in sample], abs=1e-4)


def test_the_interval_worked_by_hand():
    def scores(*graphs):
        return Scores("", [GraphScore(tuple(Answer(None, value, ()) for value in values)) for values in graphs])

    assert scores([1], [0, 4], [3]).interval == pytest.approx((2 - 4.303 / 3**0.5, 2 + 4.303 / 3**0.5), abs=1e-3)
    assert (scores([1]).mean, scores([1]).interval, scores().mean) == (1, None, None)


def test_real_subsets_hold_their_own_relations_under_the_true_labels():
    dataset = from_records(
        [
            record("1", ["fox", "table"], [(0, "on", 1)], split="train", originals={0: "cup"}),
            record("2", ["cat", "table"], [(0, "on", 1)] * 11, split="val"),
            record("3", ["cup", "cat", "fox", "table"], [(0, "on", 3), (1, "on", 3), (2, "on", 3)]),
        ]
    )
    assert {name: graphs[0].triplets() for name, graphs in real_subsets(dataset).items()} == {
        "zero_shot": [("fox", "on", "table")],
        "10_shot": [("cup", "on", "table")],
        "100_shot": [("cat", "on", "table")],
    }
    assert real_subsets(dataset.in_split("test")) == {}


def test_a_model_without_a_trained_head_is_refused(tiny_bert, tmp_path):
    BertModel.from_pretrained(tiny_bert).save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(tiny_bert).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no trained head"):
        LanguageModel(str(tmp_path))


def test_a_model_without_its_tokenizer_is_refused(tiny_bert, tmp_path):
    AutoModelForMaskedLM.from_pretrained(tiny_bert).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="tokenizer"):
        LanguageModel(str(tmp_path))


@pytest.mark.slow
def test_real_bert_ranks_vrd_above_rand(real_data):
    dataset = load_dataset(real_data / "vrd")
    graphs, bert, settings = dataset.in_split("train"), LanguageModel(), Settings(limit=100)
    perturbed = make_perturbation("rand", dataset, vectors=None).apply(graphs)
    assert score_graphs(graphs, bert, settings).interval[0] > score_graphs(perturbed, bert, settings).interval[1]
