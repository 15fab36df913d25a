"""Writing corrupted images and datasets, without further loss.

Each copy remembers the fingerprint of its source, so that a run is never tested on a copy of a training photo.
"""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from graphs.core.graph_set import GraphSet
from graphs.core.records import from_records
from graphs.core.vocabulary import name_key
from graphs.datasets.fingerprints.copies import source_keys, source_tags
from graphs.datasets.fingerprints.reading import read_photos
from graphs.datasets.graph_file import write_graphs
from graphs.datasets.loading import GRAPH_FILE, dataset_files, load_dataset
from graphs.errors import InputError
from graphs.images.reading import read_image, upright_size, with_image_sizes
from graphs.support.console import progress
from graphs.support.files import atomic, atomic_folder, refuse_inputs, require_empty_folder
from graphs.support.outputs import claimed
from perturb.corruptions.corruption import Corruption

_LOSSLESS = (".png", ".bmp", ".tif", ".tiff", ".webp")


def corrupt_image(path: Path, out: Path, corruption: Corruption, *, force: bool = False) -> None:
    """The file's stem is the image's id."""
    if out.suffix.lower() not in _LOSSLESS:
        raise InputError(f"{out}: name a .png file, since a lossy format would corrupt the image a second time")
    corruption.require_size(*upright_size(path), path)
    with claimed([out], command="corrupt", force=force, inputs=[path], source=[path]), atomic(out) as scratch:
        copy = corruption(read_image(path), path.stem)
        [reading] = read_photos(from_records([{"id": "source", "image": str(path)}]))
        copy.save(scratch, lossless=True, exif=source_tags(reading.original))


def corrupt_dataset(
    data: Path, out: Path, corruption: Corruption, *, split: str, images: Path | None, force: bool = False
) -> Path:
    """Write one split's images as PNG, and a graph file whose other splits keep their images. Returns that file."""
    if out.suffix.lower() in (".jsonl", ".json"):
        file = out
        folder = out.with_name(f"{out.stem}-images")
    else:
        require_empty_folder(out, force=force)
        file = out / GRAPH_FILE
        folder = out / "images"
    require_empty_folder(folder, force=force)
    inputs = dataset_files(data)
    with claimed([file], command="corrupt", force=force, inputs=inputs, source=inputs):
        graphs = load_dataset(data, images=images)
        chosen = with_image_sizes(graphs.require_split(split))
        for path, (width, height) in zip(chosen.image_path, chosen.image_size.tolist(), strict=True):
            corruption.require_size(width, height, path)
        names = list(_png_names(chosen.image_path))
        refuse_inputs([file, *(folder / name for name in names)], graphs.image_path)
        with atomic_folder(folder, force=force) as scratch:
            new_keys = _write_copies(chosen, corruption, [scratch / name for name in names])

        paths = list(graphs.image_path)
        extras = list(graphs.extras)
        rows = [row for row, its_split in enumerate(graphs.split) if its_split == split]
        for row, name, keys in zip(rows, names, new_keys, strict=True):
            paths[row] = str(folder.resolve() / name)
            extras[row] = json.dumps(json.loads(extras[row] or "{}") | keys)
        write_graphs(replace(graphs, image_path=paths, extras=extras), file)
    return file


def _write_copies(graphs: GraphSet, corruption: Corruption, files: Sequence[Path]) -> list[dict[str, Any]]:
    """Write a copy of each graph's image. Returns the keys that each graph gains."""
    new_keys = []
    for row, reading in enumerate(progress(read_photos(graphs), "Corrupting", total=len(graphs))):
        copy = corruption(read_image(graphs.image_path[row]), graphs.image_id[row])
        files[row].parent.mkdir(parents=True, exist_ok=True)
        copy.save(files[row], compress_level=1, exif=source_tags(reading.original))
        new_keys.append({"corruption": asdict(corruption)} | source_keys(reading.original))
    return new_keys


def _png_names(paths: Sequence[str]) -> Iterator[Path]:
    """Each image keeps its stem and subfolders, by which `--images` finds it, unless an earlier one has taken them."""
    root = os.path.commonpath([Path(path).parent for path in paths])
    taken = set()
    for path in paths:
        name = Path(path).relative_to(root).with_suffix(".png")
        number = 1
        while name_key(str(name)) in taken:
            number += 1
            name = name.with_name(f"{Path(path).stem}-{number}.png")
        taken.add(name_key(str(name)))
        yield name
