"""The one way from images to graphs, for `predict`, `evaluate`, validation and the studies."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import UNLABELLED
from graphs.errors import InputError
from perturb.corruptions import Corruption
from sgg.data.inputs import Inputs
from sgg.data.knowledge import Knowledge
from sgg.data.proposals import with_detections
from sgg.features.cached_encoder import CachedEncoder
from sgg.features.encoder import Encoded
from sgg.features.photos import Photo, photos_of
from sgg.layers.averages import averages_of
from sgg.networks.interface import Beliefs, Network, Question
from sgg.prediction.batches import DEFAULT_BATCH_SIZE, encoded_batches
from sgg.prediction.ranking import Prediction
from sgg.settings.choices import Debias, Task

_FREQUENCY_SLOPE = 18  # on Visual Genome, this gives the weights of the authors' code


@dataclass(frozen=True, eq=False)
class Predictor:
    """Runs a network on graphs whose `image_size` is known. It never reads their relations, nor in SGDet their boxes.

    Attributes:
        reweight: x of Knyazev et al., appendix B.4. Each predicate's probability is divided by its frequency to the x.
        debias: Subtract the logits of a counterfactual pass (Tang et al., 2020).
    """

    network: Network
    knowledge: Knowledge
    source: CachedEncoder
    reweight: float = 0
    debias: Debias = "none"

    def __post_init__(self) -> None:
        self.network.declared.require_debias(self.debias)
        if not (math.isfinite(self.reweight) and self.reweight >= 0):
            raise InputError(f"reweight is {self.reweight}; it must be 0 or more, such as 1 or 2")
        if self.debias != "none" and not any(layer.count for layer in averages_of(self.network)):
            raise InputError("--debias needs the means that a model's `Average` layers take at the end of training")

    @property
    def tasks(self) -> tuple[Task, ...]:
        return self.network.declared.tasks

    def uses_detector(self, task: Task) -> bool:
        return task == "sgdet" and not self.network.declared.finds_boxes

    def stream(
        self,
        graphs: GraphSet,
        *,
        task: Task,
        batch_size: int = DEFAULT_BATCH_SIZE,
        corruption: Corruption | None = None,
        features: bool = False,
        photos: Sequence[Photo] | None = None,
        faults: list[str] | None = None,
    ) -> Iterator[Prediction]:
        """One batch after another, in the order of `graphs`. `encoded_batches` explains the last two arguments."""
        self.network.declared.require_task(task)
        batches = encoded_batches(
            graphs.with_objects(graphs.y < UNLABELLED) if task == "sgdet" else graphs,
            photos or photos_of(graphs, corruption),
            self.source,
            batch_size=batch_size,
            most_pairs=self.network.most_pairs,
            propose=self.uses_detector(task),
            faults=faults,
        )
        return (self(part, encoded, task=task, features=features) for part, encoded in batches)

    @torch.no_grad()
    def __call__(self, graphs: GraphSet, encoded: Encoded, *, task: Task, features: bool = False) -> Prediction:
        """Given boxes keep their keys and scores and, in PredCls, their labels."""
        names = self.knowledge.vocabulary
        if task == "sgdet":
            found = encoded.proposals if self.uses_detector(task) else [torch.zeros(0, 5)] * len(graphs)
            graphs = with_detections(graphs, found)
        if task == "sgcls":  # a score goes with its label
            nothing, score = torch.full_like(graphs.y, UNLABELLED), graphs.score.masked_fill(graphs.y != UNLABELLED, 1)
            graphs = replace(graphs, y=nothing, original=nothing, score=score)
        graphs = graphs.without_relations().in_vocabulary(names)
        inputs = Inputs.of(
            graphs,
            self.source.encoder.backbone.framing.extent(graphs.image_size),
            labels=graphs.y.masked_fill(graphs.y >= len(names.objects), UNLABELLED),  # it guesses a stand-in
            pairs=graphs.edge_index,
            detected=task == "sgdet",
        ).with_maps(encoded.maps)
        question = Question(self._log_weights.to(encoded.maps.device), self.debias, features)
        beliefs = Beliefs(*(tensor.cpu() for tensor in self.network.eval().beliefs(inputs, question)))
        if task == "sgdet":
            rows = torch.cat([beliefs.unit_boxes, torch.ones_like(beliefs.scores[:, None])], dim=1)
            graphs = with_detections(graphs, rows.tensor_split(beliefs.ptr[1:-1]))
        is_given = graphs.y != UNLABELLED
        scores = graphs.score.nan_to_num(1) * beliefs.scores.masked_fill(is_given, 1)
        named = replace(graphs, y=torch.where(is_given, graphs.y, beliefs.labels), score=scores)
        return Prediction(named, beliefs.pairs, beliefs.predicates, (beliefs.node_features, beliefs.pair_features))

    @cached_property
    def _log_weights(self) -> Tensor:
        """[1 + predicates] x · log f, which is 0 for "no relation"."""
        seen, predicates = self.knowledge.train_counts, len(self.knowledge.vocabulary.predicates)
        counts = torch.bincount(seen.triplets[:, 1] + 1, seen.counts.float(), minlength=1 + predicates)
        return self.reweight * (_FREQUENCY_SLOPE * counts / counts.sum()).log1p()
