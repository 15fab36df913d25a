"""The two-stage network: map → norm → RoI pooling → shared object head → model."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot, pad

from graphs.core.segments import pointers
from graphs.core.vocabulary import UNLABELLED
from sgg.data.inputs import Inputs, all_pairs
from sgg.data.knowledge import Knowledge
from sgg.data.names import Names
from sgg.data.regions import Naming, Regions
from sgg.data.targets import IMPOSSIBLE, Losses, Targets
from sgg.layers.averages import averaging
from sgg.layers.naming import final_labels, label_probabilities, surviving_boxes
from sgg.layers.regions import RegionEncoder
from sgg.networks.interface import Beliefs, Network, Question
from sgg.networks.relation_model import Logits, RelationModel
from sgg.settings.settings import Settings
from sgg.transforms import MapNorm

_CHUNK_VALUES = 2**25  # bounds the widest tensor of a chunk of pairs, at 128 MB
_HELD_VALUES = 330_000_000  # bounds the predicate logits of all pairs, at 1.3 GB


_LABEL_WEIGHT = 1.0  # on the logit of a detector's own class; more would let its "person" overrule the run's "man"


class Output(NamedTuple):
    head: Tensor  # [N, classes] logits of the shared object head
    objectness: Tensor  # [N] for detected boxes, the logit of being an object at all
    model: Logits
    inner: dict[str, Any] = {}  # noqa: RUF012 (for a subclass's losses)


class TwoStage(Network):
    """A subclass says how boxes are named.

    Args:
        channels: Of the maps. With none, the network has no layer that reads pixels.
        matches: Objects also have matched tokens.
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
        self.settings, self._names, self.regions = settings, Names.of(knowledge), None
        self.sees = bool(channels)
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
        # A correction to the detector's own score, which only training on detected boxes moves from zero.
        self.objectness = nn.Linear(settings.node_width + 1, 1)
        for weight in self.objectness.parameters():
            nn.init.zeros_(weight)
        # Patches are far wider than what the model reads, and each chunk of the model repeats its work on objects.
        predicates = 1 + len(knowledge.vocabulary.predicates)
        self.pairs_per_chunk = max(2, _CHUNK_VALUES // max(settings.edge_width, predicates, 1024))
        widest = channels * settings.edge_patch**2 * (1 + settings.spatial_masks)
        self.patches_per_chunk = min(self.pairs_per_chunk, max(2, _CHUNK_VALUES // max(widest, 1)))
        copies = 1 + model.logit_copies * model.pairs_interact
        self.most_pairs = min(self.most_pairs, _HELD_VALUES // (predicates * copies))

    @property
    def declared(self) -> RelationModel:
        return self.model

    def slow_parameters(self) -> Iterable[nn.Parameter]:
        return [*self.regions.node_head.parameters(), *self.regions.edge_head.parameters()] if self.regions else []

    def forward(self, inputs: Inputs) -> Output:
        self._names = self._names.to(inputs.y.device)
        graph, head, inner = self.objects(inputs, self._names)
        return Output(head, self._objectness(graph), self.model(self._with_edges(graph)), inner)

    def losses(self, output: Output, inputs: Inputs, targets: Targets) -> Losses:
        """Knyazev et al. (2021), equations 1 and 2, and the model's own. Only photos teach what objects look like."""
        logits, is_pictured = output.model, inputs.has_photo[inputs.batch]
        guessed = (inputs.y == UNLABELLED) | (not self.model.objects_read_labels)
        edges = targets.predicate_losses(logits.predicates) * (targets.reverse < 0)
        losses: Losses = {
            "head": targets.node_mean(targets.class_losses(output.head), is_pictured),
            "objects": targets.node_mean(targets.class_losses(logits.objects), guessed & is_pictured),
            "predicates": targets.pair_mean(edges, per_relation=self.settings.loss == "dnorm"),
        }
        if self.settings.task == "sgdet":  # true boxes that joined the detections have no score, and no say
            counted, is_object = (~inputs.detector_score.isnan()).float(), (targets.y != UNLABELLED).float()
            total = binary_cross_entropy_with_logits(output.objectness.float(), is_object, counted, reduction="sum")
            losses["objectness"] = total / counted.sum().clamp(min=1)
        return losses | logits.losses | self.model.losses(logits, inputs, targets)

    def beliefs(self, inputs: Inputs, question: Question) -> Beliefs:
        """Pairs go in chunks, which bounds memory and changes no result."""
        names = question.names
        graph, confidence = self.found(inputs, names) if question.finds else (self.objects(inputs, names)[0], None)
        if inputs.plan.are_detected:
            graph = self._surviving(graph)
            confidence = graph.naming.objectness
        pairs, done, pair_features = all_pairs(graph.ptr), 0, []
        predicates = graph.x.new_empty(pairs.size(1), len(names.vocabulary.predicates))
        if not graph.num_nodes:
            return Beliefs(
                graph.ptr, graph.unit_boxes, graph.y, predicates[:, 0], pairs, predicates, *[predicates[:, :0]] * 2
            )
        size = max(pairs.size(1), 1) if self.model.pairs_interact else self.pairs_per_chunk
        for chunk in (self._with_edges(part) for part in _chunks(graph.with_pairs(pairs), size)):
            logits = self.model(chunk)
            labels, effect = final_labels(chunk, logits.objects), logits.predicates
            if question.debias != "none":
                chunk.naming = Naming(chunk.naming.objectness, fixed=labels if question.debias == "tde" else None)
                with averaging(self, "replace"):
                    effect = effect - self.model(chunk).predicates
            for rows in [effect] if len(effect) <= self.pairs_per_chunk else effect.split(self.pairs_per_chunk):
                predicates[done : (done := done + rows.size(0))] = names.probabilities(rows - question.log_weights)
            read = chunk.edge_attr if logits.pair_features is None else logits.pair_features
            pair_features.append(read if question.features else read.new_zeros(len(read), 0))
        scores = label_probabilities(graph.y, logits.objects).gather(1, labels[:, None])[:, 0]
        scores = scores if confidence is None else scores * confidence
        x = graph.x if question.features else graph.x[:, :0]
        return Beliefs(graph.ptr, graph.unit_boxes, labels, scores, pairs, predicates, x, torch.cat(pair_features))

    def objects(self, inputs: Inputs, names: Names) -> tuple[Regions, Tensor, dict[str, Any]]:
        """What `regions_of` gives, with the head's logits; and whatever the subclass's losses need."""
        raise NotImplementedError

    def found(self, inputs: Inputs, names: Names) -> tuple[Regions, Tensor]:
        """Labelled objects that it finds itself, and its confidence in each."""
        raise NotImplementedError

    def regions_of(self, inputs: Inputs, names: Names, match: Callable[[Tensor], Tensor] | None = None) -> Regions:
        """The batch with its normalised maps and pooled objects. `match` pools those maps' matched tokens."""
        graph, plan = copy.copy(inputs), inputs.plan
        graph.naming, graph.names = Naming(), names
        if self.regions is None or not len(plan.pictured_nodes):
            return graph.update(
                {
                    name: inputs.unit_boxes.new_zeros(inputs.num_nodes, width)
                    for name, width in (("x", self.settings.node_width), ("appearance", 1))
                }
            )
        extent = inputs.map_extent[plan.pictured_graphs] if self.settings.pad_images else None
        maps = self.norm(inputs.feature_map, inputs.unit_boxes[plan.pictured_nodes], plan.pictured_ptr, extent)
        graph.feature_map, (graph.x, graph.appearance) = (
            maps,
            self.regions.nodes(maps, graph, match(maps) if match else None),
        )
        return graph

    def with_head(self, graph: Regions, logits: Tensor) -> tuple[Regions, Tensor]:
        """The batch with the head's logits, and those. A name that is not offered, or has no column, is impossible."""
        offered = graph.names.offered
        head = pad(logits, (0, len(offered) - logits.size(1)), value=IMPOSSIBLE).masked_fill(~offered, IMPOSSIBLE)
        graph.head_logits = head.detach()
        return graph, head

    def _objectness(self, graph: Regions) -> Tensor:
        prior = graph.detector_score.nan_to_num(1).logit(eps=1e-4)
        return prior + self.objectness(torch.cat([graph.x, prior[:, None]], dim=1))[:, 0]

    def _surviving(self, graph: Regions) -> Regions:
        """A detector's proposals that per-class NMS keeps, with the features that they have."""
        votes = one_hot(graph.detector_label + 1, 1 + graph.head_logits.size(1))[:, 1:] * graph.names.offered
        logits = graph.head_logits + _LABEL_WEIGHT * votes
        shares = logits.softmax(dim=1)
        objectness = self._objectness(graph).sigmoid()
        kept = surviving_boxes(
            shares * objectness[:, None], graph.unit_boxes, graph.batch, most=self.settings.detections
        )
        nodes = {
            name: graph[name][kept] for name in ("unit_boxes", "map_boxes", "y", "detector_score", "x", "appearance")
        }
        chosen = graph.with_nodes(pointers(kept.long())[graph.ptr], **nodes, head_logits=logits[kept])
        return chosen.update({"naming": Naming(objectness[kept]), "names": graph.names})

    def _with_edges(self, graph: Regions) -> Regions:
        if self.regions is None or not len(graph.plan.pictured_nodes):
            pooled = [self.model.read_edges(graph.x.new_zeros(graph.num_edges, self.settings.edge_width))]
        else:
            parts = [graph] if self.training else _chunks(graph, self.patches_per_chunk)
            pooled = [self.model.read_edges(self.regions.edges(graph.feature_map, part)) for part in parts]
        return copy.copy(graph).update({"edge_attr": torch.cat(pooled)})


def _chunks(graph: Regions, size: int) -> Iterator[Regions]:
    yield from [graph] if graph.num_edges <= size else map(graph.with_pairs, graph.edge_index.split(size, dim=1))
