"""Graphs with their photos, encoded a batch at a time."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from PIL import Image

from graphs.core.graph_set import GraphSet
from graphs.errors import InputError
from sgg.data.inputs import MAX_OBJECTS, refuse_crowded
from sgg.devices import loaded_ahead
from sgg.features.cached_encoder import CachedEncoder, Fetched
from sgg.features.detector import MAX_PROPOSALS
from sgg.features.extractor import Output
from sgg.features.photos import Photo

DEFAULT_BATCH_SIZE = 8
_MOST_PAIRS_ON_CPU = 30_000  # the tensors of larger batches are too big for the allocator to reuse


def encoded_batches(
    graphs: GraphSet,
    photos: Sequence[Photo],
    source: CachedEncoder,
    *,
    batch_size: int = DEFAULT_BATCH_SIZE,
    most_pairs: int = MAX_OBJECTS**2,
    also: Collection[Output] = (),
    faults: list[str] | None = None,
    alone: Collection[int] = (),
) -> Iterator[tuple[GraphSet, Any]]:
    """Batches of the graphs, each with its `Encoded` photos. What can be refused beforehand is refused at once.

    Args:
        photos: One for each graph.
        batch_size: The most graphs in a batch.
        most_pairs: The most pairs of objects in a batch.
        also: The outputs to ask of the encoder, besides the usual ones.
        faults: Takes a message for each photo that cannot be decoded, whose graph is left out. Without it, that raises.
        alone: The rows that come one at a time, with their decoded picture in place of an `Encoded`.
    """
    if batch_size < 1:
        raise InputError(f"batch_size must be at least 1, got {batch_size}")
    refuse_crowded(graphs, most_pairs)
    device = source.encoder.device
    if device.type == "cpu":
        most_pairs = min(most_pairs, _MOST_PAIRS_ON_CPU)
    objects = graphs.node_ptr.diff()
    if "proposals" in also or not len(graphs.y):  # the objects are yet to be found
        objects = objects.clamp(min=MAX_PROPOSALS)
    batches = _batches(objects.tolist(), batch_size=batch_size, most_pairs=most_pairs, alone=alone)
    if "proposals" in also and photos:  # or a wrong name of a detector would be taken for a fault of each photo
        source.encoder.detector.require_loadable()

    def encoded() -> Iterator[tuple[GraphSet, Any]]:
        fetch = partial(_fetch, source, also, photos, alone)
        fetched = iter(loaded_ahead(fetch, range(len(photos)), device))
        for rows in batches:
            usable: dict[int, Any] = {}
            for row, item in zip(rows, islice(fetched, len(rows)), strict=True):
                if not isinstance(item, str):
                    usable[row] = item
                elif faults is None:
                    raise InputError(item)
                else:
                    faults.append(item)
            if usable:
                items = list(usable.values())
                yield graphs.select(list(usable)), items[0] if rows[0] in alone else source.complete(items)

    return encoded()


def _batches(objects: list[int], *, batch_size: int, most_pairs: int, alone: Collection[int]) -> list[list[int]]:
    """Group consecutive rows, whose graphs have so many `objects`."""
    batches: list[list[int]] = []
    pairs = 0
    for row, count in enumerate(objects):
        has_room = bool(batches) and len(batches[-1]) < batch_size and pairs + count**2 <= most_pairs
        if not has_room or row in alone or row - 1 in alone:
            batches.append([])
            pairs = 0
        batches[-1].append(row)
        pairs += count**2
    return batches


def _fetch(
    source: CachedEncoder, also: Collection[Output], photos: Sequence[Photo], alone: Collection[int], row: int
) -> Fetched | Image.Image | str:
    """A photo that cannot be read gives its message."""
    try:
        return photos[row].read() if row in alone else source.fetch(photos[row], also=also)
    except InputError as error:
        return str(error)
