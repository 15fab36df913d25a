"""The encoder behind its cache. A photo is decoded once, and only if some result is missing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from graphs.support.console import progress
from sgg.devices import loaded_ahead
from sgg.features.cache import FeatureCache
from sgg.features.encoder import Encoded, Encoder, Work
from sgg.features.photos import Photo, require_decodable


class Fetched(NamedTuple):
    """What disk and CPU give for one photo."""

    key: str | None
    work: Work


@dataclass(frozen=True)
class CachedEncoder:
    """`fetch` needs no network and no device, so loader workers run it; `complete` runs in the main process.

    Args:
        stores: Put new results into the cache. Without it, the cache is only read.
    """

    encoder: Encoder
    # Each kind has the size limit to itself, so that maps never crowd out detections.
    caches: dict[str, FeatureCache] = field(
        default_factory=lambda: {kind: FeatureCache(kind=kind) for kind in ("maps", "detections")}
    )
    stores: bool = True
    _runtimes: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        """The device is asked now, since a forked worker may not touch CUDA."""
        stages = self.encoder.stages(propose=True).items()
        object.__setattr__(self, "_runtimes", {name: stage.runtime_on(self.encoder.device) for name, stage in stages})

    def __call__(self, photos: Sequence[Photo], *, propose: bool = False) -> Encoded:
        return self.complete([self.fetch(photo, propose=propose) for photo in photos])

    def fetch(self, photo: Photo, *, propose: bool = False) -> Fetched:
        if not photo.exists:
            return Fetched(None, {})
        key, image = photo.key(), cache(photo.read)
        work: Work = {}
        for name, stage in self.encoder.stages(propose=propose).items():
            known = self._cache(name).get(self._entry(key, name)) if key else None
            work[name] = known or stage.prepare(image())
        return Fetched(key, work)

    def complete(self, fetched: Sequence[Fetched]) -> Encoded:
        encoded, new = self.encoder([item.work for item in fetched])
        named = [(key, results) for (key, _), results in zip(fetched, new, strict=True) if key and self.stores]
        for name in dict.fromkeys(name for _, results in named for name in results):
            self._cache(name).put_all({self._entry(key, name): its[name] for key, its in named if name in its})
        return encoded

    def warm(self, photos: Sequence[Photo], *, batch_size: int = 16, show: bool = True) -> None:
        """Cache the maps that fit. The photos are decoded beforehand, so that all damaged ones are named at once."""
        stages = self.encoder.stages(propose=False)
        keys = ((photo, photo.key()) for photo in photos if photo.exists)
        missing = [
            photo for photo, key in keys if not all(self._cache(name).holds(self._entry(key, name)) for name in stages)
        ]
        require_decodable(list(dict.fromkeys(photo.path for photo in missing)), show=show)
        fetched = iter(loaded_ahead(self.fetch, missing, self.encoder.device))
        for start in progress(range(0, len(missing), batch_size), "Computing feature maps", show=show):
            if self.caches["maps"].is_full:
                break
            self.complete([next(fetched) for _ in missing[start : start + batch_size]])

    def _cache(self, stage: str) -> FeatureCache:
        return self.caches["detections" if stage == "detections" else "maps"]

    def _entry(self, photo_key: str | None, name: str) -> str:
        stage, device = self.encoder.stages(propose=True)[name], self.encoder.device
        return f"{photo_key} {stage.key} {device.type} {self._runtimes[name].replace('fp', 'float')}"
