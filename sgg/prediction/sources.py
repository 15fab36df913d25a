"""What `predict` is given: images, folders of images, graph files and datasets."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from graphs.core.graph_set import GraphSet
from graphs.core.records import from_records
from graphs.datasets.loading import dataset_files, is_dataset, load_dataset, read_dataset
from graphs.errors import InputError
from graphs.images.reading import IMAGE_SUFFIXES, read_image
from graphs.support.console import note, progress

MOST_FAULTS_NAMED = 50


@dataclass(frozen=True)
class Inputs:
    parts: list[GraphSet]  # one for each input, in their order
    files: list[Path]  # all that is read, which no output may replace
    faults: list[str]  # about the images that are left out already

    @classmethod
    def read(cls, paths: Sequence[Path], *, split: str | None, images: Path | None) -> "Inputs":
        photos = {path: _image_files(path) for path in paths if not is_dataset(path)}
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
        for image_id, uses in Counter(image_id for part in parts for image_id in part.image_id).most_common(1):
            if uses > 1:
                raise InputError(f"{uses} of the inputs have the id {image_id!r}; predict them one at a time")
        faults = [f"{str(file)!r}: its path is not valid UTF-8; rename it" for file in unnamable]
        return cls(parts, files + [Path(path) for part in parts for path in part.image_path if path], faults)


def readable(graphs: GraphSet) -> tuple[GraphSet, list[str]]:
    """The graphs whose image can be decoded, and a message for each of the others."""
    rows, faults = [], []
    for row, path in enumerate(progress(graphs.image_path, "Checking images")):
        try:
            if not path:
                raise InputError("names no image")
            read_image(path)
            rows.append(row)
        except InputError as error:
            faults.append(
                f"{graphs.place(row)}: {error}" if Path(graphs.source).resolve() != Path(path) else str(error)
            )
    return graphs.select(rows), faults


def require_no_faults(faults: Sequence[str]) -> None:
    if len(faults) > 1:
        more = [f"and {len(faults) - MOST_FAULTS_NAMED:,} more"] * (len(faults) > MOST_FAULTS_NAMED)
        raise InputError("\n  ".join([f"{len(faults):,} images were left out:", *faults[:MOST_FAULTS_NAMED], *more]))
    if faults:
        raise InputError(faults[0])


def _image_files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.iterdir() if file.is_file() and not file.name.startswith("."))
    if unreadable := [file for file in files if file.suffix.lower() in (".heic", ".heif")]:
        note(f"{path}: {len(unreadable)} HEIC images are passed over; export them as JPEG")
    if not (found := [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]):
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
