"""Neigh: a class of similar meaning."""

from typing import Any

from torch import Tensor

from graphs.core.vocabulary import Vocabulary
from graphs.errors import InputError
from perturb.base import Perturbation, Queue, Scenes
from perturb.neighbours import Neighbours
from perturb.sampling import draw_listed


class Neigh(Perturbation):
    """Gives each chosen node one of its `top_k` nearest classes, drawn uniformly. A class without a vector stays.

    Args:
        vectors: [C, D] word vectors of the vocabulary's first C classes, zero where a name has none.
    """

    method = "neigh"

    def __init__(
        self, vocabulary: Vocabulary, vectors: Tensor, *, fraction: float = 0.2, top_k: int = 10, seed: int = 0
    ) -> None:
        super().__init__(vocabulary, fraction=fraction, seed=seed)
        if top_k < 1:
            raise InputError(f"Neigh needs a top-k of at least 1, got {top_k}")
        self.top_k = top_k
        self._neighbours = Neighbours(vectors, top_k)

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"top_k": self.top_k}

    def _relabel(self, scenes: Scenes, queue: Queue, y: Tensor) -> None:
        for nodes in queue.chosen.split(4096):  # bounds the table of options when top_k is large
            y[nodes] = draw_listed(self._neighbours.of(y[nodes]), self._uniform(len(nodes)), otherwise=y[nodes])
