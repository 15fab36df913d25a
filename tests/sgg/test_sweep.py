import csv
import json
import random

import pytest
import torch
from PIL import Image
from transformers import BertConfig, BertForMaskedLM, BertTokenizer

NAMES = ["cup", "cat", "fox", "pen", "pot", "car", "dog", "hat"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A dataset, its word vectors and a BERT with random weights."""
    folder, rng = tmp_path_factory.mktemp("sweep"), random.Random(0)
    lines = [
        {
            "id": number,
            "split": "train" if number < 60 else "test",
            "objects": [{"label": label, "box": [0, 0, 5, 5]} for label in rng.choices(NAMES, k=3)],
            "relations": [{"subject": node, "predicate": "on", "object": 2} for node in (0, 1)],
        }
        for number in range(80)
    ]
    (folder / "graphs.jsonl").write_text("\n".join(map(json.dumps, lines)), encoding="utf-8")
    (folder / "vectors.txt").write_text("".join(f"{name} 1 {rng.random()}\n" for name in NAMES), encoding="utf-8")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "on", ",", ".", *NAMES]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        config = BertConfig(vocab_size=len(words), hidden_size=12, num_hidden_layers=1, intermediate_size=8)
        BertForMaskedLM(config).save_pretrained(folder / "bert")
    BertTokenizer(vocab={word: row for row, word in enumerate(words)}).save_pretrained(folder / "bert")
    return folder


def test_a_sweep_equals_perturb_and_plausibility_run_by_hand(cli, folder, tmp_path):
    vectors, bert = ("--vectors", folder / "vectors.txt"), ("--model", folder / "bert", "--limit", 12, "--json")
    result = cli("sweep", folder, "--out", tmp_path, "--alpha", 3, "--alpha", 1, "--repeats", 2, *vectors, *bert).json

    plan = [(row["method"], row["alpha"]) for row in result["methods"]]
    assert plan == [("rand", None), ("neigh", None), ("graphn", 1), ("graphn", 3)]
    for row in result["methods"]:
        perturb = (
            "perturb",
            folder,
            tmp_path / "p.jsonl",
            "--method",
            row["method"],
            "--alpha",
            row["alpha"] or 2,
            *vectors,
        )
        first, second = (cli(*perturb, "--seed", seed, "--json").json["hit_rate"] for seed in (0, 1))
        assert row["hit_rate"] == pytest.approx({name: (first[name] + second[name]) / 2 for name in first})
        cli(*perturb, "--split", "test", "--fraction", 1)
        by_hand = cli("plausibility", folder, tmp_path / "p.jsonl", *bert).json
        assert [result["real"]["all"]["mean"], row["plausibility"]["mean"]] == [d["mean"] for d in by_hand["datasets"]]
        assert result["real"]["zero_shot"] == by_hand["subsets"]["zero_shot"]

    with (tmp_path / "sweep.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert float(rows[3]["hit_rate_all"]) == pytest.approx(result["methods"][3]["hit_rate"]["all"], abs=1e-4)
    assert float(rows[-1]["plausibility"]) == pytest.approx(result["real"]["all"]["mean"], abs=1e-4)
    for name in "hit_rates.png", "plausibility.png":
        with Image.open(tmp_path / name) as plot:
            assert (0x00, 0x72, 0xB2) in {
                colour for _, colour in plot.convert("RGB").getcolors(2**24)
            }  # GraphN's curve


def test_without_plausibility_no_model_is_loaded(cli, folder, tmp_path):
    options = "--vectors", folder / "vectors.txt", "--model", tmp_path, "--no-plausibility", "--repeats", 1
    outcome = cli("sweep", folder, "--out", tmp_path, *options)
    assert outcome.status == 0 and "GraphN, α = 20" in outcome.out
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["hit_rates.png", "sweep.csv"]


def test_a_sweep_needs_a_test_split(cli, folder, tmp_path):
    (tmp_path / "train.jsonl").write_text('{"id": "1", "split": "train"}', encoding="utf-8")
    outcome = cli("sweep", tmp_path / "train.jsonl", "--out", tmp_path / "out", "--vectors", folder / "vectors.txt")
    assert outcome.status == 2 and "has no test split" in outcome.err
