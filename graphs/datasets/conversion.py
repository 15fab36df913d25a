"""`convert`: a dataset, or a part of it, in another format."""

from pathlib import Path

from graphs.core.graph_set import GraphSet
from graphs.datasets.graph_file import write_graphs
from graphs.datasets.loading import GRAPH_FILE, dataset_files, read_dataset
from graphs.datasets.splits import with_splits
from graphs.datasets.subsets import most_frequent, only_listed
from graphs.errors import InputError
from graphs.formats import coco, psg
from graphs.images.reading import with_true_sizes
from graphs.support.console import note
from graphs.support.files import refuse_overwrite, require_empty_folder

_FILE_IN_FOLDER = {"jsonl": GRAPH_FILE, "psg": "psg.json"}
_WRITERS = {"jsonl": write_graphs, "coco": coco.write, "psg": psg.write}


def convert_dataset(
    data: Path,
    out: Path,
    *,
    to: str = "jsonl",
    only: Path | None = None,
    top_classes: int | None = None,
    top_predicates: int | None = None,
    images: Path | None = None,
) -> tuple[GraphSet, Path]:
    """Convert `data`, and return the graphs that were written and where they went."""
    if to == "coco":
        if out.suffix.lower() in (".json", ".jsonl"):
            raise InputError(f"{out}: the COCO style has a folder for each split, so name a folder to write")
        require_empty_folder(out)
    elif out.is_dir() or not out.suffix:
        out /= _FILE_IN_FOLDER[to]
    refuse_overwrite(out, *dataset_files(data), *([only] if only else []))

    graphs = read_dataset(data, images=images)
    if str(out.resolve()) in graphs.image_path:
        raise InputError(f"{out} is an image of this dataset; choose another output")
    if only:
        graphs = only_listed(graphs, only)
    if top_classes or top_predicates:
        graphs = most_frequent(graphs, classes=top_classes, predicates=top_predicates)
    if to != "jsonl":
        graphs = with_true_sizes(with_splits(graphs).require_labels(), keep_stated=True)
        if unknown := int((graphs.image_size == 0).any(dim=1).sum()):
            note(f"{unknown:,} images have no width and height, which other tools need; --images says where they are")
    _WRITERS[to](graphs, out)
    return graphs, out
