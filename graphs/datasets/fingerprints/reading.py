"""Reading what there is to know of each graph's photo."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from graphs.core.graph_set import GraphSet
from graphs.datasets.fingerprints.copies import source_in_keys, source_in_tags
from graphs.datasets.fingerprints.photos import ReducedPhoto
from graphs.errors import InputError
from graphs.images.colours import scale_deep_colours
from graphs.images.reading import opened_image, upright_size

_READ_TOGETHER = 256  # bounds the photos that wait in memory


@dataclass
class PhotoReading:
    """A photo that is absent or unreadable counts as none."""

    image_size: tuple[int, int]  # as stated, or else from the file; zeros if neither says
    has_file: bool = False
    own: ReducedPhoto | None = None
    source: ReducedPhoto | None = None  # if the photo is a corrupted copy

    @property
    def has_photo(self) -> bool:
        return self.has_file or self.source is not None

    @property
    def original(self) -> ReducedPhoto | None:
        """The photo as it was before any corruption."""
        return self.source or self.own


def read_photos(graphs: GraphSet, *, decode: bool = True) -> Iterator[PhotoReading]:
    """One reading for each graph. Without `decode`, the files are only opened, and give no `own`."""
    sizes = graphs.image_size.tolist()
    boxes = graphs.boxes.numpy()
    node_ptr = graphs.node_ptr.tolist()

    def read(row: int) -> PhotoReading:
        width, height = sizes[row]
        path = graphs.image_path[row]
        if path and Path(path).is_file():
            own_boxes = boxes[node_ptr[row] : node_ptr[row + 1]]
            reading = _read_file(path, own_boxes, (width, height), decode=decode)
        else:
            reading = PhotoReading((width, height))
        try:
            reading.source = source_in_keys(graphs.extras[row]) or reading.source
        except InputError as error:
            raise InputError(f"{graphs.place(row)}: {error}") from None
        return reading

    rows = range(len(graphs))
    if not any(graphs.image_path):
        yield from map(read, rows)
        return
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for start in rows[::_READ_TOGETHER]:
            yield from pool.map(read, rows[start : start + _READ_TOGETHER])


def _read_file(path: str, boxes: NDArray[np.floating], stated_size: tuple[int, int], *, decode: bool) -> PhotoReading:
    """Read one file, in whose pixels the `boxes` [N, 4] are."""
    with suppress(InputError), opened_image(path) as image:
        source = source_in_tags(image)
        # Finding a PNG's upright size decodes it, so that is spared where no box needs the size.
        size = stated_size if all(stated_size) or not len(boxes) else upright_size(path)
        unit_boxes = boxes / np.tile(size, 2).clip(min=1)
        own = None
        if decode:
            scale_deep_colours(image, path)
            own = ReducedPhoto.of(image, unit_boxes)
        return PhotoReading(size, has_file=True, own=own, source=source)
    return PhotoReading(stated_size)
