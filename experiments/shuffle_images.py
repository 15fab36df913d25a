"""A control for what the pixels add: each graph gets another image of its split, and its boxes are scaled to that.

python experiments/shuffle_images.py DATA OUT.jsonl
"""

from dataclasses import replace
from pathlib import Path

import torch
import typer

from graphs import GraphSet, load_dataset, write_graphs
from graphs.datasets.loading import dataset_files
from graphs.images.reading import with_image_sizes
from graphs.support.files import refuse_inputs
from graphs.support.options import Force
from graphs.support.outputs import claimed


def main(data: Path, out: Path, seed: int = 0, force: Force = False) -> None:
    files = dataset_files(data)
    with claimed([out], command="shuffle_images", force=force, inputs=files, source=files):
        graphs = with_image_sizes(load_dataset(data))
        refuse_inputs([out], graphs.image_path)
        write_graphs(shuffled(graphs, torch.Generator().manual_seed(seed)), out)


def shuffled(graphs: GraphSet, generator: torch.Generator) -> GraphSet:
    donor = torch.arange(len(graphs))
    for split in sorted(set(graphs.split)):
        rows = torch.tensor([row for row, name in enumerate(graphs.split) if name == split])
        rows = rows[torch.randperm(len(rows), generator=generator)]
        donor[rows] = rows.roll(1)  # one cycle, so that no graph keeps its own image
    donors = graphs.select(donor)
    scale = (donors.image_size / graphs.image_size).repeat(1, 2)  # [G, 4]
    scaled = graphs.with_moved_boxes(lambda boxes, graph: boxes * scale[graph])
    images = {"image_id": donors.image_id, "image_path": donors.image_path}  # an image keeps its id, and so its noise
    return replace(scaled, **images, image_size=donors.image_size)  # type: ignore[arg-type]


if __name__ == "__main__":
    typer.run(main)
