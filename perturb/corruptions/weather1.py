"""ImageNet-C's weather: snow, frost and fog."""

import cv2
import numpy as np
from numpy.random import Generator

from perturb.corruptions.filters import Pixels, fractal_noise, gaussian, resized, standardised, streaked, zoomed

_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)
FROST_COLOUR, FROST_DEVIATION = np.array([112, 123, 134], dtype=np.float32), 45  # those of VG-C's photograph
_FROST_SIDES = 128, 1280  # a texture within these sides is cropped or mirrored to the image
_FOG_SIDE = 2048  # finer levels would add less than a grey level, so a larger image gets an enlarged map


def snow(image: Pixels, level: int, random: Generator) -> Pixels:
    mean, zoom, threshold, radius, sigma, kept = (
        (0.1, 3, 0.5, 10, 4, 0.8),
        (0.2, 2, 0.5, 12, 4, 0.7),
        (0.55, 4, 0.9, 12, 8, 0.7),
        (0.55, 4.5, 0.85, 12, 8, 0.65),
        (0.55, 2.5, 0.85, 12, 12, 0.55),
    )[level]
    flakes = zoomed(mean + 0.3 * random.standard_normal((*image.shape[:2], 1), dtype=np.float32), zoom)[..., 0]
    flakes = 255 * flakes.clip(0, 1) * (flakes >= threshold)
    flakes = streaked(flakes, radius=radius, sigma=sigma, degrees=random.uniform(-135, -45)).round()[..., None]
    whitened = np.maximum(image, 1.5 * (image @ _LUMA)[..., None] + 127.5)
    return kept * image + (1 - kept) * whitened + (flakes + flakes[::-1, ::-1])


def frost(image: Pixels, level: int, random: Generator) -> Pixels:
    kept, added = ((1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75))[level]
    height, width, _ = image.shape
    rows, columns = np.clip((height, width), *_FROST_SIDES).tolist()
    ice = _ice(rows, columns, random)[:height, :width]
    ice = np.pad(ice, ((0, height - ice.shape[0]), (0, width - ice.shape[1])), mode="symmetric")
    return kept * image + added * (FROST_COLOUR + FROST_DEVIATION * ice[..., None]).clip(0, 255)


def _ice(height: int, width: int, random: Generator) -> Pixels:
    """Feathery crystals on clouds, with mean 0 and deviation 1. Points are complex numbers."""
    stems = height * width // 1500
    start = random.uniform(0, width, stems) + 1j * random.uniform(0, height, stems)
    reach = random.uniform(20, 75, stems) * np.exp(2j * np.pi * random.random(stems))
    crystals = np.zeros((height, width), dtype=np.uint8)
    for twigs, brightness in ((9, 255), (2, 200), (0, 130)):
        ends = np.stack([start, start + reach], axis=1).view(float).reshape(-1, 2, 2).astype(np.int32)
        layer = cv2.polylines(np.zeros_like(crystals), list(ends), False, (brightness,))
        crystals = np.maximum(crystals, layer)
        along = random.random((len(start), twigs))
        turn = np.exp(1j * random.choice((-0.9, 0.9), along.shape))
        start = (start[:, None] + along * reach[:, None]).ravel()
        reach = (reach[:, None] * turn * 0.4 * (1.1 - along)).ravel()
    soft = gaussian(crystals.astype(np.float32), 0.7, cut=2, border=cv2.BORDER_DEFAULT)
    return standardised(standardised(soft) + fractal_noise(height, width, random, coarsest=128, roughness=0.75))


def fog(image: Pixels, level: int, random: Generator) -> Pixels:
    density, decay = ((1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4))[level]
    height, width, _ = image.shape
    side = 1 << max(1, (max(height, width) - 1).bit_length())
    scale = max(1, side // _FOG_SIDE)
    clouds = resized(plasma(side // scale, decay, random)[: -(-height // scale), : -(-width // scale)], height, width)
    brightest = float(image.max()) / 255
    return (image + 255 * density * clouds[..., None]) * (brightest / (brightest + density))


def plasma(side: int, decay: float, random: Generator) -> Pixels:
    """[side, side] from 0 to 1: a wrapping diamond-square map whose noise shrinks by `decay`² a level."""
    corners, spread = np.zeros((1, 1), dtype=np.float32), 1.0
    while (size := len(corners)) < side:
        noise = random.uniform(-spread, spread, (3, size, size)).astype(np.float32)
        across, down = corners + np.roll(corners, -1, axis=1), corners + np.roll(corners, -1, axis=0)
        centres = (across + np.roll(across, -1, axis=0)) / 4 + noise[0]
        finer = np.empty((2 * size, 2 * size), dtype=np.float32)
        finer[::2, ::2], finer[1::2, 1::2] = corners, centres
        finer[::2, 1::2] = (across + centres + np.roll(centres, 1, axis=0)) / 4 + noise[1]
        finer[1::2, ::2] = (down + centres + np.roll(centres, 1, axis=1)) / 4 + noise[2]
        corners, spread = finer, spread / decay**2
    return (corners - corners.min()) / np.ptp(corners)
