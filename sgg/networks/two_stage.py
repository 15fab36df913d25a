"""The two-stage network: map → norm → RoI pooling → shared object head → model."""

import copy
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from graphs.core.segments import pointers
from graphs.core.vocabulary import UNLABELLED
from sgg.data.inputs import Inputs, all_pairs, collated
from sgg.data.knowledge import Knowledge
from sgg.data.regions import Naming, Regions
from sgg.data.targets import Losses, Targets
from sgg.layers.averages import averaging
from sgg.layers.labels import by_name
from sgg.layers.naming import final_labels, label_probabilities, surviving_boxes
from sgg.layers.regions import RegionEncoder
from sgg.networks.interface import Beliefs, Network, Question
from sgg.networks.relation_model import Logits, RelationModel
from sgg.settings.settings import Settings
from sgg.transforms import MapNorm

_CHUNK_VALUES = 2**25  # bounds the widest tensor of a chunk of pairs, at 128 MB
_HELD_VALUES = 330_000_000  # bounds the predicate logits of all pairs, at 1.3 GB


class Output(NamedTuple):
    head: Tensor  # [N, classes] logits of the shared object head
    objectness: Tensor  # [N] for detected boxes, the logit of being an object at all
    model: Logits


class TwoStage(Network):
    def __init__(self, settings: Settings, knowledge: Knowledge, *, channels: int, model: type[RelationModel]) -> None:
        super().__init__()
        self.settings = settings
        self.regions = RegionEncoder(
            channels,
            patches=(settings.node_patch, settings.edge_patch),
            widths=(settings.node_width, settings.edge_width),
            dropouts=(settings.node_dropout, settings.dropout),
            layers=settings.region_layers,
            reads_boxes=settings.node_geometry,
            masks=settings.spatial_masks,
        )
        self.object_head = by_name(nn.Linear(settings.node_width, len(knowledge.vocabulary.objects)), "objects")
        self.model = model(settings, knowledge)
        self.norm = MapNorm(settings.norm, channels)
        # A correction to the detector's own score, which only training on detected boxes moves from zero.
        self.objectness = nn.Linear(settings.node_width + 1, 1)
        for weight in self.objectness.parameters():
            nn.init.zeros_(weight)
        # Patches are far wider than what the model reads, and each chunk of the model repeats its work on objects.
        predicates = 1 + len(knowledge.vocabulary.predicates)
        self.pairs_per_chunk = max(2, _CHUNK_VALUES // max(settings.edge_width, predicates, 1024))
        widest = channels * settings.edge_patch**2 * (1 + settings.spatial_masks)
        self.patches_per_chunk = min(self.pairs_per_chunk, max(2, _CHUNK_VALUES // widest))
        copies = 1 + model.logit_copies * model.pairs_interact
        self.most_pairs = min(self.most_pairs, _HELD_VALUES // (predicates * copies))

    @property
    def declared(self) -> RelationModel:
        return self.model

    def slow_parameters(self) -> Iterable[nn.Parameter]:
        return [*self.regions.node_head.parameters(), *self.regions.edge_head.parameters()]

    def forward(self, inputs: Inputs) -> Output:
        graph, head, objectness = self._objects(inputs)
        return Output(head, objectness, self.model(self._with_edges(graph)))

    def losses(self, output: Output, inputs: Inputs, targets: Targets) -> Losses:
        """Knyazev et al. (2021), equations 1 and 2, and the model's own."""
        logits, labels = output.model, targets.y.clamp(min=0)
        guessed = (inputs.y == UNLABELLED) | (not self.model.objects_read_labels)
        edges = cross_entropy(logits.predicates.float(), targets.predicates, reduction="none")
        losses: Losses = {
            "head": targets.node_mean(cross_entropy(output.head.float(), labels, reduction="none")),
            "objects": targets.node_mean(cross_entropy(logits.objects.float(), labels, reduction="none"), guessed),
            "predicates": targets.pair_mean(edges, per_relation=self.settings.loss == "dnorm"),
        }
        if self.settings.task == "sgdet":  # true boxes that joined the detections have no score, and no say
            counted, is_object = (~inputs.detector_score.isnan()).float(), (targets.y != UNLABELLED).float()
            total = binary_cross_entropy_with_logits(output.objectness.float(), is_object, counted, reduction="sum")
            losses["objectness"] = total / counted.sum().clamp(min=1)
        return losses | logits.losses | self.model.losses(logits, inputs, targets)

    def beliefs(self, inputs: Inputs, question: Question) -> Beliefs:
        """Pairs go in chunks, which bounds memory and changes no result."""
        graph, _, objectness = self._objects(inputs)
        if inputs.plan.are_detected:
            graph = self._surviving(graph, objectness.sigmoid())
        if not graph.num_nodes:
            nothing = graph.x.new_zeros(0, len(question.log_weights) - 1)
            return Beliefs(
                graph.ptr, graph.unit_boxes, graph.y, nothing[:, 0], graph.edge_index, nothing, *[nothing[:, :0]] * 2
            )
        pairs = all_pairs(graph.ptr.cpu()).to(graph.ptr.device)
        predicates, pair_features, done = graph.x.new_empty(pairs.size(1), len(question.log_weights) - 1), [], 0
        size = max(pairs.size(1), 1) if self.model.pairs_interact else self.pairs_per_chunk
        for chunk in (self._with_edges(part) for part in _chunks(graph.with_pairs(pairs), size)):
            logits = self.model(chunk)
            labels, effect = final_labels(chunk, logits.objects), logits.predicates
            if question.debias != "none":
                chunk.naming = Naming(chunk.naming.objectness, fixed=labels if question.debias == "tde" else None)
                with averaging(self, "replace"):
                    effect = effect - self.model(chunk).predicates
            for rows in effect.split(self.pairs_per_chunk):
                predicates[done : (done := done + len(rows))] = (rows - question.log_weights).softmax(dim=1)[:, 1:]
            read = chunk.edge_attr if logits.pair_features is None else logits.pair_features
            pair_features.append(read if question.features else read.new_zeros(len(read), 0))
        scores = label_probabilities(graph.y, logits.objects).gather(1, labels[:, None])[:, 0]
        scores = scores if graph.naming.objectness is None else scores * graph.naming.objectness
        x = graph.x if question.features else graph.x[:, :0]
        return Beliefs(graph.ptr, graph.unit_boxes, labels, scores, pairs, predicates, x, torch.cat(pair_features))

    def _objects(self, inputs: Inputs) -> tuple[Regions, Tensor, Tensor]:
        """The batch with its normalised map and pooled objects, the head's logits, and those of objectness."""
        graph, extent = copy.copy(inputs), inputs.map_extent if self.settings.pad_images else None
        graph.feature_map = self.norm(inputs.feature_map, inputs.unit_boxes, inputs.ptr, extent)
        graph.x, graph.appearance = self.regions.nodes(graph.feature_map, graph)
        head = self.object_head(graph.x)
        graph.head_logits, graph.naming = head.detach(), Naming()
        prior = inputs.detector_score.nan_to_num(1).logit(eps=1e-4)
        return graph, head, prior + self.objectness(torch.cat([graph.x, prior[:, None]], dim=1))[:, 0]

    def _surviving(self, graph: Regions, objectness: Tensor) -> Regions:
        """The detections that per-class NMS keeps, with the features that they have."""
        scores = graph.head_logits.softmax(dim=1) * objectness[:, None]
        kept = surviving_boxes(scores, graph.unit_boxes, graph.batch, most=self.settings.detections)
        names = "unit_boxes", "map_boxes", "y", "detector_score", "x", "appearance", "head_logits"
        nodes, images = {name: graph[name][kept] for name in names}, {"feature_map": graph.feature_map}
        chosen = collated(Regions, pointers(kept.long())[graph.ptr], graph.edge_index, nodes=nodes, images=images)
        chosen.naming = Naming(objectness[kept])
        return chosen

    def _with_edges(self, graph: Regions) -> Regions:
        parts = [graph] if self.training else _chunks(graph, self.patches_per_chunk)
        pooled = [self.model.read_edges(self.regions.edges(graph.feature_map, part)) for part in parts]
        return copy.copy(graph).update({"edge_attr": torch.cat(pooled)})


def _chunks(graph: Regions, size: int) -> Iterator[Regions]:
    yield from [graph] if graph.num_edges <= size else map(graph.with_pairs, graph.edge_index.split(size, dim=1))
