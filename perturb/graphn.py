"""GraphN: a class that the node's relations make likely, with rare ones favoured."""

import math
from typing import Any

import torch
from torch import Tensor

from graphs.core.triplets import TripletCounts
from graphs.errors import InputError
from perturb.base import Perturbation, Queue, Scenes
from perturb.fillers import Fillers, Places
from perturb.neighbours import Neighbours
from perturb.sampling import NOTHING, draw_listed, draw_weighted


class GraphN(Perturbation):
    """Relabels the chosen nodes of a graph one after another, each on the graph as changed so far.

    1. For each relation at the node, list the other classes that fill its place in a training triplet.
    2. Keep a class that turned up for two relations (one, if the node has no more) and never with a count below α.
    3. Draw one with weight 1 / its mean count. With none left, take the node's own class.
    4. Draw uniformly among `top_k` + 1 classes: that one, then its nearest, always skipping the node's own.

    Args:
        counts: The training triplets.
        vectors: [C, D] word vectors of the vocabulary's first C classes, zero where a name has none.
        alpha: The lowest count that makes a triplet trusted. Low values reach rarer compositions.

    Attributes:
        draws: How often step 3 has run.
        empty_draws: How often it found nothing. Where that is most of the time, GraphN is nearly Neigh.
    """

    method = "graphn"

    def __init__(
        self,
        counts: TripletCounts,
        vectors: Tensor,
        *,
        fraction: float = 0.2,
        top_k: int = 5,
        alpha: float = 2,
        seed: int = 0,
    ) -> None:
        super().__init__(counts.vocabulary, fraction=fraction, seed=seed)
        if top_k < 0:
            raise InputError(f"GraphN needs a top-k of at least 0, got {top_k}")
        if not 0 <= alpha < math.inf:
            raise InputError(f"alpha must be a finite number of at least 0, got {alpha}")
        self.top_k, self.alpha = top_k, alpha
        self.draws = self.empty_draws = 0
        self._neighbours = Neighbours(vectors, top_k + 1)
        # One count below α makes a class's mean infinite, and so its weight 0.
        values = counts.counts.double().masked_fill(counts.counts < alpha, math.inf)
        self._fillers = Fillers(counts.triplets, values, num_classes=len(vectors))

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"top_k": self.top_k, "alpha": self.alpha}

    @property
    def empty_rate(self) -> float | None:
        """The percentage of draws that found nothing, or None before the first."""
        return 100 * self.empty_draws / self.draws if self.draws else None

    def _relabel(self, scenes: Scenes, queue: Queue, y: Tensor) -> None:
        places = Places(scenes)
        for_candidate, for_neighbour = self._uniform(len(y)), self._uniform(len(y))
        for nodes in queue.rounds(queue.chosen):
            for tally in self._fillers.tally(places, nodes, y):
                kept = tally.support >= places.degree[tally.nodes, None].clamp(1, 2)  # [K, C]
                drawn = draw_weighted(torch.where(kept, tally.support / tally.total, 0), for_candidate[tally.nodes])
                self.draws += len(drawn)
                self.empty_draws += int((drawn == NOTHING).sum())
                y[tally.nodes] = self._spread(drawn, y[tally.nodes], for_neighbour[tally.nodes])

    def _spread(self, drawn: Tensor, own: Tensor, uniform: Tensor) -> Tensor:
        """Step 4."""
        centre = torch.where(drawn == NOTHING, own, drawn)
        options = torch.cat([centre[:, None], self._neighbours.of(centre)], dim=1)
        allowed = options != own[:, None]
        allowed &= allowed.cumsum(dim=1) <= self.top_k + 1
        return draw_listed(options.masked_fill(~allowed, NOTHING), uniform, otherwise=own)
