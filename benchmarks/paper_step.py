"""An IMP++ training step of the `paper` preset, on images of 13 objects and 5 relations, in turns with other checkouts.

python -m benchmarks.paper_step DATA [--against CHECKOUT] [--augment graphn] [--precision fp32]
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import typer

from benchmarks.timing import medians
from graphs.support.console import print_table
from sgg.settings.choices import Augment, Precision

# It runs in each checkout, on that one's code, and takes a step for each line that it reads.
WORKER = """
import sys
from dataclasses import replace
from benchmarks.rig import Rig
from benchmarks.synthetic import CLASSES, PREDICATES, made_up_graphs
from graphs import Vocabulary, from_records, load_dataset
from sgg import PRESETS

names = Vocabulary(tuple(f"class{{n}}" for n in range(CLASSES)), tuple(f"predicate{{n}}" for n in range(PREDICATES)))
graphs = from_records(made_up_graphs({batch}, objects=(13, 13), relations=(5, 5))).in_vocabulary(names)
graphs = replace(graphs, image_path=load_dataset({data!r}).require_split("train").image_path[:{batch}])
settings = PRESETS["paper"].updated({changes!r})
if "runtime" in type(settings).model_fields and settings.precision == "fp32":
    settings = settings.updated({{"runtime": "fp32"}})
rig = Rig(graphs, settings)
steps = {{"cold": rig.stepper(cold=True), "warm": rig.stepper()}}
for line in sys.stdin:
    steps[line.strip()]()
    print(flush=True)
"""


def step(worker: subprocess.Popen, cache: str) -> None:
    print(cache, file=worker.stdin, flush=True)
    if not (worker.stdout and worker.stdout.readline()):
        raise typer.Exit(1)


def main(
    data: Path,
    against: Path | None = None,
    augment: Augment = "none",
    precision: Precision = "auto",
    batch: int = 6,
    repeats: int = 3,
) -> None:
    """DATA lends its first training images."""
    changes = {"augment": augment, "batch_size": batch, "precision": precision}
    script = WORKER.format(batch=batch, data=str(data.resolve()), changes=changes)
    works: dict[str, Callable[[], object]] = {}
    with ExitStack() as stack:
        environment = os.environ | {"SGG_CACHE": stack.enter_context(tempfile.TemporaryDirectory())}
        start = partial(subprocess.Popen, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)
        for checkout in filter(None, (Path(__file__).parents[1], against)):
            worker = stack.enter_context(start([sys.executable, "-c", script], cwd=checkout))
            works |= {f"{checkout}, cache {cache}": partial(step, worker, cache) for cache in ("cold", "warm")}
        times = medians(works, repeats=repeats)
    print_table(["step", "seconds an image"], [[name, f"{time / batch:.2f}"] for name, time in times.items()])


if __name__ == "__main__":
    typer.run(main)
