"""The examples of each training step. They follow from the seed and the step's number alone."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.utils import segment

from graphs.core.graph_set import GraphSet
from graphs.core.triplets import triplet_keys
from graphs.core.vocabulary import UNLABELLED
from perturb import GraphN, Perturbation
from sgg.data.flips import Mirror
from sgg.data.inputs import network_input
from sgg.data.pairs import sample_pairs
from sgg.data.proposals import match_proposals
from sgg.features.maps import Fetched, MapSource
from sgg.features.photos import photos_of
from sgg.models.egtr.model import Egtr
from sgg.networks.two_stage import model_class
from sgg.settings.choices import Resample
from sgg.settings.settings import Settings


def derived_seed(seed: int, purpose: str, *counters: int) -> int:
    """Independent seeds from one."""
    return int(np.random.SeedSequence([seed, int.from_bytes(purpose.encode()), *counters]).generate_state(1)[0])


class GanInput(NamedTuple):
    real: Batch  # the true labels and boxes with the sampled pairs, which the discriminators judge
    fake: Batch  # the same pairs with the perturbed labels and boxes
    scene: Batch  # those with the annotated relations, from which the generator draws


class Example(NamedTuple):
    """B images. Where F learns from fakes, `graph` holds them twice: real, then fake with the perturbed labels."""

    graph: Batch  # the network's input, with what it is to learn: `teacher`, its `node_weight`, and `targets`
    targets: Tensor  # [E] of the pairs of one copy
    fetched: list[Fetched]
    mirrored_extent: list[float]  # for each map, the share of its width to mirror, or 0
    gan: GanInput | None
    graphn_draws: tuple[int, int]  # how often GraphN looked for a replacement, and found none


@dataclass
class Examples:
    """Without resampling, each epoch visits every graph once. The processes share out a step's `batch_size` graphs."""

    graphs: GraphSet
    settings: Settings
    maps: MapSource
    perturbation: Perturbation | None
    rank: int = 0
    world_size: int = 1
    proposals: GraphSet | None = None  # the detections in each graph's image, to train on in place of its boxes
    move_boxes: Callable[[GraphSet, torch.Generator], GraphSet] | None = None  # gives perturbed objects new ones

    def __post_init__(self) -> None:
        # Rounding down spreads the remainder over the batches, so that no process is ever left without a graph.
        self.steps_per_epoch = max(1, len(self.graphs) // self.settings.batch_size)
        self._mirror = Mirror(self.graphs.vocabulary.objects, self.graphs.vocabulary.predicates)
        self._epoch, self._batches = 0, self._shuffled(0)

    def __call__(self, step: int) -> Example:
        settings, framing = self.settings, self.maps.backbone.framing
        generator = torch.Generator().manual_seed(derived_seed(settings.seed, "example", step, self.rank))
        rows, also_related = self._rows(step), None
        graphs = self.graphs.select(rows)
        if self.proposals is not None:
            graphs, also_related = match_proposals(graphs, self.proposals.select(rows), generator)
        graphs, flipped = self._mirror(graphs, torch.rand(len(graphs), generator=generator) < 0.5 * settings.flip)
        pairs, targets = self._pairs(graphs, generator, also_related)
        perturbed, draws = self._perturbed(graphs, step)
        perturbed = self.move_boxes(perturbed, generator) if self.move_boxes else perturbed

        gan, taught, readable = None, graphs, graphs.y if settings.uses_gan else perturbed.y
        if settings.uses_gan:
            real, fake = (network_input(g, given_labels=g.y, pairs=pairs, framing=framing) for g in (graphs, perturbed))
            relations = {"edge_index": graphs.edge_index, "edge_type": graphs.edge_type}
            gan = GanInput(real, fake, copy.copy(fake).update(relations))
        if settings.uses_gan and settings.fake_weight:
            taught = GraphSet.concatenate([graphs, perturbed])
            readable, pairs = taught.y, torch.cat([pairs, pairs + len(graphs.y)], dim=1)
        is_given = torch.rand(len(taught), generator=generator) < settings.true_label_share
        given = readable.masked_fill(~is_given[taught.node_graph], UNLABELLED)
        graph = network_input(taught, given_labels=given, pairs=pairs, framing=framing)
        graph.copies = len(taught) // len(graphs)
        graph.box_copies = 1 if self.move_boxes else graph.copies
        graph.image_weight = torch.tensor([1.0, settings.fake_weight])[: graph.copies].repeat_interleave(len(graphs))
        graph.teacher, graph.targets = taught.y, targets.repeat(graph.copies)
        # Recall counts an object once for each of its relations, and the loss may follow it in that.
        graph.node_weight = (1 + settings.degree_weight * taught.degree.float()) * (taught.y != UNLABELLED)
        if self.proposals is not None:
            graph.detector_score = taught.score
        mirrored_extent = (framing.extent(graphs.image_size)[:, 0] * flipped).tolist()
        return Example(graph, targets, self.maps.fetch(photos_of(graphs)), mirrored_extent, gan, draws)

    def _rows(self, step: int) -> Tensor:
        epoch, number = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch, self._batches = epoch, self._shuffled(epoch)
        return self._batches[number][self.rank :: self.world_size]

    def _shuffled(self, epoch: int) -> tuple[Tensor, ...]:
        generator = torch.Generator().manual_seed(derived_seed(self.settings.seed, "order", epoch))
        if self.settings.resample == "none":
            return torch.randperm(len(self.graphs), generator=generator).tensor_split(self.steps_per_epoch)
        weights = rarity(self.graphs, self.settings.resample)
        return weights.multinomial(len(weights), True, generator=generator).tensor_split(self.steps_per_epoch)

    def _pairs(
        self, graphs: GraphSet, generator: torch.Generator, also_related: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if issubclass(model_class(self.settings.model), Egtr):  # it learns every relation, and finds its own negatives
            return graphs.edge_index, graphs.edge_type + 1
        budget, ratio = self.settings.pairs_per_image, self.settings.background_ratio
        return sample_pairs(
            graphs, budget=budget, background_ratio=ratio, generator=generator, also_related=also_related
        )

    def _perturbed(self, graphs: GraphSet, step: int) -> tuple[GraphSet, tuple[int, int]]:
        perturbation = self.perturbation
        if perturbation is None:
            return graphs, (0, 0)
        perturbation.reseed(derived_seed(self.settings.seed, "perturbation", step, self.rank))
        if not isinstance(perturbation, GraphN):
            return perturbation.apply(graphs), (0, 0)
        perturbation.draws = perturbation.empty_draws = 0
        return perturbation.apply(graphs), (perturbation.draws, perturbation.empty_draws)


def rarity(graphs: GraphSet, by: Resample) -> Tensor:
    """[G] the mean, over each graph's relations, of 1 / how often its predicate or its triplet occurs."""
    keys = graphs.edge_type if by == "predicates" else triplet_keys(graphs.triplets)
    _, kind, counts = keys.unique(return_inverse=True, return_counts=True)
    return segment(1 / counts[kind].double(), graphs.edge_ptr, "mean")
