"""Running a network on images, for any task."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from torch import Tensor
from torch_geometric.data import Batch

from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import UNLABELLED, positions, renumber
from graphs.errors import InputError
from perturb.corruptions import Corruption
from sgg.data.inputs import MAX_OBJECTS, all_pairs, network_input
from sgg.data.knowledge import Knowledge
from sgg.devices import loaded_ahead
from sgg.features.detector import MAX_PROPOSALS, Detector, with_detections
from sgg.features.maps import Fetched, MapSource
from sgg.features.photos import Photo, photos_of
from sgg.layers.averages import averages_of, averaging
from sgg.layers.naming import final_labels, label_probabilities, surviving_boxes
from sgg.models.egtr.model import Egtr
from sgg.networks.beliefs import Beliefs
from sgg.networks.two_stage import Network, Output
from sgg.settings.choices import Debias, Task, require_choice
from sgg.settings.settings import Settings

DEFAULT_BATCH_SIZE = 8
_FREQUENCY_SLOPE = 18  # on Visual Genome, this gives the weights of the authors' code


@dataclass(frozen=True, eq=False)
class Predictor:
    """Runs a network on graphs whose `image_size` is known. It never reads their relations, nor in SGDet their boxes.

    Attributes:
        reweight: x of Knyazev et al., appendix B.4. Each predicate's probability is divided by its frequency to the x.
        debias: Subtract the logits of a counterfactual pass (Tang et al., 2020).
    """

    network: Network | Egtr
    settings: Settings
    knowledge: Knowledge
    maps: MapSource
    detector: Detector
    reweight: float = 0
    debias: Debias = "none"

    def __post_init__(self) -> None:
        require_choice("debias", self.debias, Debias)
        if not (math.isfinite(self.reweight) and self.reweight >= 0):
            raise InputError(f"reweight is {self.reweight}; it must be 0 or more, such as 1 or 2")
        averages = averages_of(self.network)
        if self.debias != "none" and not averages:
            raise InputError(f"{self.settings.model} has no context whose effect --debias could take out")
        if self.debias != "none" and not any(layer.count for layer in averages):
            raise InputError("--debias needs the means that training takes at its end; `train --resume` finishes it")

    @property
    def tasks(self) -> tuple[Task, ...]:
        return ("sgdet",) if isinstance(self.network, Egtr) else ("sgcls", "predcls", "sgdet")

    def require_task(self, task: Task) -> None:
        require_choice("task", task, Task)
        if task not in self.tasks:
            raise InputError(f"EGTR finds its own boxes and takes none, so its one task is sgdet, not {task}")

    def stream(
        self,
        graphs: GraphSet,
        *,
        task: Task,
        batch_size: int = DEFAULT_BATCH_SIZE,
        corruption: Corruption | None = None,
        features: bool = False,
    ) -> Iterator[Beliefs]:
        """The beliefs of one batch after another, in the order of `graphs`."""
        for part, photos, maps in batches_with_maps(graphs, self.maps, batch_size, corruption, detects=task == "sgdet"):
            yield self(part, maps, task=task, detections=self.detections(photos, task), features=features)

    def uses_detector(self, task: Task) -> bool:
        return task == "sgdet" and not isinstance(self.network, Egtr)

    def detections(self, photos: Sequence[Photo], task: Task) -> list[Tensor]:
        """What the detector finds in each photo, if the task needs that."""
        wanted = photos if self.uses_detector(task) else []
        return [self.detector.cached(photo, self.maps.device) for photo in wanted]

    @torch.no_grad()
    def __call__(
        self, graphs: GraphSet, maps: Tensor, *, task: Task, detections: Sequence[Tensor] = (), features: bool = False
    ) -> Beliefs:
        """In PredCls, an object without a label that the run knows is named as in SGCls."""
        self.require_task(task)
        network, vocabulary = self.network.eval(), self.knowledge.vocabulary
        if isinstance(network, Egtr):
            return self._one_stage(network, graphs, maps, features)
        if task == "sgdet":
            graphs = self._surviving(network, with_detections(graphs, detections), maps)
        labels = renumber(graphs.y, positions(graphs.vocabulary.objects, vocabulary.objects))
        given = labels if task == "predcls" else torch.full_like(labels, UNLABELLED)
        pairs = all_pairs(graphs.node_ptr)
        if not len(given):
            nothing = torch.zeros(0, len(vocabulary.predicates))
            return Beliefs(self._named(graphs, given, torch.ones(0)), pairs, nothing, (nothing[:, :0],) * 2)

        graph = self._input(graphs, maps, given, pairs, detected=task == "sgdet")
        output: Output = network(graph, features=features)
        scores = label_probabilities(graph.y, output.objects)
        if output.objectness is not None:
            graph.objectness = output.objectness.sigmoid()
            scores = scores * graph.objectness[:, None]
        labels, logits = final_labels(graph, output.objects), output.predicates
        if self.debias != "none":
            with averaging(network, "replace"):
                counterfactual = network(graph.update({"kept_labels": labels} if self.debias == "tde" else {}))
            logits = logits - counterfactual.predicates
        predicates = (logits - self._log_weights.to(logits.device)).softmax(dim=1)[:, 1:]
        named = self._named(graphs, labels.cpu(), scores.gather(1, labels[:, None])[:, 0].cpu())
        kept = output.features and (output.features[0].cpu(), output.features[1].cpu())
        return Beliefs(named, pairs, predicates.cpu(), kept)

    def _one_stage(self, network: Egtr, graphs: GraphSet, maps: Tensor, features: bool) -> Beliefs:
        scene = network(Batch(feature_map=maps))
        scores, labels = scene.objects.softmax(dim=2)[..., :-1].cpu().max(dim=2)
        graphs = with_detections(graphs, torch.cat([scene.boxes.cpu().clamp(0, 1), scores[..., None]], dim=2).unbind())
        pairs, queries = all_pairs(graphs.node_ptr), scores.size(1)
        entries = (pairs[0] // queries, *(pairs % queries))
        related = scene.predicates[entries].sigmoid() * scene.connectivity[entries].sigmoid()[:, None]
        kept = (scene.node_features.flatten(0, 1).cpu(), scene.pair_features[entries].cpu()) if features else None
        named = self._named(graphs, labels.flatten(), scores.flatten())
        return Beliefs(named, pairs, related.cpu() / self._log_weights[1:].exp(), kept)

    def _surviving(self, network: Network, proposals: GraphSet, maps: Tensor) -> GraphSet:
        if not len(proposals.y):
            return proposals
        graph = self._input(proposals, maps, proposals.y, proposals.edge_index, detected=True)
        scores, most = network.class_scores(graph).cpu(), self.settings.detections
        return proposals.with_objects(surviving_boxes(scores, proposals.boxes, proposals.node_graph, most=most))

    def _input(self, graphs: GraphSet, maps: Tensor, given: Tensor, pairs: Tensor, *, detected: bool) -> Batch:
        graph = network_input(graphs, given_labels=given, pairs=pairs, framing=self.maps.backbone.framing)
        graph.update({"feature_map": maps, "detector_score": graphs.score if detected else None})
        return graph.to(maps.device, non_blocking=True)

    def _named(self, graphs: GraphSet, labels: Tensor, scores: Tensor) -> GraphSet:
        objects = graphs.with_new_objects(graphs.node_ptr.diff(), graphs.boxes, score=scores)
        return replace(objects, vocabulary=self.knowledge.vocabulary, y=labels)

    @cached_property
    def _log_weights(self) -> Tensor:
        """[1 + predicates] x · log f, which is 0 for "no relation"."""
        seen, predicates = self.knowledge.train_counts, len(self.knowledge.vocabulary.predicates)
        counts = torch.bincount(seen.triplets[:, 1] + 1, seen.counts.float(), minlength=1 + predicates)
        return self.reweight * (_FREQUENCY_SLOPE * counts / counts.sum()).log1p()


def batches_with_maps(
    graphs: GraphSet, maps: MapSource, batch_size: int, corruption: Corruption | None, *, detects: bool
) -> Iterator[tuple[GraphSet, list[Photo], Tensor]]:
    """At most `batch_size` graphs at a time, with no more pairs than one graph at the limit of objects has."""
    batches, start, pairs = [], 0, 0
    for row, size in enumerate(graphs.node_ptr.diff().clamp(min=MAX_PROPOSALS * detects).tolist()):
        if row > start and (row - start == batch_size or pairs + size**2 > MAX_OBJECTS**2):
            batches.append(range(start, row))
            start, pairs = row, 0
        pairs += size**2
    batches += [range(start, len(graphs))] * bool(len(graphs))
    photos = photos_of(graphs, corruption)
    for rows, fetched in zip(batches, loaded_ahead(partial(_fetch, photos, maps), batches, maps.device), strict=True):
        yield graphs.select(rows), photos[rows.start : rows.stop], maps.complete(fetched)


def _fetch(photos: list[Photo], maps: MapSource, rows: range) -> list[Fetched]:
    return maps.fetch(photos[rows.start : rows.stop])
