"""Noise, drawn separately for each pixel and channel."""

import numpy as np
from numpy.random import Generator

from perturb.corruptions.filters import Pixels


def gaussian_noise(image: Pixels, level: int, random: Generator) -> Pixels:
    deviation = (0.08, 0.12, 0.18, 0.26, 0.38)[level]
    return image + 255 * deviation * random.standard_normal(image.shape, dtype=np.float32)


def shot_noise(image: Pixels, level: int, random: Generator) -> Pixels:
    photons = (60, 25, 12, 5, 3)[level]
    parts = np.array_split(image, 8)  # NumPy draws in 64 bits, which for the whole image would double the memory
    counts = np.concatenate([random.poisson(part * (photons / 255)).astype(np.float32) for part in parts])
    return counts * 255 / photons


def impulse_noise(image: Pixels, level: int, random: Generator) -> Pixels:
    share = (0.03, 0.06, 0.09, 0.17, 0.27)[level]
    draws = random.random(image.shape, dtype=np.float32)
    return np.where(draws < share, np.float32(255) * (draws < share / 2), image)
