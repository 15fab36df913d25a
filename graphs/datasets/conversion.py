"""`convert`: a dataset, or a part of it, in another format."""

from pathlib import Path

from graphs.core.frames import refuse_oversized
from graphs.core.graph_set import GraphSet
from graphs.core.record_form import FALSE_RELATIONS
from graphs.datasets.graph_file import write_graphs
from graphs.datasets.loading import GRAPH_FILE, dataset_files, read_dataset
from graphs.datasets.splits import with_splits
from graphs.datasets.subsets import most_frequent, only_listed
from graphs.errors import InputError
from graphs.formats import coco, label_studio, psg
from graphs.images.reading import with_true_sizes
from graphs.support.console import note
from graphs.support.files import atomic_folder, refuse_inputs, require_empty_folder
from graphs.support.outputs import claimed

_FILE_IN_FOLDER = {"jsonl": GRAPH_FILE, "psg": "psg.json", "label-studio": "tasks.json"}
_WRITERS = {"jsonl": write_graphs, "psg": psg.write, "label-studio": label_studio.write}


def convert_dataset(
    data: Path,
    out: Path,
    *,
    to: str = "jsonl",
    only: Path | None = None,
    top_classes: int | None = None,
    top_predicates: int | None = None,
    images: Path | None = None,
    force: bool = False,
) -> tuple[GraphSet, Path]:
    """Convert `data`, and return the graphs that were written and where they went."""
    files = dataset_files(data)
    inputs = [*files, only] if only else files
    if to == "coco":
        if out.suffix.lower() in (".json", ".jsonl"):
            raise InputError(f"{out}: the COCO style has a folder for each split, so name a folder to write")
        require_empty_folder(out, force=force)
    elif out.is_dir() or not out.suffix:
        out /= _FILE_IN_FOLDER[to]

    written = {"coco": [], "label-studio": [out, label_studio.configuration_file(out)]}.get(to, [out])
    with claimed(written, command="convert", force=force, inputs=inputs, source=files):
        graphs = read_dataset(data, images=images)
        photos = graphs.image_path
        if only:
            graphs = only_listed(graphs, only)
        if top_classes or top_predicates:
            graphs = most_frequent(graphs, classes=top_classes, predicates=top_predicates)
        if to == "label-studio":
            graphs = refuse_oversized(with_true_sizes(graphs, keep_stated=True))
        elif to != "jsonl":
            graphs = with_true_sizes(with_splits(graphs).require_labels(), keep_stated=True)
            if unknown := int((graphs.image_size == 0).any(dim=1).sum()):
                note(f"{unknown:,} images have no width and height, which other tools need; --images can supply them")
        if to == "coco":
            with atomic_folder(out, force=force, inputs=[*inputs, *photos]) as scratch:
                coco.write(graphs, scratch)
        else:
            refuse_inputs(written, photos)
            _WRITERS[to](graphs, out)
    false_count = int((~graphs.holds).sum())
    if false_count and to in ("coco", "psg"):
        note(f"relations that are false, {false_count:,} of them, are set aside under each image's {FALSE_RELATIONS}")
    return graphs, out
