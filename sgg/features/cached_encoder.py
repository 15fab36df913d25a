"""The encoder behind its cache. A photo is decoded once, and only if some result is missing."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from torch import Tensor

from graphs.support.console import progress
from sgg.devices import loaded_ahead
from sgg.features.cache import FeatureCache
from sgg.features.encoder import USUAL_OUTPUTS, Encoded, Encoder, require_finite
from sgg.features.extractor import Extractor, Output, Result
from sgg.features.photos import Photo, require_decodable

# The outputs of one kind share a file. Each kind has the size limit to itself, so maps never crowd out detections.
# Hidden tokens take half as much room again as the map, so they are stored only for a caller who asks for them.
KINDS: dict[str, frozenset[Output]] = {
    "maps": USUAL_OUTPUTS,
    "hidden": frozenset({"hidden"}),
    "detections": frozenset({"proposals"}),
}
_VERSION = 2  # raise it when the same file comes to give other pixels or other results


class Fetched(NamedTuple):
    """What disk and CPU give for one photo."""

    key: str | None  # None if it is not to be cached
    outputs: frozenset[Output]  # the usual ones, and those that were asked for
    # For each extractor that yields any of them, its cached result, or else the pixels that it has prepared.
    # The list is empty for a graph without a photo.
    work: list[Result | Tensor]


@dataclass(frozen=True)
class CachedEncoder:
    """Call it with photos to get their `Encoded` batch.

    A call has two halves. `fetch` needs no network and no device, so loader workers can run it. `complete` runs the
    extractors on what the cache lacked, in the main process.

    Args:
        stores: Put new results into the cache. Without it, the cache is only read.
    """

    encoder: Encoder
    caches: dict[str, FeatureCache] = field(default_factory=lambda: {kind: FeatureCache(kind=kind) for kind in KINDS})
    stores: bool = True
    _runtimes: dict[Extractor, str] = field(init=False)

    def __post_init__(self) -> None:
        """The device is asked now, since a forked worker may not touch CUDA."""
        runtimes = {extractor: extractor.runtime_on(self.encoder.device) for extractor in self.encoder.extractors}
        object.__setattr__(self, "_runtimes", runtimes)

    def __call__(self, photos: Sequence[Photo], *, also: Collection[Output] = ()) -> Encoded:
        """`also` asks for "proposals" or "hidden", besides the map and the cells' boxes."""
        return self.complete([self.fetch(photo, also=also) for photo in photos])

    def fetch(self, photo: Photo, *, also: Collection[Output] = ()) -> Fetched:
        outputs = USUAL_OUTPUTS.union(also)
        if not photo.exists:
            return Fetched(None, outputs, [])
        key = photo.key()
        decoded = cache(photo.read)
        work: list[Result | Tensor] = []
        for extractor in self.encoder.yielding(*outputs):
            cached = self._cached(key, extractor, outputs) if key else None
            work.append(cached or extractor.prepare(decoded()))
        return Fetched(key, outputs, work)

    def complete(self, fetched: Sequence[Fetched]) -> Encoded:
        """Finish photos that were fetched for the same outputs."""
        outputs = fetched[0].outputs if fetched else USUAL_OUTPUTS
        photos: list[list] = [list(item.work) for item in fetched]  # results take the pixels' places
        computed = []
        for column, extractor in enumerate(self.encoder.yielding(*outputs)):
            rows = [row for row, work in enumerate(photos) if work and isinstance(work[column], Tensor)]
            if not rows:
                continue
            results = self.encoder.run(extractor, [photos[row][column] for row in rows])
            results = [{name: result[name] for name in result if name in outputs} for result in results]
            for row, result in zip(rows, results, strict=True):
                photos[row][column] = result
            computed.append((extractor, [fetched[row].key for row in rows], results))

        for extractor, keys, results in computed:  # only now, so that a GPU has all its work before it is waited for
            require_finite(extractor, results)
            if self.stores:
                self._store(keys, extractor, results, outputs)
        return self.encoder.collate(photos, outputs)

    def warm(
        self, photos: Sequence[Photo], *, also: Collection[Output] = (), batch_size: int = 16, show: bool = True
    ) -> None:
        """Cache the maps that fit. The photos are decoded beforehand, so that all damaged ones are named at once."""
        outputs = USUAL_OUTPUTS.union(also)
        missing = [photo for photo in photos if photo.exists and not self._holds(photo, outputs)]
        require_decodable(list(dict.fromkeys(photo.path for photo in missing)), show=show)
        fetched = iter(loaded_ahead(partial(self.fetch, also=also), missing, self.encoder.device))
        for start in progress(range(0, len(missing), batch_size), "Computing feature maps", show=show):
            if self.caches["maps"].is_full:
                break
            self.complete([next(fetched) for _ in missing[start : start + batch_size]])

    def _holds(self, photo: Photo, outputs: frozenset[Output]) -> bool:
        key = photo.key()
        return all(
            self.caches[kind].holds(self._entry(key, extractor))
            for extractor in self.encoder.yielding(*outputs)
            for kind in _kinds(extractor, outputs)
        )

    def _cached(self, key: str, extractor: Extractor, outputs: frozenset[Output]) -> Result | None:
        """The extractor's part of `outputs`, if the cache has all of it."""
        result: Result = {}
        for kind in _kinds(extractor, outputs):
            stored = self.caches[kind].get(self._entry(key, extractor))
            if stored is None:
                return None
            result |= stored
        return result

    def _store(
        self, keys: Sequence[str | None], extractor: Extractor, results: Sequence[Result], outputs: frozenset[Output]
    ) -> None:
        for kind in _kinds(extractor, outputs):
            entries: dict[str, dict[str, Tensor]] = {
                self._entry(key, extractor): {name: result[name] for name in result if name in KINDS[kind]}
                for key, result in zip(keys, results, strict=True)
                if key
            }
            self.caches[kind].put_all(entries)

    def _entry(self, photo_key: str | None, extractor: Extractor) -> str:
        return f"{_VERSION} {photo_key} {extractor.key} {self.encoder.device.type} {self._runtimes[extractor]}"


def _kinds(extractor: Extractor, outputs: frozenset[Output]) -> list[str]:
    """The kinds of file that hold the extractor's part of `outputs`."""
    return [kind for kind, held in KINDS.items() if held & outputs & extractor.yields]
