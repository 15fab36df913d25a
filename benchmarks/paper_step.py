"""An IMP++ training step of the `paper` preset, on images of 13 objects and 5 relations.

python -m benchmarks.paper_step DATA [--augment graphn] [--precision fp32]
"""

from dataclasses import replace
from pathlib import Path

import typer

from benchmarks.rig import Rig
from benchmarks.synthetic import CLASSES, PREDICATES, made_up_graphs
from benchmarks.timing import medians
from graphs import Vocabulary, from_records, load_dataset
from graphs.support.console import print_table
from sgg import PRESETS
from sgg.settings.choices import Augment, Precision


def main(
    data: Path, augment: Augment = "none", precision: Precision = "auto", batch: int = 6, repeats: int = 3
) -> None:
    """DATA lends its first training images."""
    classes = tuple(f"class{number}" for number in range(CLASSES))
    predicates = tuple(f"predicate{number}" for number in range(PREDICATES))
    graphs = from_records(made_up_graphs(batch, objects=(13, 13), relations=(5, 5)))
    graphs = graphs.in_vocabulary(Vocabulary(classes, predicates))
    graphs = replace(graphs, image_path=load_dataset(data).require_split("train").image_path[:batch])

    runtime = "fp32" if precision == "fp32" else "auto"
    changes = {"augment": augment, "batch_size": batch, "precision": precision, "runtime": runtime}
    rig = Rig(graphs, PRESETS["paper"].updated(changes))
    times = medians({"cache cold": rig.stepper(cold=True), "cache warm": rig.stepper()}, repeats=repeats)
    print_table(["step", "seconds an image"], [[name, f"{time / batch:.2f}"] for name, time in times.items()])


if __name__ == "__main__":
    typer.run(main)
