"""The images that the frozen networks read."""

import hashlib
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image

from graphs.core.graph_set import GraphSet
from graphs.errors import InputError, raise_faults
from graphs.images.reading import read_image, sized_images
from graphs.support.console import progress
from perturb.corruptions import Corruption
from perturb.degradations import Degradation

_SETTLED_SECONDS = 3  # the coarsest file systems count time in steps of 2 s
_MOST_DIGESTS = 2**18  # more photos than Visual Genome has; a service must not remember every file that it was sent
_digests: dict[str, tuple[tuple[int, ...], str]] = {}  # by path: the file's status, and its digest


class Photo(NamedTuple):
    """An image file or an RGB `picture` in memory, as it is or under a corruption that `image_id` seeds."""

    path: str
    image_id: str = ""
    corruption: Corruption | Degradation | None = None
    picture: Image.Image | None = None
    recurs: bool = False  # the same `picture` will come again, so it is worth a key

    def degraded(self) -> "Photo":
        """The copy that training may read in its place."""
        return self._replace(corruption=Degradation())

    @property
    def exists(self) -> bool:
        """A graph that names no image has none."""
        return bool(self.path or self.picture)

    def read(self) -> Image.Image:
        image = self.picture or read_image(self.path)
        return self.corruption(image, self.image_id) if self.corruption else image

    def key(self) -> str | None:
        """Equal for two files only if their pixels are. A picture in memory has none, unless it `recurs`."""
        if self.picture and self.recurs:
            image = self.read()
            return f"{image.size} {hashlib.sha256(image.tobytes()).hexdigest()}"
        if self.picture or not self.path:
            return None
        try:
            content = _file_digest(self.path)
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}") from None
        if not self.corruption:
            return content
        damage = self.corruption.of_image(self.image_id).key(self.image_id)
        return f"{content} {damage!r}"


def _file_digest(path: str) -> str:
    """A file is read again only if its status has changed. That includes ctime, which no program can set back."""
    with Path(path).open("rb") as file:  # opening makes a network's file system refresh the status
        now = time.time()
        status = os.fstat(file.fileno())
        stamp = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        known = _digests.get(path)
        if known and known[0] == stamp:
            return known[1]
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    # A fresh file may change again within the same tick. On Windows, ctime is the time of creation.
    if os.name == "posix" and now - status.st_ctime > _SETTLED_SECONDS:
        if len(_digests) >= _MOST_DIGESTS:
            _digests.clear()
        _digests[path] = stamp, digest
    return digest


def photos_of(graphs: GraphSet, corruption: Corruption | None = None) -> list[Photo]:
    for row, size in enumerate(graphs.image_size.tolist() if corruption else ()):
        Corruption.require_size(size[0], size[1], graphs.place(row))
    return [Photo(*photo, corruption) for photo in zip(graphs.image_path, graphs.image_id, strict=True)]


def with_usable_images(graphs: GraphSet) -> GraphSet:
    """`with_image_sizes`. If it fails, the other images are decoded too, so that one message names all broken ones."""
    sized, faults = sized_images(graphs)
    if faults:
        others = [path for row, path in enumerate(graphs.image_path) if path and row not in faults]
        require_decodable(others, faults=list(faults.values()))
    return sized


def require_decodable(paths: Sequence[str], *, faults: Sequence[str] = (), show: bool = True) -> None:
    def fault(path: str) -> str:
        try:
            read_image(path)
        except InputError as error:
            return str(error)
        return ""

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        found = progress(pool.map(fault, paths), "Checking images", total=len(paths), show=show)
        raise_faults([*faults, *filter(None, found)], "broken images")


def photo_digest(graphs: GraphSet) -> str:
    """Of the images' content."""
    return hashlib.sha256(" ".join(str(photo.key()) for photo in photos_of(graphs)).encode()).hexdigest()
