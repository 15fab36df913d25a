"""Both presets on a GPU: its results against the CPU's, prediction, and training steps. It downloads nothing.

python -m benchmarks.gpu [--toy]
"""

import copy
import os
import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
import typer
from torch import Tensor

from benchmarks.random_models import made_up_photos, saved_detr, saved_owl, saved_vgg
from benchmarks.rig import Rig
from benchmarks.timing import seconds
from graphs import GraphSet
from graphs.support.console import print_table
from sgg import PRESETS, Settings
from sgg.devices import loaded_ahead, loader_workers, pick_device
from sgg.features.cache import FeatureCache
from sgg.features.cached_encoder import CachedEncoder
from sgg.features.photos import photos_of
from sgg.prediction.predictor import Predictor
from sgg.prediction.stream import stream
from sgg.runs.folder import RunFolder
from sgg.training.origin import Origin

PHOTOS, SECONDS, WARM_UPS = 192, 8, 10  # the last must outlast what the workers have built ahead
TOLERANCES = {"fp32": 0.002, "bf16": 0.05}  # of relative errors. Maps are rounded to 16 bits in either.
TOY: dict[str, Any] = {
    **dict.fromkeys(("node_width", "edge_width", "hidden_width", "predicate_width"), 16),
    **{"image_side": 128, "detector_side": 128, "batch_size": 2, "detections": 8, "runtime": "bf16"},
    "gan": {"embedding_width": 8, "layout_width": 8, "refinement_widths": [8, 8], "discriminator_width": 8},
}


def main(toy: bool = False) -> None:
    """--toy shrinks everything, and runs on a CPU too. The exit status is 1 if the device disagrees with the CPU."""
    device = pick_device("auto")
    if device.type != "cuda" and not toy:
        raise typer.BadParameter("torch finds no CUDA device; only --toy runs without one")
    name = torch.cuda.get_device_name() if device.type == "cuda" else "CPU"
    print(f"{name}, torch {torch.__version__}, {loader_workers()} workers, {'toy' if toy else 'real'} sizes")
    torch.manual_seed(0)
    with TemporaryDirectory() as scratch, patch.dict(os.environ, SGG_CACHE=scratch, SGG_CACHE_GB="20"):
        folder = Path(scratch)
        graphs, owl = made_up_photos(folder, 4 if toy else PHOTOS), saved_owl(folder / "owl", toy=toy)
        sources = {"backbone": saved_vgg(folder / "vgg", toy=toy), "detector": saved_detr(folder / "detr", toy=toy)}
        presets = {
            "default": PRESETS["default"].updated({"backbone": owl, "detector": owl}),
            "paper": PRESETS["paper"].updated(sources),
        }
        agree = [report(name, one.updated(TOY if toy else {}), graphs, toy=toy) for name, one in presets.items()]
    if not all(agree):
        raise typer.Exit(1)


def report(preset: str, settings: Settings, graphs: GraphSet, *, toy: bool) -> bool:
    """Prints a preset's tables, and says whether the device agrees with the CPU."""

    def mean_seconds(work: Callable[[], object]) -> float:
        for _ in range(0 if toy else WARM_UPS):
            seconds(work)
        times = [seconds(work)]
        while not toy and sum(times) < SECONDS:
            times.append(seconds(work))
        return statistics.mean(times)  # a median would hide the steps that wait for the workers

    def timed_steps(rig: Rig, gan: str) -> Iterator[list[object]]:
        for cache, source in (("cold", uncached(rig.source)), ("warm", rig.source)):
            step, size = mean_seconds(stepper(rig, source)), rig.step.settings.batch_size
            yield [gan, cache, size, 1000 * step, size / step]

    rig = Rig(graphs, settings)
    steps = list(timed_steps(rig, "without"))  # first, since layers that start at zero would hide any error
    errors = list(compared(rig, graphs[:2]))
    rows = [[runtime, what, f"{error:.1e}", verdict] for runtime, what, error, verdict in errors]
    print_table(["runtime", "result", "relative error", "verdict"], rows, title=f"{preset}: against the CPU in fp32")

    predictor, speeds = replace(rig.predictor, source=uncached(rig.source)), []
    for task in ("sgcls", "sgdet"):

        def predicted(part: GraphSet, task: Any = task, predictor: Predictor = predictor) -> list[GraphSet]:
            return [prediction.ranked() for prediction in stream(predictor, part, task=task)]

        latency, objects = mean_seconds(lambda: predicted(graphs[:1])), len(predicted(graphs[:1])[0].y)
        predicted(graphs[:16])  # a batch has kernels of its own to load
        speeds.append([task, objects, 1000 * latency, len(graphs) / seconds(lambda: predicted(graphs))])
    print_table(["task", "objects", "latency, ms", "photos a second"], speeds, title=f"{preset}: from file to graph")

    steps += timed_steps(Rig(graphs, settings.updated({"augment": "graphn"})), "with")
    print_table(["GAN", "cache", "batch", "step, ms", "photos a second"], steps, title=f"{preset}: training")
    return all(verdict == "agrees" for *_, verdict in errors)


def compared(rig: Rig, graphs: GraphSet) -> Iterator[tuple[str, str, float, str]]:
    expected = results(rig, graphs, torch.device("cpu"), "fp32")
    for runtime, tolerance in TOLERANCES.items():
        for what, found in results(rig, graphs, rig.device, runtime).items():
            error = float((found - expected[what]).norm() / expected[what].norm())
            yield runtime, what, error, "agrees" if error <= tolerance else "DIFFERS"


def results(rig: Rig, graphs: GraphSet, device: torch.device, runtime: str) -> dict[str, Tensor]:
    """Those that no near tie can turn over, as it could the labels of a network that has learned nothing."""
    encoder = Origin(RunFolder("never-written")).encoder(rig.step.settings.updated({"runtime": runtime}), device)
    source = uncached(CachedEncoder(encoder))
    predictor = Predictor(copy.deepcopy(rig.step.network).to(device), rig.predictor.knowledge, source)
    encoded = source(photos_of(graphs), also=["proposals"])
    given, named = (predictor(graphs, encoded, task=task, features=True) for task in ("predcls", "sgcls"))
    found = [rows[:1, 4] for rows in encoded.proposals] or [encoded.cell_boxes[:, :4].cpu()]
    return {
        "maps": encoded.maps.cpu(),
        "detector": torch.cat(found),
        "objects' features": given.features[0],
        "pairs' features": given.features[1],
        "objects' scores": named.graphs.score,
        "predicates": given.predicates,
    }


def uncached(source: CachedEncoder) -> CachedEncoder:
    """As with a cache that other photos have filled."""
    return replace(source, caches={kind: FeatureCache(kind="never-written", gigabytes=0) for kind in source.caches})


def stepper(rig: Rig, source: CachedEncoder) -> Callable[[], object]:
    """Each call takes a step as `train` does, with the workers that load ahead."""
    examples = replace(rig.examples, source=source)
    upcoming = iter(loaded_ahead(examples, range(10**6), rig.device))
    return lambda: rig.step(example := next(upcoming), examples.maps_of(example), elapsed=0.01)


if __name__ == "__main__":
    typer.run(main)
