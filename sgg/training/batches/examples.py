"""The examples of each training step. They follow from the seed and the step's number alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Batch

from generator.scene import scene_of
from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import UNLABELLED
from perturb import GraphN, Perturbation
from sgg.data.flips import Mirror, mirror_maps, mirror_tokens
from sgg.data.inputs import Inputs, pictured
from sgg.data.pairs import sample_pairs, with_reverses
from sgg.data.proposals import match_proposals
from sgg.data.targets import Targets
from sgg.features.cached_encoder import CachedEncoder, Fetched
from sgg.features.photos import photos_of
from sgg.networks.interface import Model
from sgg.training.batches.schedule import Schedule, derived_seed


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
    schedule: Schedule
    model: type[Model]
    source: CachedEncoder
    perturbation: Perturbation | None
    datasets: Tensor  # [G] each graph's row of `annotated`
    annotated: tuple[Tensor, Tensor]  # as `Mixture.annotated` gives them
    rank: int = 0
    proposals: GraphSet | None = None  # the detections in each graph's image, to train on in place of its boxes
    move_boxes: Callable[[GraphSet, torch.Generator], GraphSet] | None = None  # gives perturbed objects new ones

    def __post_init__(self) -> None:
        self.graphs, self.settings, self.steps_per_epoch = (
            self.schedule.graphs,
            self.schedule.settings,
            self.schedule.steps_per_epoch,
        )
        self._mirror = Mirror(self.graphs.vocabulary.objects, self.graphs.vocabulary.predicates)
        self._epoch, self._batches = 0, self.schedule.batches(0)

    def __call__(self, step: int) -> Example:
        settings, extent_of = self.settings, self.source.encoder.backbone.framing.extent
        generator = torch.Generator().manual_seed(derived_seed(settings.seed, "example", step, self.rank))
        rows, also_related = self._rows(step), None
        graphs = self.graphs.select(rows)
        if self.proposals is not None:
            graphs, also_related = match_proposals(graphs, self.proposals.select(rows), generator)
        flipped = torch.rand(len(graphs), generator=generator) < 0.5 * settings.flip
        graphs, flipped = self._mirror(graphs, flipped) if settings.flip else (graphs, flipped)
        perturbed, draws = self._perturbed(graphs, step)
        perturbed = self.move_boxes(perturbed, generator) if self.move_boxes else perturbed
        sampled, has_photo = self._with_pairs(graphs, generator, also_related), pictured(graphs)

        scenes, taught, readable, degree = None, sampled, graphs.y if settings.uses_gan else perturbed.y, graphs.degree
        if settings.uses_gan:
            real, fake, drawn = (
                part[has_photo] for part in (sampled, replace(sampled, y=perturbed.y, boxes=perturbed.boxes), perturbed)
            )
            judged = [part.with_relations((part.edge_type >= -1).nonzero()[:, 0]) for part in (real, fake)]
            scenes = Scenes(*(scene_of(part, extent=extent_of(part.image_size)) for part in (*judged, drawn)))
            if settings.fake_weight:
                taught, rows = GraphSet.concatenate([sampled, fake]), torch.cat([rows, rows[has_photo]])
                readable, degree = taught.y, torch.cat([degree, drawn.degree])
        is_given = (torch.rand(len(taught), generator=generator) < settings.true_label_share) | ~pictured(taught)
        shown = replace(taught, y=readable.masked_fill(~is_given[taught.node_graph], UNLABELLED))
        shown = shown.with_objects(shown.y < UNLABELLED) if self.model.finds_boxes else shown
        detected = None if self.proposals is None else torch.full_like(shown.y, UNLABELLED)
        inputs = Inputs.of(shown, extent_of(shown.image_size), labels=shown.y, detected=detected)
        # Recall counts an object once for each of its relations, and the loss may follow it in that.
        known = self.annotated[0][self.datasets[rows]], self.annotated[1][self.datasets[rows]]
        targets = Targets.of(taught, node_weight=1 + settings.degree_weight * degree, known=known, real=len(graphs))
        mirrored = (extent_of(graphs.image_size)[:, 0] * flipped)[has_photo].tolist()
        return Example(inputs, targets, list(map(self.source.fetch, photos_of(graphs))), mirrored, scenes, draws)

    def maps_of(self, example: Example) -> tuple[Tensor, Tensor]:
        """The maps and tokens. In the main process, since it may run the encoder."""
        encoded, shares = self.source.complete(example.fetched), example.mirrored_extent
        return mirror_maps(encoded.maps, shares), mirror_tokens(encoded.tokens, shares)

    def _rows(self, step: int) -> Tensor:
        epoch, number = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch, self._batches = epoch, self.schedule.batches(epoch)
        return self._batches[number][self.rank :: self.schedule.world_size]

    def _with_pairs(self, graphs: GraphSet, generator: torch.Generator, also_related: Tensor | None) -> GraphSet:
        if self.model.finds_boxes:  # it learns every relation, and finds its own negatives
            return graphs
        budget, ratio = self.settings.pairs_per_image, self.settings.background_ratio
        sampled = sample_pairs(
            graphs, budget=budget, background_ratio=ratio, generator=generator, also_related=also_related
        )
        return with_reverses(sampled) if self.model.learns_reverses else sampled

    def _perturbed(self, graphs: GraphSet, step: int) -> tuple[GraphSet, tuple[int, int]]:
        perturbation = self.perturbation
        if perturbation is None:
            return graphs, (0, 0)
        perturbation.reseed(derived_seed(self.settings.seed, "perturbation", step, self.rank))
        if not isinstance(perturbation, GraphN):
            return perturbation.apply(graphs), (0, 0)
        perturbation.draws = perturbation.empty_draws = 0
        return perturbation.apply(graphs), (perturbation.draws, perturbation.empty_draws)
