"""Copy what prediction needs of a run, with its weights in half precision.

python experiments/make_starter.py RUN sgg/starter --force
"""

import shutil
from pathlib import Path

import typer

from graphs.support.files import atomic_folder
from graphs.support.options import Force
from sgg.runs.folder import RunFolder
from sgg.runs.tensors import read_tensors, write_tensors


def main(run: Path, out: Path, force: Force = False) -> None:
    weights, notes = read_tensors(RunFolder(run).weights)
    halved = {name: tensor.half() if tensor.is_floating_point() else tensor for name, tensor in weights.items()}
    with atomic_folder(out, force=force, inputs=list(run.iterdir()), last="run.json") as scratch:
        write_tensors(RunFolder(scratch).weights, halved, notes)
        for name in (
            "run.json",
            "knowledge.safetensors",
            "fingerprints.safetensors",
            "metrics.jsonl",
            "thresholds.json",
        ):
            shutil.copyfile(run / name, scratch / name)


if __name__ == "__main__":
    typer.run(main)
