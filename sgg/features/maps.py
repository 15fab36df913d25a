"""Feature maps of image files: from the cache where they are there, from the backbone where not."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from graphs.images.reading import read_image
from graphs.support.console import progress
from sgg.devices import loaded_ahead
from sgg.features.backbone import Backbone
from sgg.features.cache import MapCache
from sgg.features.photos import Photo


class Fetched(NamedTuple):
    """What disk and CPU give for one image: its map [H, W, C], or the 8-bit pixels to compute it from."""

    key: str
    tensor: Tensor


class MapSource:
    """`fetch` needs no network and no device, so loader workers run it; `complete` runs in the main process."""

    def __init__(self, backbone: Backbone, cache: MapCache, device: torch.device) -> None:
        self.backbone, self.cache, self.device = backbone, cache, device

    def __call__(self, photos: Sequence[Photo]) -> Tensor:
        return self.complete(self.fetch(photos))

    def fetch(self, photos: Sequence[Photo]) -> list[Fetched]:
        fetched = []
        for photo in photos:
            key = self._key(photo)
            cached = self.cache.get(key)
            fetched.append(Fetched(key, self.backbone.framing.pixels(photo.read()) if cached is None else cached))
        return fetched

    def of_picture(self, picture: Image.Image) -> Tensor:
        """[1, C, H, W] the map of an RGB image in memory. It is not cached."""
        return _as_batch(self.backbone(self.backbone.framing.pixels(picture)[None].to(self.device)))

    def complete(self, fetched: Sequence[Fetched], *, mirrored: Sequence[float] = ()) -> Tensor:
        """[B, C, H, W] float32 maps on the device.

        Args:
            mirrored: For each map, the share of its width to mirror, or 0. A mirrored map stands in for the map of
                the mirrored image, which would double the backbone's work and the cache.
        """
        maps = [item.tensor.to(self.device, non_blocking=True) for item in fetched]
        missing = [index for index, tensor in enumerate(maps) if tensor.dtype == torch.uint8]
        # A CPU gains nothing from batches, and alone an image gets the same bits whatever its batch mates.
        step = 1 if self.device.type == "cpu" else len(maps)
        for start in range(0, len(missing), step):
            rows = missing[start : start + step]
            for row, computed in zip(rows, self.backbone(torch.stack([maps[row] for row in rows])), strict=True):
                maps[row] = computed
                self.cache.put(fetched[row].key, computed)
        for row, share in enumerate(mirrored):
            if columns := round(share * maps[row].size(1)):
                maps[row] = torch.cat([maps[row][:, :columns].flip(1), maps[row][:, columns:]], dim=1)
        return _as_batch(torch.stack(maps))

    def warm(self, photos: Sequence[Photo], *, batch_size: int = 16, show: bool = True) -> None:
        """Cache the maps that fit. Every other image is decoded too, so that a damaged one stops the work early."""
        missing = [photo for photo in photos if not self.cache.holds(self._key(photo))]
        checks = loaded_ahead(_decode_only, missing, self.device)
        deque(progress(checks, "Checking images", total=len(missing), show=show), maxlen=0)
        batches = [missing[start : start + batch_size] for start in range(0, len(missing), batch_size)]
        fetched = iter(loaded_ahead(self.fetch, batches, self.device))
        for _ in progress(batches, "Computing feature maps", show=show):
            if self.cache.is_full:
                break
            self.complete(next(fetched))

    def _key(self, photo: Photo) -> str:
        return f"{photo.key()} {self.backbone.key} {self.device.type} float32"


def _decode_only(photo: Photo) -> tuple[int, int]:
    return read_image(photo.path).size


def _as_batch(maps: Tensor) -> Tensor:
    return maps.float().permute(0, 3, 1, 2)  # channels stay last in memory, as pooling reads them
