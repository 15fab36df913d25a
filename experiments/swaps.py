"""Label swaps on VRD, for docs/results.md. It goes on after an interruption.

python experiments/swaps.py DATA OUT [--only NAME]... [--split val] [--task sgdet]

DATA holds the folder vrd-benchmark. Its validation graphs have no photos, so SGDet needs the test split.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
import typer
from torch import Tensor

import plausibility
import sgg
from graphs import GraphSet, load_dataset, read_graphs, write_graphs
from graphs.core.triplets import shot_masks
from graphs.datasets.counts import seen_counts
from graphs.images.reading import with_image_sizes
from graphs.support.console import print_table
from graphs.support.files import write_text
from graphs.support.locks import lock
from perturb import Rand, hit_rates
from sgg.evaluation.recall import Recall
from sgg.prediction.stream import stream
from sgg.runs.tensors import read_tensors, write_tensors
from sgg.studies.bootstrap import Bootstrap
from sgg.training.augmentation import perturbation_for

FACTORS = (1, 2, 3)  # of `Prediction.favouring_unseen`; 1 changes nothing
JUDGED_GRAPHS = 150
language_model = cache(plausibility.LanguageModel)


@dataclass(frozen=True)
class Row:
    settings: dict[str, Any]
    seeds: tuple[int, ...] = (0, 1, 2)
    min_score: float | None = None  # also train on a swapped copy of the graphs, less the swaps that score lower
    favours_unseen: bool = False


def swapped(method: str, share: float = 0.2, **others: Any) -> dict[str, Any]:
    return {"augment": "labels", "swap": method, "label_swaps": share, **others}


# BERT is too slow to judge each step's swaps. A copy with twice the share, in half the epochs, gives as many.
WITH_COPY = {"augment": "none", "epochs": 7}
ROWS = {
    "none": Row({"augment": "none"}, favours_unseen=True),  # the default
    "rand": Row(swapped("rand")),
    "neigh": Row(swapped("neigh"), seeds=(0,)),
    "neigh-tenth": Row(swapped("neigh", 0.1), favours_unseen=True),
    "graphn2": Row(swapped("graphn", alpha=2), favours_unseen=True),
    "graphn5": Row(swapped("graphn", alpha=5), seeds=(0,)),
    "graphn20": Row(swapped("graphn", alpha=20)),
    "graphn2-tenth": Row(swapped("graphn", 0.1, alpha=2), seeds=(0,)),
    "graphn2-much": Row(swapped("graphn", 0.4, alpha=2), seeds=(0,)),
    "rand-copy": Row(WITH_COPY, min_score=-torch.inf, seeds=(0,)),
    "rand-copy-plausible": Row(WITH_COPY, min_score=2),
    "oracle": Row(swapped("oracle")),
}


@dataclass(frozen=True)
class Study:
    dataset: GraphSet
    out: Path
    split: str
    task: Literal["predcls", "sgdet"]

    def copy(self, name: str) -> GraphSet:
        """As `perturb --method rand --fraction 0.4` and `plausibility --no-context --write --min-score` write it."""
        if not (path := self.out / f"{name}.jsonl").is_file():
            graphs = Rand(self.dataset.vocabulary, fraction=0.4).apply(self.dataset.in_split("train"))
            if (lowest := ROWS[name].min_score) is not None and lowest > -torch.inf:
                scores = plausibility.score_graphs(
                    graphs, language_model(), plausibility.Settings(paired=True, context=False)
                )
                graphs = plausibility.with_scores(graphs, scores, min_score=lowest)
            write_graphs(graphs, path)
        return read_graphs(path)

    def run(self, name: str, seed: int) -> sgg.Run:
        row, folder = ROWS[name], self.out / f"{name}-{seed}"
        with lock(self.out / f".{folder.name}.lease"):
            if not (folder / "thresholds.json").is_file():
                datasets = [self.dataset] if row.min_score is None else [self.dataset, self.copy(name)]
                sgg.train(datasets, folder, sgg.PRESETS["default"].updated({**row.settings, "seed": seed}), resume=True)
        return sgg.load(folder)

    def hits(self, name: str, seed: int) -> dict[int, Tensor]:
        """For each factor, [E] whether a true relation is among the best 50."""
        if not (path := self.out / f"{name}-{seed} {self.split} {self.task}.safetensors").is_file():
            run, truth = self.run(name, seed), with_image_sizes(self.dataset.in_split(self.split))
            recalls = {
                factor: Recall(truth, protocol="vrd") for factor in FACTORS[: None if ROWS[name].favours_unseen else 1]
            }
            for prediction in stream(run.predictor, truth, task=self.task):
                for factor, recall in recalls.items():
                    recall.update(prediction.favouring_unseen(run.knowledge.train_counts, factor).ranked())
            write_tensors(path, {str(factor): recall.ranks[0] for factor, recall in recalls.items()})
        return {int(factor): (ranks < 50).double() for factor, ranks in read_tensors(path)[0].items()}

    def quality(self, name: str) -> list[Any]:
        """Of one draw of a row's swaps: the hit rates in the scored split, and their change in plausibility."""
        if not (path := self.out / f"{name} {self.split} swaps.json").is_file():
            run, graphs = self.run(name, 0), self.dataset.in_split("train")
            if perturbation := perturbation_for(
                self.dataset.in_vocabulary(run.vocabulary), run.knowledge, run.settings
            ):
                graphs = perturbation.apply(graphs)
            else:
                graphs = self.copy(name)
            reference = self.dataset.in_split("train", "val", self.split)
            reference = replace(reference, split=["test" if at == self.split else at for at in reference.split])
            settings = plausibility.Settings(paired=True, limit=JUDGED_GRAPHS)
            change = plausibility.score_graphs(graphs, language_model(), settings).change
            write_text(path, json.dumps([hit_rates(graphs, reference), change]))
        rates, change = json.loads(path.read_bytes())
        return [
            rates["zero_shot"],
            rates["all"],
            "{:+.1f} [{:+.1f}, {:+.1f}]".format(change["mean"], *change["interval"]),
        ]

    def lines(self, names: list[str]) -> Iterator[list[Any]]:
        truth, counts = self.dataset.in_split(self.split), seen_counts(self.dataset, self.split)
        assert counts is not None
        shots = shot_masks(counts.of_relations(truth))
        masks = torch.ones_like(shots["zero_shot"]), shots["zero_shot"], shots["10_shot"]
        baseline = {seed: self.hits("none", seed)[1] for seed in ROWS["none"].seeds}
        for name in names:
            by_seed = {seed: self.hits(name, seed) for seed in ROWS[name].seeds}
            for factor in sorted(by_seed[0]):
                hits = {seed: found[factor] for seed, found in by_seed.items()}
                cells = [cell for mask in masks for cell in compared(truth, mask, hits, baseline)]
                yield [name + f", unseen × {factor}" * (factor > 1), *cells]


def compared(truth: GraphSet, mask: Tensor, hits: dict[int, Tensor], baseline: dict[int, Tensor]) -> tuple[float, str]:
    """Recall and its gain. VRD pools the relations, so an image weighs as many as it has."""
    sizes = torch.bincount(truth.edge_graph[mask], minlength=len(truth)).double()
    weights, bootstrap = sizes[truth.edge_graph] / sizes[sizes > 0].mean(), Bootstrap(truth, mask, mean_recall=False)
    gain = bootstrap.difference(*({seed: found * weights for seed, found in one.items()} for one in (hits, baseline)))
    return 100 * torch.stack([*hits.values()])[:, mask].mean().item(), str(gain)


def main(
    data: Path,
    out: Path,
    only: Annotated[list[str] | None, typer.Option()] = None,
    split: Literal["val", "test"] = "test",
    task: Literal["predcls", "sgdet"] = "predcls",
) -> None:
    out.mkdir(parents=True, exist_ok=True)
    study, names = Study(load_dataset(data / "vrd-benchmark"), out, split, task), only or list(ROWS)
    header = [task, "R@50", "gain", "zero-shot", "gain", "10-shot", "gain"]
    print_table(header, study.lines(names), title="In percent. A gain is over no swaps, with its 95% interval.")
    if task == "predcls":
        rows = [[name, *study.quality(name)] for name in names if name != "none"]
        print_table(["swaps", "zero-shot hit rate", "hit rate", "change in plausibility"], rows)


if __name__ == "__main__":
    typer.run(main)
