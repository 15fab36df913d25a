"""A control for what the pixels add: each graph gets another image of its split, and its boxes are scaled to that.

python experiments/shuffle_images.py DATA OUT.jsonl
"""

from dataclasses import replace
from pathlib import Path

import torch
import typer

from graphs import load_dataset, write_graphs
from graphs.datasets.loading import dataset_files
from graphs.images.reading import with_image_sizes
from graphs.support.files import refuse_overwrite


def main(data: Path, out: Path, seed: int = 0) -> None:
    refuse_overwrite(out, *dataset_files(data))
    graphs, generator = with_image_sizes(load_dataset(data)), torch.Generator().manual_seed(seed)
    donor = torch.arange(len(graphs))
    for split in sorted(set(graphs.split)):
        rows = torch.tensor([row for row, name in enumerate(graphs.split) if name == split])
        rows = rows[torch.randperm(len(rows), generator=generator)]
        donor[rows] = rows.roll(1)  # one cycle, so that no graph keeps its own image
    donors = graphs.select(donor)
    scale = (donors.image_size / graphs.image_size)[graphs.node_graph].repeat(1, 2)
    images = {"image_id": donors.image_id, "image_path": donors.image_path}  # an image keeps its id, and so its noise
    write_graphs(replace(graphs, **images, image_size=donors.image_size, boxes=graphs.boxes * scale), out)  # type: ignore[arg-type]


if __name__ == "__main__":
    typer.run(main)
