"""Writing corrupted images and datasets, without further loss."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path

from graphs.core.vocabulary import name_key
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
        corruption(read_image(path), path.stem).save(scratch, lossless=True)


def corrupt_dataset(
    data: Path, out: Path, corruption: Corruption, *, split: str, images: Path | None, force: bool = False
) -> Path:
    """Write one split's images as PNG, and a graph file whose other splits keep their images. Returns that file."""
    if out.suffix.lower() in (".jsonl", ".json"):
        file, folder = out, out.with_name(f"{out.stem}-images")
    else:
        require_empty_folder(out, force=force)
        file, folder = out / GRAPH_FILE, out / "images"
    require_empty_folder(folder, force=force)
    inputs = dataset_files(data)
    with claimed([file], command="corrupt", force=force, inputs=inputs, source=inputs):
        graphs = load_dataset(data, images=images)
        chosen, paths, extras = with_image_sizes(graphs.require_split(split)), [*graphs.image_path], [*graphs.extras]
        rows = [row for row, name in enumerate(graphs.split) if name == split]
        for path, (width, height) in zip(chosen.image_path, chosen.image_size.tolist(), strict=True):
            corruption.require_size(width, height, path)
        names = list(_png_names(chosen.image_path))
        refuse_inputs([file, *(folder / name for name in names)], graphs.image_path)
        with atomic_folder(folder, force=force) as scratch:
            for row, name in zip(progress(rows, "Corrupting"), names, strict=True):
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                corruption(read_image(paths[row]), graphs.image_id[row]).save(scratch / name, compress_level=1)
                paths[row] = str(folder.resolve() / name)
                extras[row] = json.dumps(json.loads(extras[row] or "{}") | {"corruption": asdict(corruption)})
        write_graphs(replace(graphs, image_path=paths, extras=extras), file)
    return file


def _png_names(paths: Sequence[str]) -> Iterator[Path]:
    """Each image keeps its stem and subfolders, by which `--images` finds it, unless an earlier one has taken them."""
    root, taken = os.path.commonpath([Path(path).parent for path in paths]), set()
    for path in paths:
        name = Path(path).relative_to(root).with_suffix(".png")
        for number in count(2):
            if (key := name_key(str(name))) not in taken:
                break
            name = name.with_name(f"{Path(path).stem}-{number}.png")
        taken.add(key)
        yield name
