"""The published formats, known by their keys or their file names."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from graphs.core.graph_set import GraphSet
from graphs.errors import InputError
from graphs.formats import coco, gqa, gqa200, label_studio, open_images, psg, vg150, visual_genome, vrd
from graphs.formats.reading import first_keys, from_percent, split_named
from graphs.support.console import some

_MOST_LOOKED_INTO = 100  # more JSON files than this in one folder belong to single photos
_FEW = 0.05  # Visual Genome, and what derives from it, was published with a few wrong sizes


@dataclass(frozen=True)
class Format:
    """A format's files, as patterns within its folder, and its reader.

    Args:
        read: Takes the folder, the annotation files that it holds, then one file for each companion.
        annotations: The files with graphs. Any one of them is enough.
        companions: The other files that are needed, each as its alternative names, the preferred one first.
        optional: Files that follow the companions if they are there.
        to_pixels: Runs once the images have given their true sizes.
        wrong_sizes: The share of the stated sizes that may differ from the images' own, while the boxes still fit.
        has_keys: Knows an annotation file of any name by its first keys, or its columns.
        split_of: The split that such a file holds, if a dataset may have one for each.
    """

    name: str
    read: Callable[..., GraphSet]
    annotations: tuple[str, ...]
    companions: tuple[tuple[str, ...], ...] = ()
    optional: tuple[str, ...] = ()
    to_pixels: Callable[[GraphSet], GraphSet] = lambda graphs: graphs
    wrong_sizes: float = 0
    has_keys: Callable[[set[str]], bool] | None = None
    split_of: Callable[[Path], str | None] = lambda _: None

    def __str__(self) -> str:
        needed = " and ".join(names[-1] for names in self.companions)
        names = list(self.annotations)
        if self.has_keys:
            names.append("any file with its keys")
        text = f"{self.name}: {' or '.join(names)}"
        return f"{text}, with {needed}" if needed else text


FORMATS = (
    Format(
        "VG150",
        vg150.read,
        ("VG-SGG-with-attri.h5", "VG-SGG.h5"),
        (("VG-SGG-dicts-with-attri.json", "VG-SGG-dicts.json"), ("image_data.json",)),
        to_pixels=vg150.to_pixels,
        wrong_sizes=1,
    ),
    Format(
        "GQA200",
        gqa200.read,
        ("GQA_200_Train.json", "GQA_200_Test.json"),
        (("GQA_200_ID_Info.json",),),
        wrong_sizes=_FEW,
    ),
    Format("GQA", gqa.read, ("train_sceneGraphs.json", "val_sceneGraphs.json"), wrong_sizes=_FEW),
    Format(
        "VRD", vrd.read, ("annotations_train.json", "annotations_test.json"), (("objects.json",), ("predicates.json",))
    ),
    Format(
        "Visual Genome",
        visual_genome.read,
        ("scene_graphs.json", "relationships.json"),
        optional=("image_data.json",),
        wrong_sizes=_FEW,
    ),
    Format("PSG", psg.read, ("psg.json",), has_keys=psg.has_keys),
    Format(
        "COCO-style", coco.read, (coco.FILE_NAME, f"*/{coco.FILE_NAME}"), has_keys=coco.has_keys, split_of=coco.split_of
    ),
    Format(
        "Label Studio", label_studio.read, (), to_pixels=from_percent, wrong_sizes=1, has_keys=label_studio.has_keys
    ),
    Format(
        "Open Images",
        open_images.read,
        (),
        optional=open_images.NAME_FILES,
        to_pixels=from_percent,
        has_keys=open_images.has_keys,
        split_of=lambda file: split_named(file.stem),
    ),
)


@dataclass(frozen=True)
class Published:
    """A dataset on disk."""

    format: Format
    folder: Path
    annotations: list[Path]
    companions: list[Path]
    missing: list[str]  # the companions that are not there
    ambiguous: bool = False  # the annotation files are not the splits of one dataset

    def read(self) -> GraphSet:
        if self.ambiguous:
            names = [str(file.relative_to(self.folder)) for file in self.annotations]
            raise InputError(f"{self.folder} holds several datasets: {some(names)}; name the file to read")
        try:
            return self.format.read(self.folder, self.annotations, *self.companions)
        except InputError as error:
            raise InputError(f"{error}. {self.annotations[0].name} was read as {self.format.name}") from None


def recognise(path: Path) -> Published | None:
    """The dataset in the folder `path`, or the part of one that the annotation file `path` holds."""
    folder = path if path.is_dir() else path.parent
    by_name = _by_name(path, folder)
    if by_name and _format_of(_keys(by_name.annotations[0])) in (None, by_name.format):
        return by_name
    keys = {file: _keys(file) for file in (_candidates(folder) if path.is_dir() else [path])}
    kinds = {file: kind for file in keys if (kind := _format_of(keys[file]))}
    # The tasks that were written for Label Studio often lie beside its export.
    files = [file for file in kinds if not label_studio.awaits_import(keys[file])] or list(kinds)
    if not files:
        return by_name
    kind = kinds[files[0]]
    splits = {kind.split_of(file) for file in files if kinds[file] is kind} - {None}
    return Published(kind, folder, files, _present(folder, kind.optional), [], len(files) > max(1, len(splits)))


def files_beside_images(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files with these extensions in a folder, and in its subfolders that are named for annotations or a split."""
    # Names, not paths: a folder may hold a million photos.
    names = [name for name in os.listdir(folder) if not name.startswith(".")]  # noqa: PTH208
    files = [folder / name for name in sorted(name for name in names if name.lower().endswith(suffixes))]
    for name in sorted(name for name in names if "." not in name):
        if name.lower() == "annotations" or split_named(name):
            files += sorted(file for file in (folder / name).glob("[!.]*") if file.suffix.lower() in suffixes)
    return files


def _candidates(folder: Path) -> list[Path]:
    """The tables and JSON files that may hold a whole dataset."""
    files = files_beside_images(folder, (".json", ".csv"))
    return files if len(files) <= _MOST_LOOKED_INTO else []


def _keys(file: Path) -> set[str]:
    return (first_keys(file) or open_images.columns(file)) if file.is_file() else set()


def _format_of(keys: set[str]) -> Format | None:
    if not keys.isdisjoint({"objects", "item.objects"}):  # graphs may have any other key
        return None
    return next((kind for kind in FORMATS if kind.has_keys and kind.has_keys(keys)), None)


def _by_name(path: Path, folder: Path) -> Published | None:
    for kind in FORMATS:
        annotations = _present(folder, kind.annotations) if path.is_dir() else [path] * (path.name in kind.annotations)
        if annotations:
            found = {names[-1]: _present(folder, names) for names in kind.companions}
            companions = [files[0] for files in found.values() if files] + _present(folder, kind.optional)
            return Published(kind, folder, annotations, companions, [name for name in found if not found[name]])
    return None


def _present(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [file for pattern in patterns for file in sorted(folder.glob(pattern))]
