"""What cameras and codecs do to an image."""

import io
from itertools import product

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy.ndimage import map_coordinates

from perturb.corruptions.filters import Pixels, gaussian

_JPEG_SIDE = 65_488  # the most whole blocks that fit a JPEG


def brightness(image: Pixels, level: int, random: Generator) -> Pixels:
    """Raises HSV's value. Hue and saturation stay, so a pixel's channels scale alike; black turns grey."""
    value = np.maximum(np.maximum(image[..., :1], image[..., 1:2]), image[..., 2:])
    raised = np.minimum(value + 255 * (0.1, 0.2, 0.3, 0.4, 0.5)[level], 255)
    return np.where(value > 0, image * raised / np.maximum(value, 1), raised)


def contrast(image: Pixels, level: int, random: Generator) -> Pixels:
    mean = np.array(cv2.mean(image)[:3], dtype=np.float32)
    return mean + (image - mean) * (0.4, 0.3, 0.2, 0.1, 0.05)[level]


def elastic_transform(image: Pixels, level: int, random: Generator) -> Pixels:
    """A random affine map and a smooth field of offsets. As in ImageNet-C, the first two levels move pixels most."""
    strength, sigma, shift = (
        (488, 170.8, 24.4),
        (488, 19.52, 48.8),
        (12.2, 2.44, 4.88),
        (17.08, 2.44, 4.88),
        (29.28, 2.44, 4.88),
    )[level]
    height, width, _ = image.shape
    anchors = np.array([height, width]) // 2 + max(min(height, width) // 3, 1) * np.array([[1, 1], [-1, 1], [-1, -1]])
    moved = anchors + random.uniform(-shift, shift, (3, 2))
    back = np.linalg.solve(np.c_[moved, np.ones(3)], anchors)  # [3, 2] from a moved point to where it came from
    rows, columns = (
        grid + strength * gaussian(field, sigma, cut=3, border=cv2.BORDER_REFLECT)
        for grid, field in zip(
            np.ogrid[:height, :width], 2 * random.random((2, height, width), dtype=np.float32) - 1, strict=True
        )
    )
    source = np.stack([rows * down + columns * across + offset for down, across, offset in back.T])
    return np.dstack([map_coordinates(image[..., channel], source, order=1, mode="mirror") for channel in range(3)])


def pixelate(image: Pixels, level: int, random: Generator) -> Pixels:
    share, picture = (0.6, 0.5, 0.4, 0.3, 0.25)[level], Image.fromarray(image.astype(np.uint8))
    small = picture.resize(
        (max(int(picture.width * share), 1), max(int(picture.height * share), 1)), Image.Resampling.BOX
    )
    return np.asarray(small.resize(picture.size, Image.Resampling.BOX))


def jpeg_compression(image: Pixels, level: int, random: Generator) -> Pixels:
    result = np.empty_like(image)
    for top, left in product(*(range(0, side, _JPEG_SIDE) for side in image.shape[:2])):
        tile, file = np.s_[top : top + _JPEG_SIDE, left : left + _JPEG_SIDE], io.BytesIO()
        Image.fromarray(image[tile].astype(np.uint8)).save(file, "JPEG", quality=(25, 18, 15, 10, 7)[level])
        result[tile] = np.asarray(Image.open(file))
    return result
