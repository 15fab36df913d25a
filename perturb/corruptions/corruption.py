"""A corruption by name, severity and seed."""

import hashlib
from dataclasses import dataclass, replace
from importlib import import_module

import numpy as np
from PIL import Image

from graphs.errors import InputError

# Robo-SGG's groups. Each is a module here, with one function for each name.
GROUPS = {
    "noise": ("gaussian_noise", "shot_noise", "impulse_noise"),
    "blur": ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    "weather1": ("snow", "frost", "fog"),
    "digital": ("brightness", "contrast", "elastic_transform", "pixelate", "jpeg_compression"),
    "weather2": ("sunglare", "waterdrop", "wildfire_smoke", "rain", "dust"),
}
NAMES = tuple(name for names in GROUPS.values() for name in names)
MIXED = "mixed"
SEVERITIES = (1, 2, 3, 4, 5)
MAX_PIXELS, MAX_SIDE = 25_000_000, 100_000  # within these, a process stays under 3 GB
_VERSION = 1  # rises when any corruption's pixels change, so that cached results of the old ones are not used


@dataclass(frozen=True)
class Corruption:
    """Call it on an image. It neither reads nor changes global random state.

    Args:
        name: One of `NAMES`; or `MIXED`, which gives each image one of those by its id and the seed.
        severity: From 1 to 5.
    """

    name: str
    severity: int = 5
    seed: int = 0

    def __post_init__(self) -> None:
        if self.name not in (*NAMES, MIXED):
            raise InputError(
                f"there is no corruption {self.name!r}; the corruptions are: {', '.join(NAMES)}; or {MIXED}"
            )
        if self.severity not in SEVERITIES:
            raise InputError(f"the severity is {self.severity!r}; it must be 1, 2, 3, 4 or 5")

    @property
    def group(self) -> str:
        return next((group for group, names in GROUPS.items() if self.name in names), MIXED)

    def of_image(self, image_id: str) -> "Corruption":
        """The one that this image gets."""
        draw = int.from_bytes(hashlib.sha256(f"{self.seed} {image_id}".encode()).digest())
        return replace(self, name=NAMES[draw % len(NAMES)]) if self.name == MIXED else self

    def key(self, image_id: str = "") -> str:
        """All but the image that decides the result."""
        return f"{self.name} {int(self.severity)} {self.seed} {_VERSION} {image_id}"

    @staticmethod
    def require_size(width: int, height: int, place: object) -> None:
        """Refuse an image that is too large. Callers that know the sizes ask before their long work."""
        if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
            raise InputError(
                f"{place}: {width:,}×{height:,} is over the limit for corruptions of {MAX_PIXELS:,} pixels, and "
                f"{MAX_SIDE:,} a side; scale the image down"
            )

    def __call__(self, image: Image.Image, image_id: str = "") -> Image.Image:
        """The corrupted image in RGB, upright and at its size. Each `image_id` gets its own random numbers."""
        from graphs.images.reading import to_rgb

        if self.name == MIXED:
            return self.of_image(image_id)(image, image_id)
        self.require_size(*image.size, f"image {image_id!r}" if image_id else "the image")
        apply = getattr(import_module(f"{__package__}.{self.group}"), self.name)
        random = np.random.default_rng(int.from_bytes(hashlib.sha256(self.key(image_id).encode()).digest()))
        result = apply(np.asarray(to_rgb(image), dtype=np.float32), int(self.severity) - 1, random)
        return Image.fromarray(result.clip(0, 255).astype(np.uint8))  # truncated, not rounded, as in ImageNet-C
