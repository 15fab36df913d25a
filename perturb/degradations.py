"""Random damage to train on. None is one of the 20 corruptions; docs/robustness.md says how near each comes.

A kind takes images [B, 3, S, S] from 0 to 1, and their strengths [B, 1, 1, 1] from 0 to 1.
"""

import hashlib
import math
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, pad
from torchvision.transforms.functional import pil_to_tensor, to_pil_image

_SIDE = 448  # the strengths suit a photo of about this size
_VERSION = 1  # rises when the pixels change, so that cached results of the old ones are not used


@dataclass(frozen=True)
class Degradation:
    """Each image's one degraded copy. It serves where a `Corruption` does, and leaves global random state as it was."""

    def of_image(self, image_id: str) -> "Degradation":
        return self

    def key(self, image_id: str) -> str:
        return f"degraded {_VERSION} {image_id}"

    def __call__(self, image: Image.Image, image_id: str) -> Image.Image:
        """Of an RGB image, in its shape but at a size of its own."""
        clean = damaged = pil_to_tensor(image.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))[None] / 255
        with torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
            torch.default_generator.manual_seed(
                int.from_bytes(hashlib.sha256(self.key(image_id).encode()).digest()[:8])
            )
            while torch.equal(damaged, clean):
                damaged = degraded(clean)
        size = (max(1, round(2 * _SIDE * side / max(image.size))) for side in image.size)
        return to_pil_image((255 * damaged[0]).round().byte()).resize(tuple(size), Image.Resampling.BICUBIC)


def degraded(images: Tensor) -> Tensor:
    """Each kind strikes a fifth of the images, in a random order. About a fifth stay as they are."""
    result, exposed = images.clone(), torch.rand(len(images)) < 0.9
    for damage in map(KINDS.__getitem__, torch.randperm(len(KINDS)).tolist()):
        if len(
            rows := (exposed & (torch.rand(len(images)) < 0.2)).nonzero()[:, 0].to(images.device, non_blocking=True)
        ):
            part = torch.cat([result[rows], images[rows[:1] - 1]])  # the last is there to be reflected
            result[rows] = damage(part, _uniform(part, 0.05, 1))[:-1].clamp(0, 1)
    return result


def grain(images: Tensor, strength: Tensor) -> Tensor:
    """Blue or pink noise, never white; grey or coloured, and with tails up to a square's."""
    slope = _uniform(images, 0.3, 0.8) * _uniform(images, -1, 1).sign()
    noise = _field(images, slope)
    noise = torch.where(_uniform(images) < 0.25, noise[:, :1], noise)
    deviation = 0.5 * strength * (1 - slope.relu())  # coarse noise hides more
    return images + deviation * _standardised(noise.sign() * noise.abs() ** _uniform(images, 1, 2))


def smear(images: Tensor, strength: Tensor) -> Tensor:
    """A convolution with a lumpy kernel, within an ellipse of any shape."""
    along, across = _turned(images)
    length = 1 + 16 * strength
    width = 0.7 + length * _uniform(images, 0, 0.8)
    kernel = ((along / length) ** 2 + (across / width) ** 2 <= 1) * _field(images[:, :1], 1).exp()
    kernel = torch.fft.ifftshift(kernel / kernel.sum(dim=(2, 3), keepdim=True), dim=(2, 3))
    return torch.fft.irfft2(torch.fft.rfft2(images) * torch.fft.rfft2(kernel).real)


def tones(images: Tensor, strength: Tensor) -> Tensor:
    """A rising curve through random knots, a little different for each channel."""
    draws = torch.randn(len(images), 4, 7, 1, device=images.device)
    steps = (2 * strength * (draws[:, :1] + 0.25 * draws[:, 1:]))[..., 0].softmax(dim=2)
    knots = steps.cumsum(dim=2)[:, :, :-1]  # the first and last steps raise black and lower white
    position = images.flatten(2) * (knots.size(2) - 1)
    below = position.long().clamp(max=knots.size(2) - 2)
    return knots.gather(2, below).lerp(knots.gather(2, below + 1), position - below).view_as(images)


def reflection(images: Tensor, strength: Tensor) -> Tensor:
    """Another photo, upside down and washed towards one colour, shows in patches."""
    colour = _uniform(images) + 0.1 * torch.randn_like(images[:, :, :1, :1])
    other = images.roll(1, dims=0).flip(2).lerp(colour, _uniform(images) ** 0.5)
    patches = _field(images[:, :1], _uniform(images, 1.2, 2.5)) * _uniform(images, 0, 0.3)
    return images.lerp(other, (0.75 * strength + patches).clamp(0, 0.9))


def scratches(images: Tensor, strength: Tensor) -> Tensor:
    """Marks of one grey along the level lines of a random field."""
    distance = _field(images[:, :1], _uniform(images, 0.5, 1.7)).abs()
    return images.lerp(_uniform(images) ** 0.5, (distance < 0.4 * strength) * _uniform(images, 0.5, 1))


def ripple(images: Tensor, strength: Tensor) -> Tensor:
    """Three plane waves move the pixels."""
    waves = [(_turned(images)[0] / _uniform(images, 0.8, 8)).sin() for _ in range(3)]
    shift = sum(wave * torch.randn_like(images[:, :2, :1, :1]) for wave in waves) * strength * 5 / images.size(3)
    return _sampled(images, _grid(images, 0) + shift.permute(0, 2, 3, 1))


def ghosts(images: Tensor, strength: Tensor) -> Tensor:
    """The mean of four copies, each a little turned, sheared and moved."""
    return torch.stack([_sampled(images, _grid(images, 0.04 * strength[..., 0])) for _ in range(4)]).mean(dim=0)


def facets(images: Tensor, strength: Tensor) -> Tensor:
    """Each cell of a slanted lattice takes the colour at its centre."""
    step, angle = 1.5 + 5 * strength, _uniform(images, 0.15, 1.4)
    along, across = ((part / step).round() * step for part in _turned(images, angle))
    points = torch.cat([along * angle.cos() - across * angle.sin(), along * angle.sin() + across * angle.cos()], dim=1)
    return _sampled(images, points.permute(0, 2, 3, 1) * 2 / images.size(3))


def posterised(images: Tensor, strength: Tensor) -> Tensor:
    levels = (12 - 10 * strength).round()
    return (images * levels).round() / levels


KINDS = (grain, grain, smear, tones, reflection, scratches, ripple, ghosts, facets, posterised)


def _uniform(images: Tensor, low: float = 0, high: float = 1) -> Tensor:
    return low + (high - low) * torch.rand_like(images[:, :1, :1, :1])


def _standardised(values: Tensor) -> Tensor:
    return values / values.std(dim=(2, 3), keepdim=True)


def _field(like: Tensor, slope: Tensor | float) -> Tensor:
    """Noise whose amplitude falls as the frequency to the power `slope`."""
    side, device = like.size(3), like.device
    frequency = torch.fft.fftfreq(side, device=device)[:, None].hypot(torch.fft.rfftfreq(side, device=device))
    spectrum = torch.fft.rfft2(torch.randn_like(like)) * frequency.clamp(min=1 / side) ** -slope * (frequency > 0)
    return _standardised(torch.fft.irfft2(spectrum))


def _turned(images: Tensor, angle: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """[B, 1, S, S] twice: each pixel's place from the centre, on axes at an angle that is by default random."""
    angle = _uniform(images, 0, math.pi) if angle is None else angle
    x = torch.arange(images.size(3), device=images.device) - images.size(3) // 2
    return x * angle.cos() + x[:, None] * angle.sin(), x[:, None] * angle.cos() - x * angle.sin()


def _grid(images: Tensor, spread: Tensor | float) -> Tensor:
    jitter = spread * torch.randn(len(images), 2, 3, device=images.device)
    return affine_grid(pad(torch.eye(2, device=images.device), (0, 1)) + jitter, list(images.shape), False)


def _sampled(images: Tensor, grid: Tensor) -> Tensor:
    return grid_sample(images, grid, padding_mode="reflection", align_corners=False)
