"""An IMP++ training step of the `paper` preset, on images of 13 objects and 5 relations, in turns with other checkouts.

python -m benchmarks.paper_step DATA [--against CHECKOUT] [--augment graphn] [--precision fp32]
"""

from pathlib import Path

import typer

from benchmarks.checkouts import in_checkouts
from graphs.support.console import print_table
from sgg.settings.choices import Augment, Precision

WORKER = """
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
works = {{"cache cold": rig.stepper(cold=True), "cache warm": rig.stepper()}}
"""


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
    times = in_checkouts(script, ["cache cold", "cache warm"], against, repeats=repeats)
    print_table(["step", "seconds an image"], [[name, f"{time / batch:.2f}"] for name, time in times.items()])


if __name__ == "__main__":
    typer.run(main)
