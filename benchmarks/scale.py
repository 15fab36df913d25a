"""Time and peak memory of the commands, on made-up data of Visual Genome's size and of a tenth of it.

python -m benchmarks.scale graphs
python -m benchmarks.scale training
python -m benchmarks.scale inference RUN DATA
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import typer

from benchmarks.synthetic import CLASSES, made_up_graphs
from graphs import load_dataset
from graphs.core.records import Record, to_records
from graphs.support.console import print_table

VISUAL_GENOME_GRAPHS = 108_000
app = typer.Typer()


def measured(*arguments: object) -> list[object]:
    """The seconds and the peak gigabytes of one command, start-up included. Linux reports the peak in KiB."""
    started = time.perf_counter()
    command = [sys.executable, str(Path(__file__).parents[1] / "run.py"), *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise typer.Exit(1)
    return [time.perf_counter() - started, f"{usage.ru_maxrss * 1024 / 1e9:.2f}"]


def written(path: Path, records: Iterable[Record]) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    return path


def with_100_guesses(record: Record) -> Record:
    """A prediction: the true relations, among others on the same objects."""
    nodes = len(record["objects"])
    others = [
        {"subject": n % nodes, "predicate": f"predicate{n % 50}", "object": n // nodes % nodes} for n in range(100)
    ]
    rows = (record["relations"] + others)[:100]
    return record | {"relations": [row | {"score": (rank * 37 % 100 + 1) / 100} for rank, row in enumerate(rows)]}


@app.command()
def graphs(largest: int = VISUAL_GENOME_GRAPHS) -> None:
    rows = []
    for count in (largest // 10, largest):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            data = written(folder / "graphs.jsonl", made_up_graphs(count, objects=(3, 18), relations=(1, 10)))
            with data.open(encoding="utf-8") as file:
                test = (record for record in map(json.loads, file) if record["split"] == "test")
                predictions = written(folder / "predictions.jsonl", map(with_100_guesses, test))
            vectors = enumerate(np.random.default_rng(0).normal(size=(CLASSES, 200)).tolist())
            lines = (f"class{number} {' '.join(map(str, vector))}\n" for number, vector in vectors)
            (folder / "vectors.txt").write_text("".join(lines), encoding="utf-8")
            for arguments in (
                ("stats", data),
                ("convert", data, folder / "converted.jsonl"),
                ("score", data, predictions),
                ("find", predictions, "class1, predicate1, *"),
                ("inspect", data, "--out", folder / "page.html"),
                ("perturb", data, folder / "perturbed.jsonl", "--vectors", folder / "vectors.txt"),
                ("sweep", data, "--out", folder / "sweep", "--no-plausibility", "--vectors", folder / "vectors.txt"),
            ):
                rows.append([arguments[0], count, *measured(*arguments)])
    print_table(["command", "graphs", "seconds", "GB"], rows)


@app.command()
def training(largest: int = 100_000) -> None:
    """One epoch of the default model on graphs without photos."""
    rows = []
    for count in (largest // 10, largest):
        with tempfile.TemporaryDirectory() as scratch:
            records = made_up_graphs(count, objects=(3, 18), relations=(1, 10))
            data = written(Path(scratch, "graphs.jsonl"), (record | {"split": "train"} for record in records))
            options = "--out", Path(scratch, "run"), "--epochs", 1, "--without-missing-images"
            rows.append([count, *measured("train", data, *options)])
    print_table(["graphs", "seconds", "GB"], rows)


@app.command()
def inference(run: Path, data: Path) -> None:
    """`evaluate` on DATA's validation split, once and repeated ten times, and `predict` on one image with 300 boxes."""
    val, rows = list(to_records(load_dataset(data).require_split("val"))), []
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "graphs.jsonl")
        for copies in (1, 10):
            written(path, (record | {"id": f"{record['id']}-{copy}"} for copy in range(copies) for record in val))
            rows.append([f"evaluate, {copies * len(val):,} images", *measured("evaluate", run, path, "--split", "val")])
        (crowd,) = made_up_graphs(1, objects=(300, 300), relations=(0, 0))
        written(path, [{"id": "crowd", "image": val[0]["image"], "objects": crowd["objects"]}])
        rows.append(["predict, 300 boxes", *measured("predict", run, path, "--task", "sgcls")])
    print_table(["work", "seconds", "GB"], rows)


if __name__ == "__main__":
    app()
