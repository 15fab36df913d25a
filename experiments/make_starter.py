"""Copy what prediction and fine-tuning need of a run, with its weights in half precision.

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
    folder = RunFolder(run)
    with atomic_folder(out, force=force, inputs=folder.files(), last="run.json") as scratch:
        for file in folder.files():
            if file in (folder.weights, folder.judge.weights):
                weights, notes = read_tensors(file)
                halved = {
                    name: tensor.half() if tensor.is_floating_point() else tensor for name, tensor in weights.items()
                }
                write_tensors(scratch / file.name, halved, notes)
            else:
                shutil.copyfile(file, scratch / file.name)


if __name__ == "__main__":
    typer.run(main)
