"""The examples of each training step. They follow from the seed and the step's number alone."""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch

from graphs.graph_set import GraphSet
from graphs.vocabulary import UNLABELLED
from perturb import GraphN, Perturbation
from sgg.features.maps import Fetched, MapSource
from sgg.inputs import network_input
from sgg.settings import Settings
from sgg.training.flips import Mirror
from sgg.training.pairs import sample_pairs


def derived_seed(seed: int, purpose: str, *counters: int) -> int:
    """Independent seeds from one."""
    return int(np.random.SeedSequence([seed, int.from_bytes(purpose.encode()), *counters]).generate_state(1)[0])


class GanInput(NamedTuple):
    real: Batch  # the true labels and the sampled pairs, which the discriminators judge
    perturbed: Batch  # the perturbed labels and the annotated relations, from which the generator draws


class Example(NamedTuple):
    """B images. With the GAN, `graph` holds them twice: real, then fake with the perturbed labels."""

    graph: Batch  # the network's input, with the labels to learn, `teacher`, and their `node_weight`
    targets: Tensor  # [E] of the pairs of one copy
    fetched: list[Fetched]
    mirrored_extent: list[float]  # for each map, the share of its width to mirror, or 0
    gan: GanInput | None
    graphn_draws: tuple[int, int]  # how often GraphN looked for a replacement, and found none


@dataclass
class Examples:
    """Each epoch visits every graph once. A step's `batch_size` graphs are shared out among the processes."""

    graphs: GraphSet
    settings: Settings
    maps: MapSource
    perturbation: Perturbation | None
    rank: int = 0
    world_size: int = 1

    def __post_init__(self) -> None:
        # Rounding down spreads the remainder over the batches, so that no process is ever left without a graph.
        self.steps_per_epoch = max(1, len(self.graphs) // self.settings.batch_size)
        self._mirror = Mirror(self.graphs.vocabulary.objects, self.graphs.vocabulary.predicates)
        self._epoch, self._batches = 0, self._shuffled(0)

    def __call__(self, step: int) -> Example:
        epoch, number = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch, self._batches = epoch, self._shuffled(epoch)
        graphs = self.graphs.select(self._batches[number][self.rank :: self.world_size])
        settings, framing = self.settings, self.maps.backbone.framing
        generator = torch.Generator().manual_seed(derived_seed(settings.seed, "example", step, self.rank))
        graphs, flipped = self._mirror(graphs, torch.rand(len(graphs), generator=generator) < 0.5 * settings.flip)
        pairs, targets = sample_pairs(
            graphs, budget=settings.pairs_per_image, background_ratio=settings.background_ratio, generator=generator
        )
        perturbed, draws = self._perturbed(graphs, step)

        gan, taught, readable, all_pairs = None, graphs, perturbed.y, pairs
        if settings.uses_gan:
            real = network_input(graphs, given_labels=graphs.y, pairs=pairs, framing=framing)
            gan = GanInput(real, copy.copy(real).update(_labels_and_relations(perturbed)))
            taught = GraphSet.concatenate([graphs, perturbed])
            readable, all_pairs = taught.y, torch.cat([pairs, pairs + len(graphs.y)], dim=1)
        is_given = torch.rand(len(taught), generator=generator) < settings.true_label_share
        given = readable.masked_fill(~is_given[taught.node_graph], UNLABELLED)
        graph = network_input(taught, given_labels=given, pairs=all_pairs, framing=framing)
        graph.teacher, graph.copies = taught.y, len(taught) // len(graphs)
        # Recall counts an object once for each of its relations, and the loss may follow it in that.
        degree = torch.bincount(taught.edge_index.flatten(), minlength=len(taught.y))
        graph.node_weight = 1 + settings.degree_weight * degree.float()
        mirrored_extent = (framing.extent(graphs.image_size)[:, 0] * flipped).tolist()
        return Example(graph, targets, self.maps.fetch(graphs.image_path), mirrored_extent, gan, draws)

    def _shuffled(self, epoch: int) -> tuple[Tensor, ...]:
        generator = torch.Generator().manual_seed(derived_seed(self.settings.seed, "order", epoch))
        return torch.randperm(len(self.graphs), generator=generator).tensor_split(self.steps_per_epoch)

    def _perturbed(self, graphs: GraphSet, step: int) -> tuple[GraphSet, tuple[int, int]]:
        perturbation = self.perturbation
        if perturbation is None:
            return graphs, (0, 0)
        perturbation.reseed(derived_seed(self.settings.seed, "perturbation", step, self.rank))
        if not isinstance(perturbation, GraphN):
            return perturbation.apply(graphs), (0, 0)
        perturbation.draws = perturbation.empty_draws = 0
        return perturbation.apply(graphs), (perturbation.draws, perturbation.empty_draws)


def _labels_and_relations(graphs: GraphSet) -> dict[str, Tensor]:
    return {"y": graphs.y, "edge_index": graphs.edge_index, "edge_type": graphs.edge_type}
