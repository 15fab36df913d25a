"""Image operations that several corruptions share.

A corruption takes `Pixels` [H, W, 3] from 0 to 255, its `level` (the severity less one) and a generator. It returns
pixels that need not be clipped.
"""

import math

import cv2
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch.nn.functional import interpolate

Pixels = NDArray[np.floating]


def gaussian(values: Pixels, sigma: float, *, cut: float, border: int) -> Pixels:
    """A Gaussian blur whose kernel ends at `cut` deviations."""
    side = 2 * int(cut * sigma + 0.5) + 1
    return np.asarray(cv2.GaussianBlur(values, (side, side), sigma, borderType=border))


def streaked(values: Pixels, *, radius: int, sigma: float, degrees: float) -> Pixels:
    """A one-sided blur: the mean of the next 2 × `radius` pixels in one direction, with Gaussian weights."""
    steps = np.arange(2 * radius + 1)
    rows, columns = (np.rint(steps * part(math.radians(degrees))).astype(int) for part in (math.sin, math.cos))
    kernel = np.zeros((np.ptp(rows) + 1, np.ptp(columns) + 1), dtype=np.float32)
    np.add.at(kernel, (rows - rows.min(), columns - columns.min()), np.exp(-(steps**2) / (2 * sigma**2)))
    anchor = -int(columns.min()), -int(rows.min())
    return np.asarray(cv2.filter2D(values, -1, kernel / kernel.sum(), anchor=anchor, borderType=cv2.BORDER_REPLICATE))


def zoomed(values: Pixels, factor: float) -> Pixels:
    """The centre of [H, W, C], enlarged bilinearly with its corners aligned, at the same size."""
    height, width, _ = values.shape
    rows, columns = math.ceil(height / factor), math.ceil(width / factor)
    top, left = (height - rows) // 2, (width - columns) // 2
    centre = torch.from_numpy(values[top : top + rows, left : left + columns])[None].permute(0, 3, 1, 2)
    large = interpolate(centre, (round(rows * factor), round(columns * factor)), mode="bilinear", align_corners=True)
    return large[0, :, :height, :width].permute(1, 2, 0).numpy()


def resized(values: Pixels, height: int, width: int, method: int = cv2.INTER_LINEAR) -> Pixels:
    return np.asarray(cv2.resize(values, (width, height), interpolation=method))


def fractal_noise(height: int, width: int, random: Generator, *, coarsest: int, roughness: float = 0.55) -> Pixels:
    """[height, width] clouds of mean 0 and deviation 1. Their largest features span `coarsest` pixels."""
    noise = np.zeros((1, 1), dtype=np.float32)
    for octave in range(coarsest.bit_length() - 1):
        shape = [side // (coarsest >> octave) + 2 for side in (height, width)]
        noise = resized(noise, shape[0], shape[1], cv2.INTER_CUBIC)
        noise += roughness**octave * random.standard_normal(shape, dtype=np.float32)
    return standardised(resized(noise, height, width))


def standardised(values: Pixels) -> Pixels:
    return (values - values.mean()) / values.std()
