"""Listing the photos in a user's folders."""

import os
import re
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from graphs.errors import InputError
from graphs.images.reading import IMAGE_SUFFIXES
from graphs.images.videos import IS_A_VIDEO, VIDEO_SUFFIXES
from graphs.support.console import note, some
from graphs.support.files import RECORD
from graphs.support.record import WrittenFiles

_NOT_UTF8 = re.compile("[\ud800-\udfff]")  # a graph file cannot name such a file
_DRAWING_COMMANDS = ("predict", "inspect")
_HEADER_BYTES = 256  # a PNG that matplotlib wrote says so within these


class FoundPhoto(NamedTuple):
    file: str
    name: str  # its path from the folder that was given, or the bare name of a file that was given itself


@dataclass
class PhotoFinder:
    """Finds the photos that a command's arguments stand for.

    Attributes:
        recursive: Look into subfolders too, except hidden ones. A folder that several links lead to is read once.
        drawings: The folder that the command will draw into, from which no photo is taken.
        faults: It adds a message here for each file or subfolder that it has to leave out.
    """

    recursive: bool
    drawings: Path | None = None
    faults: list[str] = field(default_factory=list)

    def photos_of(self, path: Path) -> list[FoundPhoto]:
        """The photos in a folder, or else the one file."""
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        found = list(self._walk(path)) if path.is_dir() else [FoundPhoto(str(path), path.name)]
        if not found:
            hint = "" if self.recursive else " outside its subfolders; --recursive looks into those"
            raise InputError(f"{path} holds no dataset, and no image{hint}")
        above = "" if path.is_absolute() else str(Path.cwd())
        usable = []
        for photo in found:
            if _NOT_UTF8.search(above + photo.file):
                self.faults.append(f"{photo.file!r}: its path is not valid UTF-8; rename it")
            else:
                usable.append(photo)
        return usable

    def _walk(self, top: Path) -> Iterator[FoundPhoto]:
        def refused(error: OSError) -> None:
            if error.filename == str(top):
                raise error
            self.faults.append(f"{error.filename}: {error.strerror}")

        drawings = self.drawings.resolve() if self.drawings else None
        if drawings == top.resolve():
            raise InputError(
                f"--draw {self.drawings} is an input, where drawings would be taken for photos; choose another folder"
            )
        visited = set()
        for parent, subfolders, files in os.walk(top, onerror=refused, followlinks=True):
            folder = Path(parent)
            real = folder.resolve()
            if real == drawings:
                note(f"{parent} is for the drawings, so no photo is taken from it")
            if real == drawings or real in visited:
                subfolders.clear()  # os.walk enters those that stay in this list
                continue
            visited.add(real)
            subfolders[:] = sorted(name for name in subfolders if self.recursive and not name.startswith("."))
            videos = sorted(name for name in files if _has_suffix(name, VIDEO_SUFFIXES))
            if videos:
                note(f"{parent}: passed over {some(videos)}; each is {IS_A_VIDEO}")
            prefix = "".join(f"{part}/" for part in folder.relative_to(top).parts)
            for name in photos_in(folder, files):
                yield FoundPhoto(f"{parent}{os.sep}{name}", prefix + name)


def photos_in(folder: Path, names: Iterable[str] | None = None) -> list[str]:
    """The sorted names of a folder's images, without hidden files and the drawings that commands have made there.

    Args:
        names: The folder's entries, if they have been listed already.
    """
    if names is None:
        names = (path.name for path in folder.iterdir())
    images = sorted(name for name in names if _has_suffix(name, IMAGE_SUFFIXES) and (folder / name).is_file())
    drawings = _drawings_among(images, folder)
    if drawings:
        note(f"{folder}: no photo is taken from the drawings of an earlier command, {some(sorted(drawings))}")
    return [name for name in images if name not in drawings]


def stem_of(name: str) -> str:
    """A name without its extension. Unlike `Path.stem`, this keeps the folders before it."""
    return os.path.splitext(name)[0]  # noqa: PTH122


def _has_suffix(name: str, suffixes: Container[str]) -> bool:
    """Hidden files have none: macOS leaves a `._photo.jpg` beside each photo on a foreign disk."""
    suffix = name.removeprefix(stem_of(name))
    return suffix.lower() in suffixes and not name.startswith(".")


def _drawings_among(names: Iterable[str], folder: Path) -> set[str]:
    if not (folder / RECORD).is_file():
        return set()
    records = [WrittenFiles(folder, command) for command in _DRAWING_COMMANDS]
    candidates = (name for name in names if _may_be_drawing(folder / name))
    return {name for name in candidates if any(record.wrote(folder / name) for record in records)}


def _may_be_drawing(path: Path) -> bool:
    """A look at the header spares reading each photo whole, as `WrittenFiles.wrote` does."""
    if path.suffix.lower() == ".png":
        with suppress(OSError), path.open("rb") as file:  # whoever reads it as a photo will report the fault
            return b"Matplotlib" in file.read(_HEADER_BYTES)
    return False
