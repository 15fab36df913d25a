"""From a bare photo to its graph, in turns with transformers' detection alone; and the whole process.

python -m benchmarks.photo_to_graph RUN PHOTOS
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path

import torch
import typer
from PIL import Image
from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

import run as command_line
import sgg
from benchmarks.timing import medians
from graphs.images.reading import IMAGE_SUFFIXES, read_image
from graphs.support.console import print_table
from graphs.support.hub import pretrained
from sgg.features.photos import Photo


class Baseline:
    """What a user would write: the processor and the detector in fp32, with the names embedded beforehand."""

    def __init__(self, name: str, queries: torch.Tensor) -> None:
        self.processor, self.queries = pretrained(AutoProcessor, name), queries[None]
        self.network = pretrained(AutoModelForZeroShotObjectDetection, name, dtype="float32").eval()

    @torch.inference_mode()
    def __call__(self, path: Path) -> object:
        pixels = self.processor(images=Image.open(path).convert("RGB"), return_tensors="pt")["pixel_values"]
        features = self.network.image_embedder(pixels)[0]
        logits = self.network.class_predictor(features.flatten(1, 2), self.queries)[0]
        return logits.max(dim=2), self.network.box_predictor(features.flatten(1, 2), features)


def main(run: str, photos: Path, count: int = 16, repeats: int = 5) -> None:
    """The first `count` photos of the folder are timed, against an empty cache."""
    paths = sorted(path for path in photos.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)[:count]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SGG_CACHE"], folder = scratch, Path(scratch, "photos")
        folder.mkdir()
        for path in paths:
            shutil.copy(path, folder)
        loaded = sgg.load(run)
        source, predictor, reader = loaded.predictor.source, loaded.predictor, loaded.predictor.source.encoder.reader
        if reader is None:
            raise typer.BadParameter("the run has no open-vocabulary detector to compare with")
        baseline = Baseline(reader.name, reader.queries(predictor.knowledge.vocabulary.objects))
        objects = len(loaded.predict(paths[0]).y)  # this also converts the detector, once

        def encoder_alone(path: Path) -> None:
            source([Photo("", picture=read_image(path))])

        def in_turn(work: Callable[[Path], object]) -> Callable[[], object]:
            turns = cycle(paths)
            return lambda: work(next(turns))

        def fill() -> None:
            shutil.rmtree(source.caches["maps"].folder, ignore_errors=True)
            source.warm([Photo(str(path)) for path in paths], show=False)
            shutil.rmtree(source.caches["maps"].folder)

        single: dict[str, Callable] = {
            "baseline": baseline,
            "one at a time": loaded.predict,
            "of which decoding and encoder": encoder_alone,
        }
        times = medians({name: in_turn(work) for name, work in single.items()}, repeats=len(paths))
        share = 1 - times["of which decoding and encoder"] / times["one at a time"]
        rows = [[name, 1000 * time, times["baseline"] / time] for name, time in times.items()]

        arguments = ["predict", run, str(folder), "--out", f"{scratch}/graphs.jsonl", "--force"]
        many: dict[str, Callable] = {
            "`predict` on a folder": partial(command_line.app, arguments, standalone_mode=False),
            "filling the cache": fill,
        }
        times = medians({"baseline": in_turn(baseline), **many}, repeats=1)
        rows += [[name, 1000 * times[name] / len(paths), times["baseline"] * len(paths) / times[name]] for name in many]
        title = f"{reader.runtime_on(source.encoder.device)}, {torch.get_num_threads()} threads"
        print_table(["work", "ms a photo", "times the baseline"], rows, title=title)
        print_table(["objects", "share after the encoder, %"], [[objects, 100 * share]])

        commands = {"torch": ["-c", "import torch"], "predict": [command_line.__file__, "predict", run, str(paths[0])]}
        start = partial(subprocess.run, capture_output=True, check=True)
        times = medians(
            {name: partial(start, [sys.executable, *its]) for name, its in commands.items()}, repeats=repeats
        )
        print_table(
            ["import torch, s", "sgg predict, s", "ratio"], [[*times.values(), times["predict"] / times["torch"]]]
        )


if __name__ == "__main__":
    typer.run(main)
