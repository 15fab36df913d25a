"""Which graphs each step takes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch_geometric.utils import segment

from graphs.core.graph_set import GraphSet
from graphs.core.triplets import triplet_keys
from sgg.data.inputs import photo_mask
from sgg.settings.choices import Resample
from sgg.settings.settings import Settings


def derived_seed(seed: int, purpose: str, *counters: int) -> int:
    """Independent seeds from one."""
    return int(np.random.SeedSequence([seed, int.from_bytes(purpose.encode()), *counters]).generate_state(1)[0])


@dataclass(frozen=True, eq=False)
class Schedule:
    """Without resampling, an epoch takes each graph as often as `visits` says. The processes share out each batch."""

    graphs: GraphSet
    settings: Settings
    visits: Tensor  # [G]
    world_size: int = 1

    @cached_property
    def steps_per_epoch(self) -> int:
        """Rounding down spreads the remainder over the batches, so that no process is ever left without a graph."""
        return max(1, int(self.visits.sum()) // self.settings.batch_size)

    def batches(self, epoch: int) -> list[Tensor]:
        """The photos are dealt out evenly, and come first. A GAN needs one in each process's share of each step."""
        generator = torch.Generator().manual_seed(derived_seed(self.settings.seed, "order", epoch))
        rows = torch.repeat_interleave(self.visits)
        if self.settings.resample == "none":
            rows = rows[torch.randperm(len(rows), generator=generator)]
        else:
            weights = rarity(self.graphs, self.settings.resample) ** self.settings.resample_power * self.visits
            rows = weights.multinomial(len(rows), True, generator=generator)
        has_photo, steps = photo_mask(self.graphs), self.steps_per_epoch
        photos, others = rows[has_photo[rows]], rows[~has_photo[rows]]
        if self.settings.uses_gan and (lacking := steps * self.world_size - len(photos)) > 0:
            photos = torch.cat([photos, has_photo.double().multinomial(lacking, True, generator=generator)])
        dealt = torch.cat([photos, others])
        return [dealt[step::steps] for step in torch.randperm(steps, generator=generator).tolist()]


def rarity(graphs: GraphSet, by: Resample) -> Tensor:
    """[G] the mean, over each graph's relations, of 1 / how often its predicate or its triplet occurs."""
    keys = graphs.edge_type if by == "predicates" else triplet_keys(graphs.triplets)
    _, kind, counts = keys.unique(return_inverse=True, return_counts=True)
    return segment(1 / counts[kind].double(), graphs.edge_ptr, "mean")
