"""The protocol of the frozen networks that an `Encoder` is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import RLock
from typing import Literal, Protocol

import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor

# What an extractor can yield for one photo, whose map has H × W cells:
#   map         [H, W, C] features, in float16
#   cell_boxes  [H, W, 5] the box that each cell predicts, in fractions of the map, and the cell's salience
#   hidden      [H, W, width] the tokens from which an open-vocabulary detector's heads make those two, in float16
#   proposals   [K, 6] boxes in fractions of the photo, each with a score and the detector's own class, or -1
Output = Literal["map", "cell_boxes", "hidden", "proposals"]
Result = dict[str, Tensor]  # by `Output`

# Networks run one thread at a time. They load on first use, `--debias` switches their layers' mode, and torch's
# choice of CUDA's precision holds for the whole process.
NETWORK_LOCK = RLock()
_IMAGENET_MEAN = (124, 116, 104)


class Extractor(Protocol):
    """A frozen, pretrained network. Callers go by what it `yields`, and not by its class."""

    name: str  # on the Hugging Face Hub, or a folder
    is_local: bool
    runtime: str  # the setting of that name
    yields: frozenset[Output]

    @property
    def revision(self) -> str:
        """The commit on the Hub, or the digest of the folder's files."""

    @property
    def key(self) -> str:
        """Everything about it that changes its results, for the cache."""

    def local_files(self) -> list[Path]:
        """The files of its folder, which a run copies."""

    def runtime_on(self, device: torch.device) -> str:
        """The precision in which it computes on this device."""

    def prepare(self, image: Image.Image) -> Tensor:
        """Turn a photo into 8-bit pixels [3, height, width]. This needs no network, so loader workers do it."""

    def __call__(self, images: Sequence[Tensor], device: torch.device) -> list[Result]:
        """For each prepared image, all that it `yields`."""


@dataclass(frozen=True)
class Framing:
    """How a photo becomes a square input: stretched, or padded at its right and bottom."""

    side: int
    pad: bool = False

    def extent(self, image_size: Tensor) -> Tensor:
        """[G, 2] the share of the square's width and height that photos of these sizes [G, 2] cover."""
        size = image_size.float().clamp(min=1)
        if self.pad:
            return size / size.amax(dim=1, keepdim=True)
        return torch.ones_like(size)

    def pixels(self, image: Image.Image, fill: tuple[int, int, int] = _IMAGENET_MEAN) -> Tensor:
        """[3, side, side] in 8 bits. The padding has the colour `fill`."""
        extent = self.extent(torch.tensor([image.size]))[0]
        width, height = (extent * self.side).round().clamp(min=1).int().tolist()
        square = Image.new("RGB", (self.side, self.side), fill)
        square.paste(image.resize((width, height), Image.Resampling.BICUBIC))
        return pil_to_tensor(square)
