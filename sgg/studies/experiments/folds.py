"""Cross-validation, for choosing settings where the validation split is too small to tell them apart."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch

from graphs.core.graph_set import GraphSet
from graphs.errors import InputError
from graphs.support.console import note
from sgg.settings.choices import Device
from sgg.studies.experiments.file import Variant
from sgg.studies.experiments.laboratory import Cell, HeldOut, Laboratory, Row


class Folds:
    """Scores every graph of the train and val splits with a run that was trained on the other folds.

    A run keeps its last epoch, since choosing one on the fold that is scored would flatter it. Test is never read.
    """

    def __init__(
        self, dataset: GraphSet, folder: Path, *, count: int, others: Sequence[GraphSet] = (), device: Device = "auto"
    ) -> None:
        graphs = dataset.in_split("train", "val")
        if len(graphs) < count:
            raise InputError(f"{dataset.source}: {count} folds need as many train and val graphs, not {len(graphs)}")
        splits = (["val" if row % count == fold else "train" for row in range(len(graphs))] for fold in range(count))
        self._laboratories = [
            Laboratory(replace(graphs, split=split), folder, split="val", others=others, validate=False, device=device)
            for split in splits
        ]
        parts = [laboratory.held_out for laboratory in self._laboratories]
        self.held_out = HeldOut(
            GraphSet.concatenate([part.truth for part in parts]),
            {name: torch.cat([part.subsets[name] for part in parts]) for name in parts[0].subsets},
            f"the {len(graphs):,} images of the train and val splits, by cross-validation in {count} folds",
        )

    def run(self, variants: Mapping[str, Variant]) -> dict[str, Row]:
        for name, variant in variants.items():
            if variant.settings.perturbation == "oracle":
                raise InputError(f"variant {name!r}: Oracle-ZS reads the test split, which cross-validation leaves out")
        folds = []
        for number, laboratory in enumerate(self._laboratories, start=1):
            note(f"Fold {number}/{len(self._laboratories)}")
            folds.append(laboratory.measure(variants))
        return self.held_out.score({name: _pooled_row([rows[name] for rows in folds]) for name in variants}, variants)


def _pooled_row(rows: Sequence[Row]) -> Row:
    if failed := [row for row in rows if row.failure]:
        return failed[0]
    timed = [row.minutes for row in rows if row.minutes is not None]
    cells = {key: _pooled_cell([row.cells[key] for row in rows]) for key in rows[0].cells}
    return replace(rows[0], cells=cells, minutes=fmean(timed) if timed else None)


def _pooled_cell(cells: Sequence[Cell]) -> Cell:
    """Hits are joined. Fidelity, which has none, is averaged."""
    measured = [seed for seed in cells[0].values if all(seed in cell.values for cell in cells)]
    return Cell(
        values={seed: fmean(cell.values[seed] for cell in cells) for seed in measured},
        hits={seed: torch.cat([cell.hits[seed] for cell in cells]) for seed in cells[0].hits},
        coverage=[entry for cell in cells for entry in cell.coverage],
    )
