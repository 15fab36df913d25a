"""What `predict` is given: images, folders of images, graph files and datasets."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path

from graphs.core.graph_set import GraphSet
from graphs.core.records import from_records
from graphs.core.vocabulary import UNLABELLED
from graphs.datasets.graph_file import read_graphs
from graphs.datasets.loading import GRAPH_FILE, dataset_files, is_dataset, load_dataset, read_dataset
from graphs.errors import InputError
from graphs.images.reading import IMAGE_SUFFIXES
from graphs.support.console import note, some
from sgg.settings.choices import Task

_NOT_UTF8 = re.compile("[\ud800-\udfff]")  # a graph file cannot name such a file


@dataclass(frozen=True)
class Sources:
    parts: list[GraphSet]  # in the order of the inputs: each dataset, and the photos between them
    annotations: list[Path]
    faults: list[str]  # about the images that are left out already

    @classmethod
    def read(
        cls,
        paths: Sequence[Path],
        *,
        split: str | None,
        images: Path | None,
        bare: bool,
        recursive: bool,
        draw: Path | None,
    ) -> "Sources":
        """`bare` says that the task may go without boxes. What lies in the folder `draw` is no photo."""
        bare, faults = bare and not (split or images), list[str]()
        photos = {
            path: _photos(path, recursive, draw, faults)
            for path in paths
            if not is_dataset(path) or (bare and _holds_predictions(path, recursive))
        }
        if split and photos:
            raise InputError(f"--split chooses among a dataset's graphs, and {next(iter(photos))} is no dataset")
        names = Counter(name.strip() for found in photos.values() for name in found.values())
        stems = Counter(_stem(name).strip() for found in photos.values() for name in found.values())

        def image_id(file: str, name: str) -> str:
            """Its name without the extension; where several share that, its name, or else its path."""
            if _stem(name).strip() and stems[_stem(name).strip()] == 1:
                return _stem(name)
            return name if names[name.strip()] == 1 else Path(file).as_posix()

        parts, annotations = [], []
        for are_photos, group in groupby(paths, photos.__contains__):
            if are_photos:
                inputs = list(group)
                ids = [(image_id(*item), item[0]) for path in inputs for item in photos[path].items()]
                _require_distinct([key for key, _ in ids])
                source = str(inputs[0]) if len(inputs) == 1 else "the input"
                parts.append(from_records(({"id": key, "image": file} for key, file in ids), source=source))
                continue
            for path in group:
                parts.append(
                    load_dataset(path, images=images).require_split(split)
                    if split
                    else read_dataset(path, images=images)
                )
                annotations += dataset_files(path)
                if path.is_dir() and not (split or images) and (others := _unlisted(path, parts[-1])):
                    note(f"{path} is a dataset that does not list {some(others)}; name such photos themselves")
        sources = cls(parts, annotations, faults)
        _require_distinct(sources.ids)
        return sources

    @property
    def ids(self) -> list[str]:
        return [image_id for part in self.parts for image_id in part.image_id]

    def files(self) -> Iterator[Path | str]:
        """All that is read, which no output may replace."""
        return chain(self.annotations, *(filter(None, part.image_path) for part in self.parts))


def chosen_task(graphs: GraphSet, task: Task | None, *, tell: bool = True) -> Task:
    """`task`, if the graphs have what it needs; without one, the task that uses all that they give."""
    if task in ("predcls", "sgcls") and len(graphs) and not len(graphs.y):
        raise InputError(f"{graphs.source} has no boxes, which {task} needs; without --task, they are detected")
    if task == "predcls":
        graphs.require_labels()
    if tell and not task and len(graphs.y) and (bare := int((graphs.node_ptr.diff() == 0).sum())):
        note(f"{graphs.source}: {bare} graphs have no boxes, and stay empty; --task sgdet detects in all images")
    return task or ("sgdet" if not len(graphs.y) else "sgcls" if (graphs.y == UNLABELLED).all() else "predcls")


def _require_distinct(ids: Sequence[str]) -> None:
    for image_id, uses in Counter(ids).most_common(1):
        if uses > 1:
            raise InputError(f"{uses} of the inputs have the id {image_id!r}; predict them one at a time")


def _holds_predictions(path: Path, recursive: bool) -> bool:
    """Whether a folder's graph file only holds earlier predictions for the photos in it, and so is no dataset."""
    if not (path / GRAPH_FILE).is_file():
        return False
    with (path / GRAPH_FILE).open("rb") as file:
        if b'"score"' not in file.read(2**20):  # spares reading a large dataset twice
            return False
    graphs, folder = read_graphs(path / GRAPH_FILE), path.resolve()
    is_scored = len(graphs.edge_score) and not graphs.edge_score.isnan().any()
    folders = (Path(image).parents[: None if recursive else 1] for image in graphs.image_path)
    return bool(is_scored) and all(folder in above for above in folders)


def _unlisted(folder: Path, graphs: GraphSet) -> list[str]:
    listed = {Path(path).name for path in graphs.image_path}
    return [name for name in _photos_among(os.listdir(folder), str(folder)) if name not in listed]  # noqa: PTH208


def _photos(path: Path, recursive: bool, draw: Path | None, faults: list[str]) -> dict[str, str]:
    """Each file that `path` stands for, with its name: in a folder, its path from there."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    found = dict(_walk(path, recursive, draw, faults)) if path.is_dir() else {str(path): path.name}
    if not found:
        hint = "" if recursive else " outside its subfolders; --recursive looks into those"
        raise InputError(f"{path} holds no dataset, and no image{hint}")
    here = "" if path.is_absolute() else str(Path.cwd())
    for file in [file for file in found if _NOT_UTF8.search(here + file)]:
        faults.append(f"{file!r}: its path is not valid UTF-8; rename it")
        del found[file]
    return found


def _walk(top: Path, recursive: bool, draw: Path | None, faults: list[str]) -> Iterator[tuple[str, str]]:
    """Hidden folders are passed over, and a folder that links lead to is read once."""

    def refused(error: OSError) -> None:
        if error.filename == str(top):
            raise error
        faults.append(f"{error.filename}: {error.strerror}")

    drawings, visited = draw and draw.resolve(), set()
    if drawings == top.resolve():
        raise InputError(f"--draw {draw} is an input, where drawings would be taken for photos; choose another folder")
    for parent, folders, files in os.walk(top, onerror=refused, followlinks=True):
        if (real := Path(parent).resolve()) == drawings:
            note(f"{parent} is for the drawings, so no photo is taken from it")
        is_new = real not in visited and real != drawings
        visited.add(real)
        folders[:] = sorted(name for name in folders if recursive and is_new and not name.startswith("."))
        below = "".join(f"{part}/" for part in Path(parent).relative_to(top).parts)
        for name in _photos_among(files, parent) if is_new else ():
            yield f"{parent}{os.sep}{name}", below + name


def _photos_among(names: Sequence[str], folder: str) -> list[str]:
    names = [name for name in names if name[len(_stem(name)) :].lower() in IMAGE_SUFFIXES and name[0] != "."]
    return sorted(name for name in names if Path(folder, name).is_file())


def _stem(name: str) -> str:
    return os.path.splitext(name)[0]  # noqa: PTH122
