"""The images that the frozen networks read."""

import hashlib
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


class Photo(NamedTuple):
    """An image file or an RGB `picture` in memory, as it is or under a corruption that `image_id` seeds."""

    path: str
    image_id: str = ""
    corruption: Corruption | None = None
    picture: Image.Image | None = None

    @property
    def exists(self) -> bool:
        """A graph that names no image has none."""
        return bool(self.path or self.picture)

    def read(self) -> Image.Image:
        image = self.picture or read_image(self.path)
        return self.corruption(image, self.image_id) if self.corruption else image

    def key(self) -> str | None:
        """Equal for two files only if their pixels are. A picture in memory has none."""
        if self.picture or not self.path:
            return None
        try:
            content = hashlib.sha256(Path(self.path).read_bytes()).hexdigest()
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}") from None
        return f"{content} {self.corruption.key(self.image_id)!r}" if self.corruption else content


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
