"""The examples of each training step. They follow from the seed and the step's number alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress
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

PAINTED_TOGETHER = 10


class Scenes(NamedTuple):
    """What the GAN reads."""

    real: Batch  # the photos' true labels and boxes with the sampled pairs, which the discriminators judge
    fake: Batch  # the same pairs with the perturbed labels and boxes
    drawn: Batch  # those with the annotated relations, from which the generator draws
    true: Batch  # likewise, not perturbed


class Example(NamedTuple):
    """`inputs` and `targets` hold the real graphs, then the fakes of the photos, then the painted graphs."""

    inputs: Inputs
    targets: Targets
    fetched: list[Fetched]  # one for each real graph
    mirrored_extent: list[float]  # for each map, the share of its width to mirror, or 0
    scenes: Scenes | None
    painted: list[Batch]  # the graphs without a photo, in a few groups, as the generator reads them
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
        graphs, self.settings = self.schedule.graphs, self.schedule.settings
        self.steps_per_epoch = self.schedule.steps_per_epoch
        self._is_real = pictured(graphs) | (not self.model.needs_photos(self.settings))
        self.graphs = graphs if self._is_real.all() else graphs[self._is_real]  # those that it can read unpainted
        self._painted_size = graphs.node_ptr.diff() * ~pictured(graphs)
        self._mirror = Mirror(graphs.vocabulary.objects, graphs.vocabulary.predicates)
        self._epoch, self._batches = 0, self.schedule.batches(0)

    def __call__(self, step: int) -> Example:
        settings, extent_of = self.settings, self.source.encoder.backbone.framing.extent
        generator = torch.Generator().manual_seed(derived_seed(settings.seed, "example", step, self.rank))
        rows, also_related = self._rows(step), None
        graphs = self.schedule.graphs.select(rows)
        if self.proposals is not None:
            graphs, also_related = match_proposals(graphs, self.proposals.select(rows), generator)
        flipped = torch.rand(len(graphs), generator=generator) < 0.5 * settings.flip
        graphs, flipped = self._mirror(graphs, flipped) if settings.flip else (graphs, flipped)
        perturbed, draws = self._perturbed(graphs, step)
        perturbed = self.move_boxes(perturbed, generator) if self.move_boxes else perturbed
        sampled, has_photo = self._with_pairs(graphs, generator, also_related), pictured(graphs)

        is_real, scenes, painted = self._is_real[rows], None, list[Batch]()
        taught, readable, degree, has_map = sampled, perturbed.y, graphs.degree, has_photo
        if settings.uses_gan:
            taught, taken, scenes, painted = self._with_fakes(graphs, sampled, perturbed, is_real)
            readable, degree, rows = taught.y, graphs.select(taken).degree, rows[taken]
            has_map = has_photo[taken] | (torch.arange(len(taken)) >= is_real.sum())
        # An open-vocabulary detector names an object by its own token, which a painted map does not have.
        is_named = has_map if self.source.encoder.reader is None else pictured(taught)
        is_given = (torch.rand(len(taught), generator=generator) < settings.true_label_share) | ~is_named
        shown = replace(taught, y=readable.masked_fill(~is_given[taught.node_graph], UNLABELLED))
        shown = shown.with_objects(shown.y < UNLABELLED) if self.model.finds_boxes else shown
        detected = None if self.proposals is None else torch.full_like(shown.y, UNLABELLED)
        inputs = Inputs.of(shown, extent_of(shown.frame), labels=shown.y, has_photo=has_map, detected=detected)
        # Recall counts an object once for each of its relations, and the loss may follow it in that.
        weights = (1 + settings.degree_weight * degree) * (is_named | ~has_map)[taught.node_graph]
        known = self.annotated[0][self.datasets[rows]], self.annotated[1][self.datasets[rows]]
        targets = Targets.of(taught, node_weight=weights, known=known, real=int(is_real.sum()))
        mirrored = (extent_of(graphs.image_size)[:, 0] * flipped)[has_photo].tolist()
        is_degraded = (torch.rand(len(graphs), generator=generator) < settings.degraded_share).tolist()
        photos = [one.degraded() if is_it else one for one, is_it in zip(photos_of(graphs), is_degraded, strict=True)]
        fetched = list(map(self.source.fetch, compress(photos, is_real.tolist())))
        return Example(inputs, targets, fetched, mirrored, scenes, painted, draws)

    def maps_of(self, example: Example) -> tuple[Tensor, Tensor]:
        """The maps and tokens. In the main process, since it may run the encoder."""
        encoded, shares = self.source.complete(example.fetched), example.mirrored_extent
        return mirror_maps(encoded.maps, shares), mirror_tokens(encoded.tokens, shares)

    def _with_fakes(
        self, graphs: GraphSet, sampled: GraphSet, perturbed: GraphSet, is_real: Tensor
    ) -> tuple[GraphSet, Tensor, Scenes, list[Batch]]:
        """The real graphs and then the fake ones, the row of `graphs` that each is, and what the GAN reads."""
        has_photo, fakes = pictured(graphs), replace(sampled, y=perturbed.y, boxes=perturbed.boxes)
        is_faked = (has_photo | self.settings.gan.paint) & bool(self.settings.fake_weight)
        real, fake, *drawn = (part[has_photo] for part in (sampled, fakes, perturbed, graphs))
        judged = [part.with_relations((part.edge_type >= -1).nonzero()[:, 0]) for part in (real, fake)]
        return (
            GraphSet.concatenate([sampled[is_real], fakes[is_faked]]),
            torch.cat([is_real.nonzero(), is_faked.nonzero()])[:, 0],
            Scenes(*map(self._scene, (*judged, *drawn))),
            list(map(self._scene, perturbed[is_faked & ~has_photo].chunks(PAINTED_TOGETHER))),
        )

    def _scene(self, graphs: GraphSet) -> Batch:
        return scene_of(graphs, extent=self.source.encoder.backbone.framing.extent(graphs.frame))

    def _rows(self, step: int) -> Tensor:
        epoch, number = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch, self._batches = epoch, self.schedule.batches(epoch)
        rows = self._batches[number][self.rank :: self.schedule.world_size]
        if self.settings.uses_gan and self.settings.gan.paint:  # the photos, then by size, which saves padding
            return rows[self._painted_size[rows].argsort(stable=True)]
        return rows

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
