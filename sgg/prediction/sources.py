"""What `predict` is given: images, folders of images, graph files and datasets."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphs.core.boxes import misread_boxes
from graphs.core.graph_set import GraphSet
from graphs.core.records import from_records
from graphs.datasets.graph_file import read_graphs
from graphs.datasets.loading import GRAPH_FILE, dataset_files, is_dataset, load_dataset, read_dataset
from graphs.errors import InputError
from graphs.images.reading import IMAGE_SUFFIXES, sized_images
from graphs.support.console import note, some


@dataclass(frozen=True)
class Sources:
    parts: list[GraphSet]  # one for each input, in their order
    files: list[Path]  # all that is read, which no output may replace
    faults: list[str]  # about the images that are left out already

    @classmethod
    def read(cls, paths: Sequence[Path], *, split: str | None, images: Path | None, bare: bool) -> "Sources":
        """`bare` says that the task may go without boxes."""
        bare = bare and not (split or images)
        photos = {
            path: _image_files(path) for path in paths if not is_dataset(path) or (bare and _holds_predictions(path))
        }
        if split and photos:
            raise InputError(f"--split chooses among a dataset's graphs, and {next(iter(photos))} is no dataset")
        # A graph file is UTF-8, so it cannot name a file whose name is not.
        unnamable = [
            file for files in photos.values() for file in files if re.search("[\ud800-\udfff]", str(file.resolve()))
        ]
        photos = {path: [file for file in files if file not in unnamable] for path, files in photos.items()}
        ids = _ids([file for files in photos.values() for file in files])
        parts, files = [], []
        for path in paths:
            if path in photos:
                records = [{"id": ids[file], "image": str(file)} for file in photos[path]]
                parts.append(from_records(records, source=str(path)))
            else:
                parts.append(
                    load_dataset(path, images=images).require_split(split)
                    if split
                    else read_dataset(path, images=images)
                )
                files += dataset_files(path)
                if path.is_dir() and not (split or images) and (others := _unlisted(path, parts[-1])):
                    note(f"{path} is a dataset that does not list {some(others)}; name such photos themselves")
        for image_id, uses in Counter(image_id for part in parts for image_id in part.image_id).most_common(1):
            if uses > 1:
                raise InputError(f"{uses} of the inputs have the id {image_id!r}; predict them one at a time")
        faults = [f"{str(file)!r}: its path is not valid UTF-8; rename it" for file in unnamable]
        return cls(parts, files + [Path(path) for part in parts for path in part.image_path if path], faults)


def one_graph(path: Path | None, size: tuple[int, int], boxes: Any, labels: Any, scores: Any) -> GraphSet:
    """What a call from Python gives for one image, checked as a line of a graph file is."""
    objects, source = [{"box": _plain(box)} for box in boxes], str(path or "the image")
    for key, column in (("label", labels), ("score", scores)):
        if column is not None and len(column) != len(objects):
            raise InputError(f"{source}: {len(objects)} boxes, but {len(column)} {key}s")
        for item, value in zip(objects, () if column is None else column, strict=False):
            item[key] = _plain(value)
    image = {"id": path.stem if path else "image", "image": path and str(path), "width": size[0], "height": size[1]}
    graphs = from_records([image | {"objects": objects}], source=source)
    if fault := misread_boxes(graphs.boxes):
        raise InputError(f"{source}: {fault[1]}")
    return graphs


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def sized(graphs: GraphSet, faults: list[str]) -> GraphSet:
    """The graphs whose image opens and has the size stated. The others get a line in `faults`."""
    graphs, broken = sized_images(graphs)
    faults += broken.values()
    return graphs.select([row for row in range(len(graphs)) if row not in broken])


def _holds_predictions(path: Path) -> bool:
    """Whether a folder's graph file only holds earlier predictions for the photos in it, and so is no dataset."""
    if not (path / GRAPH_FILE).is_file():
        return False
    with (path / GRAPH_FILE).open("rb") as file:
        if b'"score"' not in file.read(2**20):  # spares reading a large dataset twice
            return False
    graphs, folder = read_graphs(path / GRAPH_FILE), path.resolve()
    is_scored = len(graphs.edge_score) and not graphs.edge_score.isnan().any()
    return bool(is_scored) and all(Path(image).parent == folder for image in graphs.image_path)


def _unlisted(folder: Path, graphs: GraphSet) -> list[str]:
    listed = {Path(path).name for path in graphs.image_path}
    return [file.name for file in _photos_in(folder) if file.name not in listed]


def _photos_in(folder: Path) -> list[Path]:
    files = sorted(file for file in folder.iterdir() if file.suffix.lower() in IMAGE_SUFFIXES)
    return [file for file in files if file.is_file() and not file.name.startswith(".")]


def _image_files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        return [path]
    if not (found := _photos_in(path)):
        raise InputError(f"{path} holds no dataset, and no image outside its subfolders")
    return found


def _ids(files: Sequence[Path]) -> dict[Path, str]:
    """Each image's stem; where several share one, their names, or else their paths."""
    stems, names = Counter(file.stem.strip() for file in files), Counter(file.name.strip() for file in files)
    return {
        file: file.stem
        if stems[file.stem.strip()] == 1
        else file.name
        if names[file.name.strip()] == 1
        else file.as_posix()
        for file in files
    }
