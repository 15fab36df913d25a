"""Three-fold cross-validation within the training and validation splits. The test split is never read.

python experiments/cross_validate.py DATA LOG.jsonl VECTORS '' 'flip = false' 'model = "imp"; lee = true'

Each variant lists changes to the `default` preset in TOML, with `;` between them. Results are added to LOG, and a
variant that is already there is not run again.
"""

import json
import tempfile
import time
import tomllib
from dataclasses import replace
from pathlib import Path

import torch
import typer

import sgg
from graphs import GraphSet, load_dataset
from graphs.console import print_table

FOLDS = 3
MEASURES = {
    "PredCls R@50": ("predcls", "all", "R@50"),
    "zero-shot": ("predcls", "zero_shot", "R@50"),
    "mR@50": ("predcls", "all", "mR@50"),
    "SGCls R@50": ("sgcls", "all", "R@50"),
}


def fold_scores(graphs: GraphSet, settings: sgg.Settings, fold: int) -> list[float]:
    """Train on two folds, keep the last epoch, and score the third."""
    graphs = replace(graphs, split=["val" if row % FOLDS == fold else "train" for row in range(len(graphs))])
    with tempfile.TemporaryDirectory() as scratch:
        sgg.train(graphs, scratch, settings.updated({"seed": FOLDS * settings.seed + fold}), validate=False)
        run = sgg.load(scratch)
        scores = {task: run.evaluate(graphs, task=task, split="val") for task in ("predcls", "sgcls")}
    return [scores[task][subset][key] for task, subset, key in MEASURES.values()]


def main(data: Path, log: Path, vectors: str, variants: list[str]) -> None:
    graphs = load_dataset(data).in_split("train", "val")
    log.touch()
    rows = []
    for variant in variants:
        settings = sgg.Settings().updated({"vectors": vectors, **tomllib.loads(variant.replace(";", "\n"))})
        stored = settings.model_dump(mode="json")
        done = [line for line in map(json.loads, log.read_bytes().splitlines()) if line["settings"] == stored]
        if not done:
            started = time.perf_counter()
            folds = [fold_scores(graphs, settings, fold) for fold in range(FOLDS)]
            done = [{"variant": variant, "folds": folds, "seconds": time.perf_counter() - started, "settings": stored}]
            with log.open("a", encoding="utf-8") as file:
                file.write(json.dumps(done[0]) + "\n")
        rows.append([variant or "default", *torch.tensor(done[0]["folds"]).mean(dim=0).tolist()])
    print_table(["variant", *MEASURES], rows)


if __name__ == "__main__":
    typer.run(main)
