"""The `default` preset: what NRM and LEE cost.

python -m benchmarks.default_step DATA
"""

from functools import partial
from pathlib import Path

import torch_geometric.typing
import typer

from benchmarks.rig import Rig
from benchmarks.timing import medians
from graphs import load_dataset
from graphs.images.reading import read_image, with_image_sizes
from graphs.support.console import print_table
from sgg import Settings
from sgg.features.photos import Photo, photos_of

VARIANTS = {"neither": {"norm": "none", "lee": False}, "NRM and LEE": {"norm": "nrm", "lee": True}}


def main(data: Path, model: str = "open", repeats: int = 21) -> None:
    graphs = load_dataset(data).require_split("train")
    graphs = with_image_sizes(graphs.select(range(min(len(graphs), 80))))
    rigs = {name: Rig(graphs, Settings().updated({"model": model, **changes})) for name, changes in VARIANTS.items()}
    # Batches differ in size, so a timed call is a whole epoch, which is the same work in both.
    steps = rigs["neither"].examples.steps_per_epoch
    epoch = medians({name: rig.stepper(steps=steps) for name, rig in rigs.items()}, repeats=repeats)
    step = {name: time / steps for name, time in epoch.items()}

    # The backbone is timed apart: it is the same work in both, and its jitter would drown their difference.
    typical = graphs.select([int(graphs.node_ptr.diff().argsort()[len(graphs) // 2])])
    source = rigs["neither"].source
    backbone = medians({"map": lambda: source([Photo("", picture=read_image(typical.image_path[0]))])}, repeats=5)[
        "map"
    ]
    encoded = source(photos_of(typical))

    def predict(rig: Rig) -> None:
        rig.predictor(typical, encoded, task="sgcls").ranked()

    head = medians({name: partial(predict, rig) for name, rig in rigs.items()}, repeats=repeats)
    photo = {name: backbone + time for name, time in head.items()}
    rows = [
        [work, *(1000 * times[name] for name in VARIANTS), 100 * (times["NRM and LEE"] / times["neither"] - 1)]
        for work, times in (("training step", step), (f"photo to graph, {len(typical.y)} objects", photo))
    ]
    title = f"{model}, {'with' if torch_geometric.typing.WITH_TORCH_SCATTER else 'without'} torch-scatter"
    print_table(["work", *(f"{name}, ms" for name in VARIANTS), "cost, %"], rows, title=title)


if __name__ == "__main__":
    typer.run(main)
