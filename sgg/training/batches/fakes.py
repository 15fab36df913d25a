"""The GAN's part of a training example."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Batch

from generator.scene import scene_of
from graphs.core.graph_set import GraphSet
from sgg.data.inputs import photo_mask

PAINTED_TOGETHER = 10  # graphs in one pass of the generator, which pads them to the largest


class Scenes(NamedTuple):
    """What the GAN reads of a step's graphs. The first four hold the graphs that have a photo."""

    real: Batch  # true labels and boxes, with the sampled pairs: what the discriminators judge on the real maps
    fake: Batch  # perturbed labels and boxes, with the same pairs: what they judge on the fake maps
    drawn: Batch  # perturbed labels and boxes, with the annotated relations: what the generator draws from
    true: Batch  # true labels and boxes, with the annotated relations
    painted: list[Batch]  # like `drawn`, for the graphs without a photo, in a few groups


class Fakes(NamedTuple):
    """The graphs for which the generator makes a map that the network then learns from."""

    graphs: GraphSet  # with the perturbed labels and boxes, and the sampled pairs
    rows: Tensor  # which of the step's graphs each one was made from
    scenes: Scenes


def fakes_of(
    true: GraphSet, sampled: GraphSet, perturbed: GraphSet, is_faked: Tensor, extent: Callable[[Tensor], Tensor]
) -> Fakes:
    """The first three arguments are the same G graphs: as annotated, with sampled pairs, and after the perturbation.

    Args:
        is_faked: [G] the graphs whose fakes the network is to learn from.
        extent: The encoder's method of that name.
    """

    def scene(graphs: GraphSet) -> Batch:
        return scene_of(graphs, extent=extent(graphs.frame))

    has_photo = photo_mask(true)
    fake = replace(sampled, y=perturbed.y, boxes=perturbed.boxes)
    to_paint = perturbed[is_faked & ~has_photo]
    scenes = Scenes(
        real=scene(sampled[has_photo]),
        fake=scene(fake[has_photo]),
        drawn=scene(perturbed[has_photo]),
        true=scene(true[has_photo]),
        painted=[scene(group) for group in to_paint.chunks(PAINTED_TOGETHER)],
    )
    return Fakes(fake[is_faked], torch.nonzero(is_faked)[:, 0], scenes)
