"""The images that the frozen networks read."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from graphs.core.graph_set import GraphSet
from graphs.errors import InputError
from graphs.images.reading import read_image
from perturb.corruptions import Corruption


class Photo(NamedTuple):
    """An image file or an RGB `picture` in memory, as it is or under a corruption that `image_id` seeds."""

    path: str
    image_id: str = ""
    corruption: Corruption | None = None
    picture: Image.Image | None = None

    def read(self) -> Image.Image:
        image = self.picture or read_image(self.path)
        return self.corruption(image, self.image_id) if self.corruption else image

    def key(self) -> str | None:
        """Equal for two files only if their pixels are. A picture in memory has none."""
        if self.picture:
            return None
        try:
            content = hashlib.sha256(Path(self.path).read_bytes()).hexdigest()
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}") from None
        return f"{content} {self.corruption.key(self.image_id)!r}" if self.corruption else content


def photos_of(graphs: GraphSet, corruption: Corruption | None = None) -> list[Photo]:
    return [Photo(*photo, corruption) for photo in zip(graphs.image_path, graphs.image_id, strict=True)]
