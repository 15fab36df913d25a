"""The two-stage network: map → norm → RoI pooling → object head → model."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot, pad

from graphs.core.segments import pointers
from graphs.core.vocabulary import UNLABELLED
from sgg.data.inputs import Inputs
from sgg.data.knowledge import Knowledge
from sgg.data.names import Names
from sgg.data.regions import Naming, Regions
from sgg.data.targets import IMPOSSIBLE, Losses, Targets
from sgg.layers.naming import surviving_boxes
from sgg.layers.regions import RegionEncoder
from sgg.networks.all_pairs import chunks_of_pairs, classify_all_pairs
from sgg.networks.interface import Beliefs, Network, Question
from sgg.networks.relation_model import Logits, RelationModel
from sgg.settings.settings import Settings
from sgg.transforms import MapNorm

_CHUNK_VALUES = 2**25  # bounds the widest tensor of a chunk of pairs, at 128 MB
_LEAST_PAIR_WIDTH = 1024  # stands for the model's own layers, whose widths are not known here
_HELD_VALUES = 330_000_000  # bounds the predicate logits of all pairs, at 1.3 GB
_LABEL_WEIGHT = 1.0  # on the logit of a detector's own class; more would let its "person" overrule the run's "man"


class Objects(NamedTuple):
    """What the first stage makes of N boxes."""

    regions: Regions
    head: Tensor  # [N, classes] the object head's logits; `regions.head_logits` has them without their gradient
    for_losses: dict[str, Any]  # whatever a subclass's `losses` needs besides


class Output(NamedTuple):
    head: Tensor
    objectness: Tensor  # [N] for a detector's proposals, the logit of being an object at all
    model: Logits
    for_losses: dict[str, Any]


class TwoStage(Network):
    """The first stage pools each box from the map and names it. The second, the `model`, relates the objects.

    A subclass supplies the object head, in `name_objects`.

    Args:
        channels: Of the maps. With none, the network has no layer that reads pixels.
        matches: The objects' RoI head also reads the cells that predict their boxes.
    """

    def __init__(
        self,
        settings: Settings,
        knowledge: Knowledge,
        *,
        channels: int,
        model: type[RelationModel],
        matches: bool = False,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.sees = channels > 0
        self._names = Names.of(knowledge)
        self.regions = None
        if channels:
            self.regions = RegionEncoder(
                channels,
                patches=(settings.node_patch, settings.edge_patch),
                widths=(settings.node_width, settings.edge_width),
                dropouts=(settings.node_dropout, settings.dropout),
                layers=settings.region_layers,
                reads_boxes=settings.node_geometry,
                masks=settings.spatial_masks,
                matches=matches,
            )
        self.model = model(settings, knowledge)
        self.norm = MapNorm(settings.norm if channels else "none", channels)
        # A correction to a proposal's score, which only training on proposals moves from zero.
        self.objectness = nn.Linear(settings.node_width + 1, 1)
        for weight in self.objectness.parameters():
            nn.init.zeros_(weight)

        # Prediction takes the pairs in chunks. Patches are far wider than what the model reads, so theirs are smaller.
        logit_width = 1 + len(knowledge.vocabulary.predicates)
        patch_width = channels * settings.edge_patch**2 * (2 if settings.spatial_masks else 1)
        self.pairs_per_chunk = max(2, _CHUNK_VALUES // max(settings.edge_width, logit_width, _LEAST_PAIR_WIDTH))
        self.patches_per_chunk = min(self.pairs_per_chunk, max(2, _CHUNK_VALUES // max(patch_width, 1)))
        logit_copies = 1 + model.logit_copies if model.pairs_interact else 1
        self.most_pairs = min(self.most_pairs, _HELD_VALUES // (logit_width * logit_copies))

    @property
    def declared(self) -> RelationModel:
        return self.model

    def slow_parameters(self) -> Iterable[nn.Parameter]:
        return [*self.regions.node_head.parameters(), *self.regions.edge_head.parameters()] if self.regions else []

    def forward(self, inputs: Inputs) -> Output:
        self._names = self._names.to(inputs.y.device)
        regions, head, for_losses = self.name_objects(inputs, self._names)
        objectness = self._objectness(regions)
        return Output(head, objectness, self.model(self._pool_pairs(regions)), for_losses)

    def losses(self, output: Output, inputs: Inputs, targets: Targets) -> Losses:
        """Knyazev et al. (2021), equations 1 and 2, and the model's own. Only photos teach what objects look like."""
        logits = output.model
        has_photo = inputs.has_photo[inputs.batch]
        is_guessed = (inputs.y == UNLABELLED) | (not self.model.objects_read_labels)
        pair_losses = targets.predicate_losses(logits.predicates) * ~targets.is_reversed
        losses: Losses = {
            "head": targets.node_mean(targets.class_losses(output.head), has_photo),
            "objects": targets.node_mean(targets.class_losses(logits.objects), is_guessed & has_photo),
            "predicates": targets.pair_mean(pair_losses, per_relation=self.settings.loss == "dnorm"),
        }
        if self.settings.task == "sgdet":
            is_proposal = (~inputs.detector_score.isnan()).float()  # true boxes that joined them have no score
            is_object = (targets.y != UNLABELLED).float()
            total = binary_cross_entropy_with_logits(output.objectness.float(), is_object, is_proposal, reduction="sum")
            losses["objectness"] = total / is_proposal.sum().clamp(min=1)
        return losses | logits.losses | self.model.losses(logits, inputs, targets)

    def beliefs(self, inputs: Inputs, question: Question) -> Beliefs:
        regions, confidence = self._choose_objects(inputs, question)
        beliefs = classify_all_pairs(self.model, regions, question, self._pool_pairs, chunk_size=self.pairs_per_chunk)
        if confidence is None:
            return beliefs
        return beliefs._replace(scores=beliefs.scores * confidence)

    def name_objects(self, inputs: Inputs, names: Names) -> Objects:
        """The first stage, on the boxes of `inputs`. It calls `pool_regions`, and then `with_head`."""
        raise NotImplementedError

    def find_objects(self, inputs: Inputs, names: Names) -> tuple[Regions, Tensor]:
        """The first stage, on labelled boxes that it finds itself; and [N] its confidence in each."""
        raise NotImplementedError

    def pool_regions(self, inputs: Inputs, names: Names, match: Callable[[Tensor], Tensor] | None = None) -> Regions:
        """Normalise the maps and pool each object. `match` takes those maps, and gives the objects' matched cells."""
        plan = inputs.plan
        regions = copy.copy(inputs)
        regions.naming = Naming()
        regions.names = names
        if self.regions is None or not len(plan.photo_nodes):
            regions.x = inputs.unit_boxes.new_zeros(inputs.num_nodes, self.settings.node_width)
            regions.appearance = inputs.unit_boxes.new_zeros(inputs.num_nodes, 1)
            return regions

        extent = inputs.map_extent[plan.photo_graphs] if self.settings.pad_images else None
        maps = self.norm(inputs.feature_map, inputs.unit_boxes[plan.photo_nodes], plan.photo_ptr, extent)
        regions.feature_map = maps
        regions.x, regions.appearance = self.regions.nodes(maps, regions, match(maps) if match else None)
        return regions

    def with_head(self, regions: Regions, logits: Tensor, for_losses: dict[str, Any] | None = None) -> Objects:
        """Add the object head's `logits`. A class that is not offered, or that has no column there, is impossible."""
        offered = regions.names.offered
        head = pad(logits, (0, len(offered) - logits.size(1)), value=IMPOSSIBLE)
        head = head.masked_fill(~offered, IMPOSSIBLE)
        regions.head_logits = head.detach()
        return Objects(regions, head, for_losses or {})

    def _choose_objects(self, inputs: Inputs, question: Question) -> tuple[Regions, Tensor | None]:
        """The objects to relate, and [N] the confidence that each is an object. Boxes that were given have none."""
        if question.finds:
            return self.find_objects(inputs, question.names)
        regions = self.name_objects(inputs, question.names).regions
        if not inputs.plan.are_proposals:
            return regions, None
        regions = self._best_proposals(regions)
        return regions, regions.naming.objectness

    def _best_proposals(self, regions: Regions) -> Regions:
        """Those of a detector's proposals that survive non-maximum suppression in each of the run's classes."""
        classes = regions.head_logits.size(1)
        detector_votes = one_hot(regions.detector_label + 1, 1 + classes)[:, 1:]  # `UNLABELLED` votes for nothing
        logits = regions.head_logits + _LABEL_WEIGHT * (detector_votes * regions.names.offered)
        objectness = self._objectness(regions).sigmoid()
        scores = logits.softmax(dim=1) * objectness[:, None]
        is_kept = surviving_boxes(scores, regions.unit_boxes, regions.batch, most=self.settings.detections)

        fields = ("unit_boxes", "map_boxes", "y", "detector_score", "x", "appearance")
        by_node = {name: regions[name][is_kept] for name in fields}
        kept = regions.with_nodes(pointers(is_kept.long())[regions.ptr], **by_node, head_logits=logits[is_kept])
        kept.naming = Naming(objectness[is_kept])
        kept.names = regions.names
        return kept

    def _objectness(self, regions: Regions) -> Tensor:
        detector_logit = regions.detector_score.nan_to_num(1).logit(eps=1e-4)
        return detector_logit + self.objectness(torch.cat([regions.x, detector_logit[:, None]], dim=1))[:, 0]

    def _pool_pairs(self, regions: Regions) -> Regions:
        """A copy with `edge_attr`: what the model keeps of the patch around each pair."""
        if self.regions is None or not len(regions.plan.photo_nodes):
            features = [self.model.read_edges(regions.x.new_zeros(regions.num_edges, self.settings.edge_width))]
        else:
            chunks = [regions] if self.training else chunks_of_pairs(regions, self.patches_per_chunk)
            features = [self.model.read_edges(self.regions.edges(regions.feature_map, chunk)) for chunk in chunks]
        pooled = copy.copy(regions)
        pooled.edge_attr = torch.cat(features)
        return pooled
