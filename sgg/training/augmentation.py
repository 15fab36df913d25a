"""The parts that `--augment` asks for."""

from collections.abc import Callable

import torch

from generator.box_predictor import train_box_predictor
from generator.gan import Gan
from generator.scene import scene_of
from graphs.core.graph_set import GraphSet
from graphs.images.reading import with_image_sizes
from graphs.support.console import progress
from perturb import Perturbation, make_perturbation
from perturb.oracle_boxes import OracleBoxes
from sgg.data.knowledge import Knowledge
from sgg.features.cached_encoder import CachedEncoder
from sgg.features.photos import photos_of
from sgg.settings.settings import Settings


def perturbation_for(dataset: GraphSet, knowledge: Knowledge, settings: Settings) -> Perturbation | None:
    if settings.perturbation is None:
        return None
    return make_perturbation(
        settings.perturbation,
        dataset,
        vectors=knowledge.vectors[: len(knowledge.own.objects)],
        fraction=settings.label_swaps if settings.augment == "labels" else settings.fraction,
        top_k=settings.top_k,
        alpha=settings.alpha,
    )


def box_mover(
    dataset: GraphSet, training: GraphSet, settings: Settings
) -> Callable[[GraphSet, torch.Generator], GraphSet] | None:
    if settings.perturbed_boxes == "test":
        return OracleBoxes(with_image_sizes(dataset.in_split("test")))
    if settings.perturbed_boxes == "predicted":
        return train_box_predictor(training, steps=settings.gan.box_steps, seed=settings.seed).moved
    return None


def fill_bank(gan: Gan, training: GraphSet, source: CachedEncoder, *, show: bool = True) -> None:
    extent, device = source.encoder.extent, source.encoder.device
    parts = (
        (rows, training.select(rows))
        for rows in progress(gan.bank_graphs(training).split(16), "Filling the feature bank", show=show)
    )
    gan.fill_bank(
        training,
        (
            (rows, scene_of(part, extent=extent(part.image_size)).to(device), source(photos_of(part)).maps)
            for rows, part in parts
        ),
    )
