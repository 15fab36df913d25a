"""A training step outside a run."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count

import torch

from graphs import GraphSet
from sgg.data.knowledge import Knowledge
from sgg.devices import launch
from sgg.features.cache import FeatureCache
from sgg.features.cached_encoder import CachedEncoder
from sgg.features.photos import photos_of
from sgg.prediction.predictor import Predictor
from sgg.runs.folder import RunFolder
from sgg.settings.model_table import model_class
from sgg.settings.settings import Settings
from sgg.training.augmentation import fill_bank, perturbation_for
from sgg.training.batches.examples import Examples
from sgg.training.batches.mixture import Mixture
from sgg.training.batches.schedule import Schedule
from sgg.training.origin import Origin
from sgg.training.train import fresh_step


class Rig:
    """Untrained networks on `graphs`, with random word vectors. A step is all that training does, loading included."""

    def __init__(self, graphs: GraphSet, settings: Settings) -> None:
        names = len(graphs.vocabulary.objects) + len(graphs.vocabulary.predicates)
        vectors = torch.nn.functional.normalize(torch.randn(names, 200))
        knowledge = Knowledge.of(replace(graphs, split=["train"] * len(graphs)), vectors)
        origin, mixture = Origin(RunFolder("never-written")), Mixture.of(replace(graphs, split=["train"] * len(graphs)))
        settings = origin.fitted(settings, graphs)
        fabric = launch(precision=settings.precision)
        encoder, self.device = origin.encoder(settings, fabric.device), fabric.device
        self.source = CachedEncoder(encoder)
        self.source.warm(photos_of(graphs))
        channels, height, width = self.source(photos_of(graphs[:1])).maps.shape[1:]
        self.step = fresh_step(
            origin, settings, knowledge, graphs, encoder, map_shape=(channels, height, width), fabric=fabric
        )
        if self.step.gan:
            fill_bank(self.step.gan, graphs, self.source)
        perturbation = perturbation_for(graphs, knowledge, settings)
        self.examples = Examples(
            Schedule(graphs, settings, mixture.visits(graphs)),
            model_class(settings.model),
            self.source,
            perturbation,
            mixture.datasets(graphs),
            mixture.annotated(knowledge.vocabulary),
        )
        self.predictor = Predictor(self.step.network, knowledge, self.source)

    def stepper(self, *, steps: int = 1, cold: bool = False) -> Callable[[], None]:
        """Each call takes the next `steps` steps. With `cold`, the backbone computes every map."""
        empty = {kind: FeatureCache(kind="never-written", gigabytes=0) for kind in self.source.caches}
        numbers = count()
        examples = replace(self.examples, source=replace(self.source, caches=empty)) if cold else self.examples

        def work() -> None:
            for _ in range(steps):
                example = examples(next(numbers))
                self.step(example, examples.maps_of(example), elapsed=0.01)

        return work
