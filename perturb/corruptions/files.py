"""Writing corrupted images and datasets, without further loss."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from graphs.console import progress
from graphs.datasets import GRAPH_FILE, dataset_files, load_dataset
from graphs.errors import InputError
from graphs.file_names import safe_stems
from graphs.files import atomic, atomic_folder, refuse_overwrite, require_empty_folder
from graphs.graph_file import write_graphs
from graphs.images import read_image, with_image_sizes
from perturb.corruptions.corruption import Corruption

_LOSSLESS = (".png", ".bmp", ".tif", ".tiff", ".webp")


def corrupt_image(path: Path, out: Path, corruption: Corruption) -> None:
    """The file's stem is the image's id."""
    refuse_overwrite(out, path)
    if out.suffix.lower() not in _LOSSLESS:
        raise InputError(f"{out}: name a .png file, since a lossy format would corrupt the image a second time")
    with atomic(out) as scratch:
        corruption(read_image(path), path.stem).save(scratch, lossless=True)


def corrupt_dataset(data: Path, out: Path, corruption: Corruption, *, split: str, images: Path | None) -> Path:
    """Write one split's images as PNG, and a graph file whose other splits keep their images. Returns that file."""
    if out.suffix.lower() in (".jsonl", ".json"):
        refuse_overwrite(out, *dataset_files(data))
        file, folder = out, out.with_name(f"{out.stem}-images")
    else:
        require_empty_folder(out)
        file, folder = out / GRAPH_FILE, out / "images"
    graphs = load_dataset(data, images=images)
    chosen, paths, extras = with_image_sizes(graphs.require_split(split)), [*graphs.image_path], [*graphs.extras]
    rows = [row for row, name in enumerate(graphs.split) if name == split]
    stems = safe_stems([Path(path).stem for path in chosen.image_path])  # --images finds an image by its stem
    with atomic_folder(folder) as scratch:
        for row, stem in zip(progress(rows, "Corrupting"), stems, strict=True):
            corruption(read_image(paths[row]), graphs.image_id[row]).save(scratch / f"{stem}.png", compress_level=1)
            paths[row] = str(folder.resolve() / f"{stem}.png")
            extras[row] = json.dumps(json.loads(extras[row] or "{}") | {"corruption": asdict(corruption)})
    write_graphs(replace(graphs, image_path=paths, extras=extras), file)
    return file
