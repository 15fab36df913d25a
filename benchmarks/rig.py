"""A training step outside a run."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count

import torch

from graphs import GraphSet
from sgg.data.knowledge import Knowledge
from sgg.devices import launch
from sgg.features.backbone import Backbone, Framing
from sgg.features.cache import MapCache
from sgg.features.detector import Detector
from sgg.features.maps import MapSource
from sgg.features.photos import photos_of
from sgg.prediction.predictor import Predictor
from sgg.settings.settings import Settings
from sgg.training.examples import Examples
from sgg.training.train import fresh_step, perturbation_for


class Rig:
    """Untrained networks on `graphs`, with random word vectors. A step is all that training does, loading included."""

    def __init__(self, graphs: GraphSet, settings: Settings) -> None:
        fabric = launch(precision=settings.precision)
        names = len(graphs.vocabulary.objects) + len(graphs.vocabulary.predicates)
        vectors = torch.nn.functional.normalize(torch.randn(names, 200))
        knowledge = Knowledge.of(replace(graphs, split=["train"] * len(graphs)), vectors)
        backbone = Backbone(settings.backbone, Framing(settings.image_side, settings.pad_images))
        self.maps = MapSource(backbone, MapCache(), fabric.device)
        self.maps.warm(photos_of(graphs))
        channels, height, width = self.maps(photos_of(graphs)[:1]).shape[1:]
        self.step = fresh_step(
            settings, knowledge, graphs, backbone, map_shape=(channels, height, width), fabric=fabric
        )
        if self.step.gan:
            self.step.gan.fill_bank(graphs, self.maps)
        self.examples = Examples(graphs, settings, self.maps, perturbation_for(graphs, knowledge, settings))
        self.predictor = Predictor(
            self.step.network, settings, knowledge, self.maps, Detector(settings.detector, side=settings.detector_side)
        )

    def stepper(self, *, steps: int = 1, cold: bool = False) -> Callable[[], None]:
        """Each call takes the next `steps` steps. With `cold`, the backbone computes every map."""
        numbers, warm_cache = count(), self.maps.cache
        cache = MapCache(warm_cache.folder / "never-written", gigabytes=0) if cold else warm_cache

        def work() -> None:
            self.maps.cache = cache
            for _ in range(steps):
                example = self.examples(next(numbers))
                self.step(example, self.maps.complete(example.fetched, mirrored=example.mirrored_extent), elapsed=0.01)
            self.maps.cache = warm_cache

        return work
