"""Blurs. Their widths are in pixels, whatever the image's size."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from perturb.corruptions.filters import Pixels, gaussian, streaked, zoomed


def defocus_blur(image: Pixels, level: int, random: Generator) -> Pixels:
    radius, sigma = ((3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5))[level]
    steps = np.arange(-max(8, radius), max(8, radius) + 1)
    disc = (steps[:, None] ** 2 + steps**2 <= radius**2).astype(np.float32)
    kernel = cv2.GaussianBlur(disc / disc.sum(), (5, 5) if radius > 8 else (3, 3), sigma)
    return np.asarray(cv2.filter2D(image, -1, kernel))


def glass_blur(image: Pixels, level: int, random: Generator) -> Pixels:
    sigma, reach, passes = ((0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2))[level]
    pixels = gaussian(image, sigma, cut=4, border=cv2.BORDER_REPLICATE).astype(np.uint8).reshape(-1, 3)
    for _ in range(passes):
        offsets = random.integers(-reach, reach, (2, *image.shape[:2]), dtype=np.int8)
        pixels = pixels.take(copied_from(offsets, reach), axis=0)
    return gaussian(pixels.reshape(image.shape).astype(np.float32), sigma, cut=4, border=cv2.BORDER_REPLICATE)


def copied_from(offsets: NDArray[np.int8], reach: int) -> NDArray[np.intp]:
    """[H × W] where each pixel's value comes from after one pass of glass blur, given `offsets` [2, H, W].

    ImageNet-C visits the inner pixels from last to first, and overwrites each with a neighbour, which may have been
    overwritten itself. Following those chains for all pixels at once gives the same result without the loop.
    """
    _, height, width = offsets.shape
    inner = np.s_[reach + 1 : max(height - reach + 1, 0), reach + 1 : max(width - reach + 1, 0)]
    steps = np.zeros((height, width), dtype=np.intp)
    steps[inner] = offsets[0][inner].astype(np.intp) * width + offsets[1][inner]
    step = steps.ravel()
    source = np.arange(len(step)) + step
    following = np.flatnonzero(step > 0)  # these read a pixel that was visited before them
    while len(following):
        onward = step[source[following]]
        source[following] += onward
        following = following[onward > 0]
    return source


def motion_blur(image: Pixels, level: int, random: Generator) -> Pixels:
    radius, sigma = ((10, 3), (15, 5), (15, 8), (15, 12), (20, 15))[level]
    return streaked(image, radius=radius, sigma=sigma, degrees=random.uniform(-45, 45))


def zoom_blur(image: Pixels, level: int, random: Generator) -> Pixels:
    step, count = ((0.01, 12), (0.01, 16), (0.02, 11), (0.02, 13), (0.03, 11))[level]
    total = image.copy()
    for factor in np.arange(1, 1 + (count - 0.5) * step, step).tolist():
        total += zoomed(image, factor)
    return total / (count + 1)
