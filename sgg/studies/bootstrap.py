"""Paired bootstrap intervals for differences in recall."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from graphs.core.graph_set import GraphSet

DRAWS = 2000


class Difference(NamedTuple):
    """In points of recall, with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:+.1f} [{self.low:+.1f}, {self.high:+.1f}]"


class Bootstrap:
    """Recall over the same images drawn with replacement, for whichever models are compared.

    Args:
        counted: [E] the true relations that count, such as the zero-shot ones. There is at least one.
        mean_recall: Average over the predicates present in a draw, as mR@K does.
    """

    def __init__(self, truth: GraphSet, counted: Tensor, *, mean_recall: bool, seed: int = 0) -> None:
        self._counted, self._seed = counted, seed
        _, image = truth.edge_graph[counted].unique(return_inverse=True)
        self._cells = image, truth.edge_type[counted] * mean_recall
        self._relations = self._tally(torch.ones(len(counted)))  # [images, predicates or 1]

    def recall(self, hits: Tensor, weights: Tensor | None = None) -> Tensor:
        """[draws] in percent, for `hits` [E] and image `weights` [draws, images]. By default, each image once."""
        weights = torch.ones(1, len(self._relations), dtype=torch.double) if weights is None else weights
        by_image = (self._tally(hits) / self._relations.clamp(min=1)).to(weights)
        return 100 * ((weights @ by_image) / (weights @ (self._relations > 0).to(weights))).nanmean(dim=1)

    def difference(self, hits: dict[int, Tensor], baseline: dict[int, Tensor]) -> Difference:
        """Between the means of two models' `hits` by seed. Seeds are drawn too: in pairs, if both have the same."""
        generator, means = torch.Generator().manual_seed(self._seed + 1), []
        for by_seed in (hits, baseline):
            if hits.keys() == baseline.keys():
                generator.manual_seed(self._seed + 1)
            recalls = torch.stack([self.recall(by_seed[seed], self._weights) for seed in sorted(by_seed)], dim=1)
            means.append(recalls.gather(1, torch.randint(len(by_seed), recalls.shape, generator=generator)).mean(dim=1))
        value, base = (self.recall(torch.stack([*by_seed.values()]).mean(dim=0)).item() for by_seed in (hits, baseline))
        return Difference(value - base, *(means[0] - means[1]).quantile(torch.tensor([0.025, 0.975])).tolist())

    @cached_property
    def _weights(self) -> Tensor:
        """[DRAWS, images] how often each image is drawn."""
        images = len(self._relations)
        draws = torch.randint(images, (DRAWS, images), generator=torch.Generator().manual_seed(self._seed))
        return torch.zeros(draws.shape).scatter_add_(1, draws, torch.ones(draws.shape))

    def _tally(self, values: Tensor) -> Tensor:
        table = torch.zeros([int(index.max()) + 1 for index in self._cells], dtype=torch.double)
        return table.index_put_(self._cells, values[self._counted].double(), accumulate=True)
