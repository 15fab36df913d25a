"""Rand: any other class."""

import torch
from torch import Tensor

from graphs.core.vocabulary import Vocabulary
from perturb.base import Perturbation, Queue, Scenes


class Rand(Perturbation):
    """Gives each chosen node another class, drawn uniformly.

    Args:
        num_classes: Draw among the first classes of the vocabulary alone.
    """

    method = "rand"

    def __init__(
        self, vocabulary: Vocabulary, *, num_classes: int | None = None, fraction: float = 0.2, seed: int = 0
    ) -> None:
        super().__init__(vocabulary, fraction=fraction, seed=seed)
        self.num_classes = len(vocabulary.objects) if num_classes is None else num_classes

    def _relabel(self, scenes: Scenes, queue: Queue, y: Tensor) -> None:
        own = y[queue.chosen]
        others = self.num_classes - (own < self.num_classes).long()
        drawn = (self._uniform(len(own)) * others).long()
        y[queue.chosen] = torch.where(others > 0, drawn + (drawn >= own), own)
