"""Graphs with their photos, encoded a batch at a time."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

from PIL import Image

from graphs.core.graph_set import GraphSet
from graphs.errors import InputError
from sgg.data.inputs import MAX_OBJECTS, refuse_crowded
from sgg.devices import loaded_ahead
from sgg.features.cached_encoder import CachedEncoder, Fetched
from sgg.features.detector import MAX_PROPOSALS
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
    propose: bool = False,
    faults: list[str] | None = None,
    alone: Collection[int] = (),
) -> Iterator[tuple[GraphSet, Any]]:
    """At most `batch_size` graphs and `most_pairs` pairs at a time. A graph past the limit is refused at once.

    Args:
        photos: One for each graph.
        faults: Takes a message for each photo that cannot be decoded, whose graph is left out. Without it, that raises.
        alone: The rows that come one at a time, with their decoded picture in place of an `Encoded`.
    """
    if batch_size < 1:
        raise InputError(f"batch_size must be at least 1, got {batch_size}")
    refuse_crowded(graphs, most_pairs)
    if source.encoder.device.type == "cpu":
        most_pairs = min(most_pairs, _MOST_PAIRS_ON_CPU)
    starts, pairs = [0], 0
    for row, size in enumerate(
        graphs.node_ptr.diff().clamp(min=MAX_PROPOSALS * (propose or not len(graphs.y))).tolist()
    ):
        if row > starts[-1] and (
            row in alone or row - 1 in alone or row - starts[-1] == batch_size or pairs + size**2 > most_pairs
        ):
            starts.append(row)
            pairs = 0
        pairs += size**2

    def encoded() -> Iterator[tuple[GraphSet, Any]]:
        stream = iter(
            loaded_ahead(partial(_fetched, source, propose, photos, alone), range(len(photos)), source.encoder.device)
        )
        for start, end in zip(starts, [*starts[1:], len(graphs)], strict=True):
            usable: dict[int, Any] = {}
            for row in range(start, end):
                if not isinstance(item := next(stream), str):
                    usable[row] = item
                elif faults is None:
                    raise InputError(item)
                else:
                    faults.append(item)
            if usable:
                yield (
                    graphs.select(list(usable)),
                    usable[start] if start in alone else source.complete(list(usable.values())),
                )

    if propose and photos:
        source.encoder.detector.require_loadable()
    return encoded()


def _fetched(
    source: CachedEncoder, propose: bool, photos: Sequence[Photo], alone: Collection[int], row: int
) -> Fetched | Image.Image | str:
    try:
        return photos[row].read() if row in alone else source.fetch(photos[row], propose=propose)
    except InputError as error:
        return str(error)
