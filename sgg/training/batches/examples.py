"""The example of each training step. It follows from the seed and the step's number alone, so training can resume."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import UNLABELLED
from perturb import GraphN, Perturbation
from sgg.data.flips import Mirror, mirror_cell_boxes, mirror_maps
from sgg.data.inputs import Inputs, photo_mask
from sgg.data.pairs import sample_pairs, with_reverses
from sgg.data.proposals import match_proposals
from sgg.data.targets import Targets
from sgg.features.cached_encoder import CachedEncoder, Fetched
from sgg.features.photos import photos_of
from sgg.networks.interface import Model
from sgg.training.batches.fakes import Scenes, fakes_of
from sgg.training.batches.schedule import Schedule, derived_seed


class Example(NamedTuple):
    """Everything that one step trains on, except the maps, which `Examples.maps_of` then gives.

    A real graph is one that is used as it was annotated, with or without a photo. A fake one has a map from the GAN.
    With a GAN, `inputs` and `targets` hold the real graphs, then the fakes of the photos, then the painted graphs.
    A painted graph is the fake of a graph without a photo.
    """

    inputs: Inputs
    targets: Targets
    fetched: list[Fetched]  # for each real graph, its photo or the cached result; empty if it has none
    mirrored_extent: list[float]  # for each real map, the share of its width to mirror, or 0
    scenes: Scenes | None  # None without a GAN
    graphn_draws: tuple[int, int]  # how often GraphN looked for a replacement, and how often it found none


class _Batch(NamedTuple):
    """The B graphs with N objects that the network sees in one step."""

    graphs: GraphSet  # with the labels to learn, and the sampled pairs
    input_labels: Tensor  # [N] the labels that it may be given, which differ where the perturbation changed them
    degree: Tensor  # [N] how many annotated relations each object has
    rows: Tensor  # [B] each graph's row in the training split
    has_map: Tensor  # [B] a real or a fake one
    real: int  # so many of the first graphs are real


@dataclass
class Examples:
    """Call it with a step's number to get that step's `Example`. It runs no network, so a loader worker can do that.

    Attributes:
        schedule: Says which graphs of the training split each step takes.
        perturbation: Changes some labels. Without a GAN, the network reads the changed labels, and still has to predict
            the true ones. With a GAN, the changed graphs are the fakes.
        datasets: [G] which of the datasets each training graph comes from.
        annotated: For each dataset, which classes and which predicates it annotates, as `Mixture.annotated` gives them.
        rank: This process's number, among those that share each batch.
        proposals: The detections in each graph's photo, to train on in place of its true boxes.
        move_boxes: Gives perturbed objects boxes that suit their new labels.
    """

    schedule: Schedule
    model: type[Model]
    source: CachedEncoder
    perturbation: Perturbation | None
    datasets: Tensor
    annotated: tuple[Tensor, Tensor]
    rank: int = 0
    proposals: GraphSet | None = None
    move_boxes: Callable[[GraphSet, Generator], GraphSet] | None = None

    def __post_init__(self) -> None:
        training = self.schedule.graphs
        self.settings = self.schedule.settings
        self.steps_per_epoch = self.schedule.steps_per_epoch
        has_photo = photo_mask(training)
        # A model that needs pixels can learn from a graph without a photo only through its painted fake.
        self._is_real = has_photo if self.model.needs_photos(self.settings) else torch.ones_like(has_photo)
        self.graphs = training if self._is_real.all() else training[self._is_real]  # the loop takes its means on these
        self._objects_to_paint = training.node_ptr.diff() * ~has_photo
        self._mirror = Mirror(training.vocabulary.objects, training.vocabulary.predicates)
        self._epoch = 0
        self._batches = self.schedule.batches(0)

    def __call__(self, step: int) -> Example:
        generator = Generator().manual_seed(derived_seed(self.settings.seed, "example", step, self.rank))
        rows = self._rows(step)
        graphs = self.schedule.graphs.select(rows)
        also_related = None  # the further pairs of proposals that match a related pair of true boxes
        if self.proposals is not None:
            graphs, also_related = match_proposals(graphs, self.proposals.select(rows), generator)

        graphs, mirrored_extent = self._mirrored(graphs, generator)
        perturbed, graphn_draws = self._perturbed(graphs, step, generator)
        sampled = self._sampled(graphs, also_related, generator)
        if self.settings.uses_gan:
            batch, scenes = self._with_fakes(rows, graphs, sampled, perturbed)
        else:
            batch = _Batch(sampled, perturbed.y, graphs.degree, rows, photo_mask(graphs), real=len(graphs))
            scenes = None

        inputs, targets = self._inputs_and_targets(batch, generator)
        fetched = self._fetched(graphs, self._is_real[rows], generator)
        return Example(inputs, targets, fetched, mirrored_extent, scenes, graphn_draws)

    def maps_of(self, example: Example) -> tuple[Tensor, Tensor]:
        """The real maps and their cells' boxes. Call it in the main process, since it may run the encoder."""
        encoded = self.source.complete(example.fetched)
        maps = mirror_maps(encoded.maps, example.mirrored_extent)
        return maps, mirror_cell_boxes(encoded.cell_boxes, example.mirrored_extent)

    def _rows(self, step: int) -> Tensor:
        """This process's share of the step's graphs, as rows of the training split."""
        epoch, step_in_epoch = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch = epoch
            self._batches = self.schedule.batches(epoch)
        rows = self._batches[step_in_epoch][self.rank :: self.schedule.world_size]
        if self.settings.uses_gan and self.settings.gan.paint:
            # The photos come first. The others follow by size, which saves padding when they are painted in groups.
            return rows[self._objects_to_paint[rows].argsort(stable=True)]
        return rows

    def _mirrored(self, graphs: GraphSet, generator: Generator) -> tuple[GraphSet, list[float]]:
        """With `flip`, mirror half of the graphs. Also returns the example's `mirrored_extent`."""
        draws = torch.rand(len(graphs), generator=generator)
        is_mirrored = torch.zeros(len(graphs), dtype=torch.bool)
        if self.settings.flip:
            graphs, is_mirrored = self._mirror(graphs, draws < 0.5)
        widths = self.source.encoder.extent(graphs.image_size)[:, 0]
        return graphs, (widths * is_mirrored)[photo_mask(graphs)].tolist()

    def _perturbed(self, graphs: GraphSet, step: int, generator: Generator) -> tuple[GraphSet, tuple[int, int]]:
        """The graphs with some labels changed, and the example's `graphn_draws`."""
        perturbation = self.perturbation
        if perturbation is None:
            return graphs, (0, 0)
        perturbation.reseed(derived_seed(self.settings.seed, "perturbation", step, self.rank))
        if isinstance(perturbation, GraphN):
            perturbation.draws = perturbation.empty_draws = 0
        perturbed = perturbation.apply(graphs)
        if self.move_boxes:
            perturbed = self.move_boxes(perturbed, generator)
        if isinstance(perturbation, GraphN):
            return perturbed, (perturbation.draws, perturbation.empty_draws)
        return perturbed, (0, 0)

    def _sampled(self, graphs: GraphSet, also_related: Tensor | None, generator: Generator) -> GraphSet:
        """The graphs with the pairs to classify as their relations."""
        if self.model.finds_boxes:  # a one-stage model, EGTR, learns every relation and finds its own negatives
            return graphs
        return sample_pairs(
            graphs,
            budget=self.settings.pairs_per_image,
            background_ratio=self.settings.background_ratio,
            generator=generator,
            also_related=also_related,
        )

    def _with_fakes(
        self, rows: Tensor, graphs: GraphSet, sampled: GraphSet, perturbed: GraphSet
    ) -> tuple[_Batch, Scenes]:
        """The real graphs followed by the fake ones, and what the GAN reads."""
        has_photo = photo_mask(graphs)
        is_faked = (has_photo | self.settings.gan.paint) & (self.settings.fake_weight > 0)
        fakes = fakes_of(graphs, sampled, perturbed, is_faked, self.source.encoder.extent)

        real_rows = self._is_real[rows].nonzero()[:, 0]
        origins = torch.cat([real_rows, fakes.rows])  # for each graph of the batch, its row in `graphs`
        joined = GraphSet.concatenate([sampled.select(real_rows), fakes.graphs])
        batch = _Batch(
            graphs=joined,
            input_labels=joined.y,
            degree=graphs.select(origins).degree,
            rows=rows[origins],
            has_map=torch.cat([has_photo[real_rows], torch.ones_like(fakes.rows, dtype=torch.bool)]),
            real=len(real_rows),
        )
        return batch, fakes.scenes

    def _inputs_and_targets(self, batch: _Batch, generator: Generator) -> tuple[Inputs, Targets]:
        graphs = batch.graphs
        is_reversed = None
        if self.model.learns_reverses:
            graphs, is_reversed = with_reverses(graphs)

        # [B] where objects can be named from the map. An open-vocabulary detector names an object by the cell that
        # predicts its box, and a painted map has no such cell.
        can_name = photo_mask(graphs) if self.source.encoder.yields("cell_boxes") else batch.has_map
        # Most graphs are given their labels, as in PredCls. The others have to name their objects, as in SGCls.
        gets_labels = torch.rand(len(graphs), generator=generator) < self.settings.true_label_share
        gets_labels |= ~can_name
        labels = batch.input_labels.masked_fill(~gets_labels[graphs.node_graph], UNLABELLED)
        inputs = self._inputs(replace(graphs, y=labels), batch.has_map)

        # Recall counts an object once for each of its relations, so `degree_weight` does the same in the loss.
        node_weight = 1 + self.settings.degree_weight * batch.degree
        # A graph without a map still teaches naming from context. The objects of a painted one, whose map cannot name
        # them, would teach that a second time.
        has_useless_map = batch.has_map & ~can_name
        node_weight = node_weight.masked_fill(has_useless_map[graphs.node_graph], 0)
        known_classes, known_predicates = self.annotated
        dataset = self.datasets[batch.rows]
        targets = Targets.of(
            graphs,
            is_reversed=is_reversed,
            node_weight=node_weight,
            known=(known_classes[dataset], known_predicates[dataset]),
            real=batch.real,
        )
        return inputs, targets

    def _inputs(self, graphs: GraphSet, has_map: Tensor) -> Inputs:
        """The inputs for graphs that hold only the labels that the network may read."""
        if self.model.finds_boxes:  # it is given no box either
            graphs = graphs.with_objects(torch.zeros_like(graphs.y, dtype=torch.bool))
        detector_labels = None
        if self.proposals is not None:  # the boxes are proposals; their detector's classes count only in prediction
            detector_labels = torch.full_like(graphs.y, UNLABELLED)
        extent = self.source.encoder.extent(graphs.frame)  # the image's size, or a guess where there is none
        return Inputs.of(graphs, extent, labels=graphs.y, has_photo=has_map, detector_labels=detector_labels)

    def _fetched(self, graphs: GraphSet, is_real: Tensor, generator: Generator) -> list[Fetched]:
        """Fetch the real graphs' photos. For some, a degraded copy stands in."""
        is_degraded = torch.rand(len(graphs), generator=generator) < self.settings.degraded_share
        fetched = []
        for row, photo in enumerate(photos_of(graphs)):
            if is_real[row]:
                fetched.append(self.source.fetch(photo.degraded() if is_degraded[row] else photo))
        return fetched
