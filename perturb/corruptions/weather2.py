"""The weather that VG-C adds. Its textures are photographs; ours are generated, with like colour and opacity."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from perturb.corruptions.filters import Pixels, fractal_noise, gaussian, resized, streaked

_SIDE = 640  # of the textures, which are stretched over the image
_POSITION = (np.arange(_SIDE, dtype=np.float32) + 0.5) / _SIDE


def sunglare(image: Pixels, level: int, random: Generator) -> Pixels:
    margin = round(_SIDE * (1 - (1, 0.9, 0.8, 0.7, 0.6)[level]) / 2)
    offset = _POSITION[margin : _SIDE - margin] - 0.46
    distance = resized(np.hypot(offset[:, None], offset), *image.shape[:2])
    colour = 255 - np.minimum(distance / 0.3, 1)[..., None] * np.array([0, 26, 121], dtype=np.float32)
    return _covered(image, colour, np.exp(-np.square(distance / 0.35)))


def wildfire_smoke(image: Pixels, level: int, random: Generator) -> Pixels:
    density = np.interp(_POSITION, (0.1, 0.3, 0.5, 0.7, 0.9), (0, 0.13, 0.39, 0.67, 0.71)).astype(np.float32)
    plumes = 1 + 0.3 * fractal_noise(_SIDE, _SIDE, random, coarsest=128)
    return _covered(image, 255, (density[:, None] * plumes)[-round(_SIDE * (1, 0.9, 0.8, 0.7, 0.6)[level]) :])


def rain(image: Pixels, level: int, random: Generator) -> Pixels:
    """Lower levels are fainter. VG-C's are darker instead, which looks like a slip; the two agree at the highest."""
    drops = random.random((2, _SIDE, _SIDE), dtype=np.float32)
    streaks = streaked((drops[0] < 0.0125) * (0.3 + drops[1]), radius=16, sigma=16, degrees=105)
    opacity = (0.13 * streaks / streaks.mean()).clip(0, 1) * (0.2, 0.4, 0.6, 0.8, 1)[level]
    return _covered(image, 133 + 60 * _stretched(fractal_noise(_SIDE, _SIDE, random, coarsest=8), image), opacity)


def dust(image: Pixels, level: int, random: Generator) -> Pixels:
    dots = (random.random((_SIDE, _SIDE)) < 0.004).astype(np.float32)
    specks = gaussian(dots, 1, cut=2, border=cv2.BORDER_DEFAULT)
    opacity = 0.4 + 0.13 * fractal_noise(_SIDE, _SIDE, random, coarsest=128, roughness=0.65) + 4 * specks
    side = round(_SIDE * (1, 0.95, 0.9, 0.8, 0.7)[level])
    return _covered(image, np.array([190, 160, 120], dtype=np.float32), opacity[:side, :side])


def waterdrop(image: Pixels, level: int, random: Generator) -> Pixels:
    """Four grids of drops, each a lens that shows another part of the image (after Élie Michel's shader, 2017)."""
    threshold, result = (0.5, 0.4, 0.25, 0.1, 0.02)[level], image.copy()
    size = height, width = image.shape[:2]
    wobble = [resized(field, height, width) for field in 2 * random.random((2, 6, 6), dtype=np.float32) - 1]
    for layer in (4, 3, 2, 1):
        down, across = (np.arange(side, dtype=np.float32) * 0.015 * layer for side in size)  # in cells of the grid
        row, column = ((position + 0.25).astype(int) for position in (down, across))  # a cell surrounds a crest
        is_there, fading = random.random((2, row[-1] + 1, column[-1] + 1), dtype=np.float32)
        strength = (is_there < (5 - layer) / 4) * np.maximum(1 - 2 * fading, 0)
        phases = 2 * np.pi * down[:, None] + wobble[0], 2 * np.pi * across + wobble[1]
        depth = strength[row][:, column] * (np.sin(phases[0]) + np.sin(phases[1]))
        inside = np.nonzero(depth > threshold)
        slopes = [np.cos(phase[inside]) for phase in phases]
        length = np.sqrt(slopes[0] ** 2 + slopes[1] ** 2 + (1.8 * depth[inside] - 0.7) ** 2).clip(min=1e-6)
        seen = tuple(
            (at + np.rint(0.3 * side * slope / length).astype(int)) % side
            for at, slope, side in zip(inside, slopes, size, strict=True)
        )
        result[inside] = image[seen]
    return result


def _covered(image: Pixels, colour: ArrayLike, opacity: Pixels) -> Pixels:
    return image + _stretched(opacity, image).clip(0, 1) * np.subtract(colour, image)


def _stretched(texture: Pixels, image: Pixels) -> Pixels:
    """[H, W, 1]"""
    return resized(texture, image.shape[0], image.shape[1], cv2.INTER_LANCZOS4)[..., None]
