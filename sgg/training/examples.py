"""The examples of each training step. They follow from the seed and the step's number alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.utils import segment

from generator.scene import scene_of
from graphs.core.graph_set import GraphSet
from graphs.core.triplets import triplet_keys
from graphs.core.vocabulary import UNLABELLED
from perturb import GraphN, Perturbation
from sgg.data.flips import Mirror, mirror_maps
from sgg.data.inputs import Inputs
from sgg.data.pairs import sample_pairs
from sgg.data.proposals import match_proposals
from sgg.data.targets import Targets
from sgg.features.cached_encoder import CachedEncoder, Fetched
from sgg.features.photos import photos_of
from sgg.networks.interface import Model
from sgg.settings.choices import Resample
from sgg.settings.settings import Settings


def derived_seed(seed: int, purpose: str, *counters: int) -> int:
    """Independent seeds from one."""
    return int(np.random.SeedSequence([seed, int.from_bytes(purpose.encode()), *counters]).generate_state(1)[0])


class Scenes(NamedTuple):
    """What the GAN reads."""

    real: Batch  # the true labels and boxes with the sampled pairs, which the discriminators judge
    fake: Batch  # the same pairs with the perturbed labels and boxes
    drawn: Batch  # those with the annotated relations, from which the generator draws


class Example(NamedTuple):
    """B images. Where F learns from fakes, `inputs` and `targets` hold them twice: real, then fake."""

    inputs: Inputs
    targets: Targets
    fetched: list[Fetched]
    mirrored_extent: list[float]  # for each map, the share of its width to mirror, or 0
    scenes: Scenes | None
    graphn_draws: tuple[int, int]  # how often GraphN looked for a replacement, and found none


@dataclass
class Examples:
    """Without resampling, each epoch visits every graph once. The processes share out a step's `batch_size` graphs."""

    graphs: GraphSet
    settings: Settings
    model: type[Model]
    source: CachedEncoder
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
        settings = self.settings
        generator = torch.Generator().manual_seed(derived_seed(settings.seed, "example", step, self.rank))
        rows, also_related = self._rows(step), None
        graphs = self.graphs.select(rows)
        if self.proposals is not None:
            graphs, also_related = match_proposals(graphs, self.proposals.select(rows), generator)
        graphs, flipped = self._mirror(graphs, torch.rand(len(graphs), generator=generator) < 0.5 * settings.flip)
        perturbed, draws = self._perturbed(graphs, step)
        perturbed = self.move_boxes(perturbed, generator) if self.move_boxes else perturbed
        extent, sampled = self.source.encoder.backbone.framing.extent(graphs.image_size), graphs
        if not self.model.finds_boxes:  # such a model learns every relation, and finds its own negatives
            limits = {"budget": settings.pairs_per_image, "background_ratio": settings.background_ratio}
            sampled = sample_pairs(graphs, **limits, generator=generator, also_related=also_related)  # type: ignore[arg-type]

        scenes, taught, readable = None, sampled, graphs.y if settings.uses_gan else perturbed.y
        if settings.uses_gan:
            fake = replace(sampled, y=perturbed.y, boxes=perturbed.boxes)
            scenes = Scenes(*(scene_of(part, extent=extent) for part in (sampled, fake, perturbed)))
            taught = GraphSet.concatenate([sampled, fake]) if settings.fake_weight else sampled
            readable = taught.y
        is_given = torch.rand(len(taught), generator=generator) < settings.true_label_share
        shown = replace(taught, y=readable.masked_fill(~is_given[taught.node_graph], UNLABELLED))
        shown = shown.with_objects(shown.y < UNLABELLED) if self.model.finds_boxes else shown
        # Recall counts an object once for each of its relations, and the loss may follow it in that.
        weight = (1 + settings.degree_weight * graphs.degree).repeat(len(taught) // len(graphs))
        fetched, mirrored = list(map(self.source.fetch, photos_of(graphs))), (extent[:, 0] * flipped).tolist()
        inputs = Inputs.of(
            shown,
            extent.repeat(len(taught) // len(graphs), 1),
            labels=shown.y,
            pairs=shown.edge_index,
            detected=self.proposals is not None,
        )
        return Example(inputs, Targets.of(taught, node_weight=weight), fetched, mirrored, scenes, draws)

    def maps_of(self, example: Example) -> Tensor:
        """In the main process, since it may run the encoder."""
        return mirror_maps(self.source.complete(example.fetched).maps, example.mirrored_extent)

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
