"""GraphN beside the reference's quoted speed, and `--help`.

python -m benchmarks.graph_tools DATA VECTORS
"""

import subprocess
import sys
from pathlib import Path

import torch
import typer

from benchmarks.timing import medians, unit_of_time
from graphs import embed_names, load_dataset
from graphs.support.console import results
from perturb import make_perturbation

REFERENCE_GRAPHS_A_UNIT = 1800  # quoted: bknyaz/sgg on VRD, one thread


def main(data: Path, vectors: str) -> None:
    unit = medians({"unit": unit_of_time()}, repeats=3)["unit"]
    dataset = load_dataset(data)
    training = dataset.require_split("train")
    graphn = make_perturbation("graphn", dataset, vectors=embed_names(dataset.vocabulary.objects, vectors))
    torch.set_num_threads(1)
    command = [sys.executable, str(Path(__file__).parents[1] / "run.py"), "--help"]
    times = medians(
        {
            "at once": lambda: graphn.apply(training),
            "in batches of 256": lambda: [graphn.apply(chunk) for chunk in training.chunks(256)],
            "help": lambda: subprocess.run(command, capture_output=True, check=True),
        },
        repeats=5,
    )
    results.print(f"unit {unit:.2f} s; --help {times.pop('help'):.2f} s")
    for name, time in times.items():
        rate = len(training) / time * unit
        results.print(
            f"GraphN {name}: {rate:,.0f} graphs a unit, {rate / REFERENCE_GRAPHS_A_UNIT:.0f} times the reference"
        )


if __name__ == "__main__":
    typer.run(main)
