"""Copy what prediction needs of a run, with its weights in half precision.

python experiments/make_starter.py RUN sgg/starter
"""

import shutil
from pathlib import Path

import typer

from sgg.runs.folder import RunFolder, read_tensors, write_tensors


def main(run: Path, out: Path) -> None:
    weights, notes = read_tensors(RunFolder(run).weights)
    halved = {name: tensor.half() if tensor.is_floating_point() else tensor for name, tensor in weights.items()}
    write_tensors(RunFolder(out).weights, halved, notes)
    for name in ("run.json", "knowledge.safetensors", "metrics.jsonl"):
        shutil.copyfile(run / name, out / name)


if __name__ == "__main__":
    typer.run(main)
