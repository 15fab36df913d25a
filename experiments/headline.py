"""The figures of the default model in docs/results.md. It goes on after an interruption.

python experiments/headline.py DATA OUT [--only NAME]... [--split val]

DATA holds the folders photos, gqa-graphs and vrd-benchmark, as docs/results.md describes them.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Annotated, Any

import typer

import sgg
from graphs import load_dataset
from graphs.datasets.counts import seen_counts
from graphs.support.console import print_table
from graphs.support.files import write_text
from graphs.support.locks import lock
from perturb import Corruption
from sgg.settings.choices import DETR, Preset

VRD = {"dataset": "vrd-benchmark", "protocol": "vrd"}
MEASURES: dict[str, dict[str, Any]] = {
    "PredCls": {"task": "predcls"},
    "SGCls": {"task": "sgcls"},
    "SGDet": {"task": "sgdet"},
    "corrupted PredCls": {"task": "predcls", "corruption": Corruption("mixed")},
    "corrupted SGCls": {"task": "sgcls", "corruption": Corruption("mixed")},
    "corrupted SGDet": {"task": "sgdet", "corruption": Corruption("mixed")},
    "VRD PredCls": {"task": "predcls", **VRD},
    "VRD SGDet": {"task": "sgdet", **VRD},
    "corrupted VRD SGDet": {"task": "sgdet", "corruption": Corruption("mixed"), **VRD},
    "VRD PredCls, its names": {"task": "predcls", "vocabulary": "data", **VRD},
    "VRD SGDet, its names": {"task": "sgdet", "vocabulary": "data", **VRD},
    "PredCls, reweight 1": {"task": "predcls", "reweight": 1},
    "PredCls, TDE": {"task": "predcls", "debias": "tde"},
}
ON_PHOTOS = ("PredCls", "SGCls", "SGDet")
CORRUPTED = tuple(f"corrupted {task}" for task in ON_PHOTOS)


@dataclass(frozen=True)
class Row:
    measures: tuple[str, ...]
    datasets: tuple[str, ...] = ("photos", "gqa-graphs")
    seeds: tuple[int, ...] = (0,)
    preset: Preset = "default"
    settings: dict[str, Any] = field(default_factory=dict)
    start_from: str | None = None


ROWS = {
    "default": Row(
        (*ON_PHOTOS, *CORRUPTED, "VRD PredCls, its names", "PredCls, reweight 1", "PredCls, TDE"), seeds=(0, 1, 2)
    ),
    "clean-photos": Row((*ON_PHOTOS, *CORRUPTED), seeds=(0, 1, 2), settings={"degraded_share": 0}),
    "no-photo": Row((*ON_PHOTOS, *CORRUPTED), ("gqa-graphs",)),
    "shuffled": Row(("PredCls",), ("photos-shuffled", "gqa-graphs"), settings={"degraded_share": 0}),
    "accurate": Row((*ON_PHOTOS, *CORRUPTED), preset="accurate"),
    "dinov2-alone": Row(("PredCls", "SGCls"), preset="accurate", settings={"detector": DETR, "degraded_share": 0}),
    "vrd": Row(("VRD PredCls", "VRD SGDet"), ("vrd-benchmark",), (0, 1, 2)),
    "vrd-from-starter": Row(
        ("VRD PredCls", "VRD SGDet", "corrupted VRD SGDet"), ("vrd-benchmark",), start_from="starter"
    ),
}


def measured(data: Path, out: Path, name: str, seed: int, split: str) -> Iterator[tuple[str, dict[str, Any]]]:
    row, folder = ROWS[name], out / f"{name}-{seed}"
    start = sgg.load(row.start_from).description.handed_down if row.start_from else sgg.PRESETS[row.preset]
    if not (folder / "thresholds.json").is_file():
        datasets = [
            load_dataset(data / part, without_missing_images=not part.startswith("photos")) for part in row.datasets
        ]
        sgg.train(
            datasets,
            folder,
            start.updated({"augment": "labels", **row.settings, "seed": seed}),
            start_from=row.start_from,
            resume=True,
        )
    for measure in row.measures:
        if not (path := out / f"{name}-{seed} {split} {measure}.json").is_file():
            options = dict(MEASURES[measure])
            own = row.datasets[0] if row.datasets[0].startswith("photos") else "photos"
            dataset = load_dataset(data / options.pop("dataset", own))
            run = sgg.load(folder, **{key: options.pop(key) for key in ("reweight", "debias") if key in options})
            # Zero-shot follows the dataset's own training split, so that every row has the same subset.
            write_text(
                path, json.dumps(run.evaluate(dataset, split=split, counts=seen_counts(dataset, split), **options))
            )
        yield measure, json.loads(path.read_bytes())


def spread(values: list[float]) -> str:
    return f"{fmean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def main(data: Path, out: Path, only: Annotated[list[str] | None, typer.Option()] = None, split: str = "test") -> None:
    out.mkdir(parents=True, exist_ok=True)
    for name in only or ROWS:
        by_seed = []
        for seed in ROWS[name].seeds:
            with lock(out / f".{name}-{seed}.lease"):
                by_seed.append(dict(measured(data, out, name, seed, split)))
        keys = ("all", "R@50"), ("all", "R@100"), ("all", "mR@50"), ("zero_shot", "R@50")
        lines = [
            [
                measure,
                scores["all"]["images"],
                *(spread([one[measure][part][key] for one in by_seed]) for part, key in keys),
            ]
            for measure, scores in by_seed[0].items()
        ]
        print_table([name, "images", "R@50", "R@100", "mR@50", "zero-shot R@50"], lines, title="In percent")


if __name__ == "__main__":
    typer.run(main)
