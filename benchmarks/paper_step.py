"""An IMP++ training step of the `paper` preset, in the shapes of the reference's: 6 images of 13 objects, 5 relations.

python -m benchmarks.paper_step DATA [--precision bf16]
"""

from dataclasses import replace
from pathlib import Path

import torch
import typer

from benchmarks.rig import Rig
from benchmarks.synthetic import CLASSES, PREDICATES, made_up_graphs
from benchmarks.timing import medians, unit_of_time
from graphs import Vocabulary, from_records, load_dataset
from graphs.support.console import print_table
from sgg import PRESETS
from sgg.settings.choices import Augment, Precision

BATCH = 6
REFERENCE_UNITS: dict[Augment, float] = {"none": 2.7, "graphn": 4.9}  # quoted: bknyaz/sgg on two CPU cores


def main(data: Path, precision: Precision = "fp32", repeats: int = 2) -> None:
    """DATA lends six of its images."""
    names = Vocabulary(tuple(f"class{n}" for n in range(CLASSES)), tuple(f"predicate{n}" for n in range(PREDICATES)))
    graphs = from_records(made_up_graphs(BATCH, objects=(13, 13), relations=(5, 5))).in_vocabulary(names)
    graphs = replace(graphs, image_path=load_dataset(data).image_path[:BATCH])
    rows = []
    for augment, reference in REFERENCE_UNITS.items():
        rig = Rig(graphs, PRESETS["paper"].updated({"augment": augment, "batch_size": BATCH, "precision": precision}))
        works = {"unit": unit_of_time(rig.device), "cold": rig.stepper(cold=True), "warm": rig.stepper()}
        times = medians(works, repeats=repeats)
        for cache in ("cold", "warm"):
            units = times[cache] / BATCH / times["unit"]
            figures = (times["unit"], BATCH / times[cache], units, reference / units)
            rows.append([augment, cache, *(f"{figure:.2f}" for figure in figures)])
        del rig, works
    header = ["augment", "cache", "unit, s", "images a second", "units an image", "times the reference"]
    print_table(header, rows, title=f"{precision}, {torch.get_num_threads()} threads")


if __name__ == "__main__":
    typer.run(main)
