"""From a bare photo to its graph, in turns with transformers' detection alone; and the whole process.

python -m benchmarks.photo_to_graph RUN PHOTOS
"""

import copy
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import torch
import typer
from PIL import Image
from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

import run as command_line
import sgg
from benchmarks.timing import medians
from graphs.images.reading import IMAGE_SUFFIXES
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


def in_turn(work: Callable[[Path], object], paths: Sequence[Path]) -> Callable[[], object]:
    turns = cycle(paths)
    return lambda: work(next(turns))


def main(run: str, photos: Path, count: int = 16, repeats: int = 3) -> None:
    """Times `count` photos of the folder that are not cached. One more is, and shows what follows the encoder."""
    cached, *paths = sorted(path for path in photos.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)[: count + 1]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SGG_CACHE"], folder = scratch, Path(scratch, "photos")
        folder.mkdir()
        for path in paths:
            shutil.copy(path, folder)
        loaded = sgg.load(run)
        source = loaded.predictor.source
        ours = source.encoder.open_detector
        if ours is None:
            raise typer.BadParameter("the run has no open-vocabulary detector to compare with")
        detector = Baseline(ours.name, ours.queries(loaded.knowledge.vocabulary.objects))
        outputs = loaded.predictor.extra_outputs("sgdet", probabilities=True)
        source.warm([Photo(str(cached))], also=outputs, show=False)  # this also converts the detector

        baseline, after = in_turn(detector, paths), f"after the encoder, {len(loaded.predict(cached).y)} objects"
        works = {"one at a time": in_turn(loaded.predict, paths)}
        if loaded.predictor.judge:
            unjudged = copy.copy(loaded)
            unjudged.predictor = replace(loaded.predictor, judge=None)
            works["the same without the judge"] = in_turn(unjudged.predict, paths)
        works[after] = lambda: loaded.predict(cached)
        single = medians({"baseline": baseline, **works}, repeats=len(paths))
        rows = [[name, 1000 * time, single["baseline"] / time] for name, time in single.items()]
        rows[-1][-1] = f"{single[after] / single['one at a time']:.1%} of ours"

        def fill() -> None:
            source.warm([Photo(str(path)) for path in paths], show=False)
            shutil.rmtree(source.caches["maps"].folder)

        arguments = ["predict", run, str(folder), "--out", f"{scratch}/graphs.jsonl", "--force"]
        works = {
            "`predict` on a folder, loading included": lambda: command_line.app(arguments, standalone_mode=False),
            "filling the cache": fill,
        }
        many = medians({"baseline": baseline, **works}, repeats=repeats)
        rows += [[name, 1000 * many[name] / len(paths), many["baseline"] * len(paths) / many[name]] for name in works]
        title = f"{ours.runtime_on(source.encoder.device)}, {torch.get_num_threads()} threads"
        print_table(["work", "ms a photo", "times faster"], rows, title=title)

        def process(*words: str) -> Callable[[], object]:
            return lambda: subprocess.run([sys.executable, *words], capture_output=True, check=True)

        works = {
            "torch": process("-c", "import torch"),
            "ours": process(command_line.__file__, "predict", run, str(paths[0])),
        }
        bare, whole = medians(works, repeats=repeats).values()
        print_table(["import torch, s", "sgg predict, s", "ratio"], [[bare, whole, f"{whole / bare:.2f}"]])


if __name__ == "__main__":
    typer.run(main)
