"""From one batch of encoded photos to a `Prediction`. stream.py feeds it the batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import UNLABELLED, positions, renumber
from graphs.errors import InputError
from sgg.data.inputs import Inputs
from sgg.data.knowledge import Knowledge
from sgg.data.names import Embed, Names
from sgg.data.proposals import with_detections
from sgg.devices import fp32_products
from sgg.features.cached_encoder import CachedEncoder
from sgg.features.encoder import Encoded, Encoder
from sgg.features.extractor import NETWORK_LOCK, Output
from sgg.judge.judge import Judge
from sgg.judge.scene import Scene, objects_of
from sgg.layers.averages import averages_of
from sgg.networks.interface import Beliefs, Network, Question
from sgg.prediction.ranking import PROBABILITY, Prediction
from sgg.prediction.tasks import Given
from sgg.settings.choices import Debias, Task

_FREQUENCY_SLOPE = 18  # with it, Visual Genome gets the weights that the code of Knyazev et al. gives it


class _Believed(NamedTuple):
    """The result of one pass of the network."""

    graphs: GraphSet  # with every object named, and without relations
    was_named: Tensor  # [N] by the network, and not by whoever gave the graphs
    names: Names  # whose classes are those of `graphs`
    beliefs: Beliefs


@dataclass(frozen=True, eq=False)
class Predictor:
    """A trained network with its encoder, and the options that change what it predicts.

    Attributes:
        source: The encoder, behind its cache.
        reweight: x of Knyazev et al., appendix B.4. Each predicate's probability is divided by
            (1 + 18 · its share of the training relations)^x.
        debias: Subtract the logits of a counterfactual pass (Tang et al., 2020).
        chosen_names: A user's or a dataset's names to choose among, in place of the run's own.
        embed: Gives the word vectors of given labels that the run does not know. A label without a vector is
            hidden from the network, which then names that object from the photo, and relates it under that name.
        favour_unseen: The factor on the odds of a triplet that training never showed.
        judge: Gives probabilities. It changes no score.
    """

    network: Network
    knowledge: Knowledge
    source: CachedEncoder
    reweight: float = 0
    debias: Debias = "none"
    chosen_names: Names | None = None
    embed: Embed | None = None
    favour_unseen: float = 1
    judge: Judge | None = None

    def __post_init__(self) -> None:
        self.network.declared.require_debias(self.debias)
        if not (math.isfinite(self.reweight) and self.reweight >= 0):
            raise InputError(f"reweight is {self.reweight}; it must be 0 or more, such as 1 or 2")
        if not 1 <= self.favour_unseen < math.inf:
            raise InputError(f"favour_unseen is {self.favour_unseen:g}; it must be 1 or more, such as 2")
        if self.debias != "none" and not any(layer.count for layer in averages_of(self.network)):
            raise InputError("--debias needs the means that a model's `Average` layers take at the end of training")

    def __call__(
        self, graphs: GraphSet, encoded: Encoded, *, task: Task, features: bool = False, probabilities: bool = False
    ) -> Prediction:
        """Predict for graphs whose `image_size` is known. Given boxes keep their scores and other columns.

        Args:
            encoded: The graphs' photos, with the `extra_outputs` of the task.
            features: Also give a vector for each object and each pair.
            probabilities: Also have the judge, if there is one, stand ready for `Prediction.with_probabilities`.
        """
        named, was_named, names, beliefs = self._believe(graphs, encoded, self.given(task), features)
        features_of_rows = (beliefs.node_features, beliefs.pair_features)
        prediction = Prediction(named, beliefs.pairs, beliefs.predicates, features_of_rows, given=graphs)
        prediction = prediction.favouring_unseen(self.knowledge.train_counts, self.favour_unseen)
        if not probabilities or self.judge is None:
            return prediction

        token_width = self.judge.shape.token_width
        if self._changes_beliefs:
            scene = self.scene(named, encoded, token_width=token_width)
        else:
            scene = self._scene(named, names, beliefs, encoded, token_width)
        named = replace(named, object_columns=named.object_columns.without_keys(PROBABILITY))  # an earlier run's
        if was_named.any():
            # A judge that reads no pixels knows nothing about names, so there the run's confidence has to do.
            right = self.judge.names(scene.objects) if token_width else named.score
            named = named.with_columns(objects={PROBABILITY: right.masked_fill(~was_named, torch.nan)})
        return replace(prediction, graphs=named, judge=partial(self.judge.claim_probabilities, scene))

    def scene(self, graphs: GraphSet, encoded: Encoded, *, token_width: int) -> Scene:
        """What a judge reads about labelled graphs. The beliefs are those of the network as it was trained."""
        plain = replace(self, reweight=0, debias="none", chosen_names=None) if self._changes_beliefs else self
        named, _, names, beliefs = plain._believe(graphs, encoded, self.given("predcls"), features=False)
        return self._scene(named, names, beliefs, encoded, token_width)

    @property
    def encoder(self) -> Encoder:
        return self.source.encoder

    @property
    def tasks(self) -> tuple[Task, ...]:
        """Those that it can do. A run that has learned from no photo names objects only by a detector's own scores."""
        if self.network.sees or self.encoder.yields("cell_boxes"):
            return self.network.declared.tasks
        return ("predcls",)

    def require_task(self, task: Task) -> None:
        self.network.declared.require_task(task)
        if task not in self.tasks:
            raise InputError(
                f"this run has learned from no photo, and its backbone names nothing: it does predcls, not {task}"
            )

    def given(self, task: Task) -> Given:
        """Where this task's boxes come from: the graphs, a closed detector, or the network, which reads OWL's cells."""
        if task != "sgdet":
            return Given(boxes="graphs", labels=task == "predcls")
        takes_proposals = self.encoder.yields("proposals") and not self.network.declared.finds_boxes
        return Given(boxes="detector" if takes_proposals else "network", labels=False)

    def extra_outputs(self, task: Task, *, probabilities: bool = False) -> list[Output]:
        """What the task and the judge need of the encoder, besides the map and the cells' boxes."""
        outputs: list[Output] = []
        if self.given(task).boxes == "detector":
            outputs.append("proposals")
        if probabilities and self.judge and self.judge.shape.token_width:
            outputs.append("hidden")
        return outputs

    @cached_property
    def names(self) -> Names:
        """The names that it chooses among."""
        return self.chosen_names or Names.of(self.knowledge)

    @cached_property
    def names_to_find(self) -> Names:
        """`names`, for finding boxes. There, the classes of a user's short list borrow their synonyms' logits."""
        detector = self.encoder.open_detector
        if detector is None or not self.names.is_narrowed:
            return self.names
        queries = detector.queries(self.names.vocabulary.objects)
        return self.names.with_synonyms(queries, trained=len(self.knowledge.vectors))

    def question(self, names: Names, *, finds: bool, features: bool = False) -> Question:
        """What to ask of the network, on its device."""
        device = self.encoder.device
        return Question(names.to(device), self._log_weights.to(device), finds, self.debias, features)

    @torch.no_grad()
    def _believe(self, graphs: GraphSet, encoded: Encoded, given: Given, features: bool) -> _Believed:
        graphs = given.objects_of(graphs)
        names = self.names_to_find if given.boxes == "network" else self.names
        detector_labels = None
        if given.boxes == "detector":
            graphs = with_detections(graphs, encoded.proposals)
            detector_labels = self._detector_labels(encoded.proposals, names)
        graphs, names, labels = self._read_labels(graphs, names, given)

        extent = self.encoder.extent(graphs.image_size)
        inputs = Inputs.of(graphs, extent, labels=labels, has_photo=encoded.has_photo, detector_labels=detector_labels)
        inputs = inputs.with_maps(encoded.maps, encoded.cell_boxes)
        beliefs = self._ask(inputs, self.question(names, finds=given.boxes == "network", features=features))

        if given.boxes != "graphs":
            graphs = _with_found_boxes(graphs, beliefs)
        return _Believed(_with_names(graphs, beliefs), graphs.y == UNLABELLED, names, beliefs)

    @property
    def _changes_beliefs(self) -> bool:
        """Whether its predicates' probabilities are other than those that the judge has learned to read."""
        return self.reweight > 0 or self.debias != "none" or self.names.predicate_mix is not None

    def _scene(self, graphs: GraphSet, names: Names, beliefs: Beliefs, encoded: Encoded, token_width: int) -> Scene:
        objects = objects_of(graphs, names.vectors, encoded, self.encoder, token_width=token_width)
        return Scene(graphs, objects, beliefs.pairs, beliefs.predicates, self.knowledge.own.predicates)

    def _ask(self, inputs: Inputs, question: Question) -> Beliefs:
        """Run the network, and bring its answer to the CPU."""
        with NETWORK_LOCK, fp32_products(self.encoder.device, tf32=self.encoder.backbone.runtime != "fp32"):
            beliefs = self.network.eval().beliefs(inputs, question)
        return Beliefs._make(tensor.cpu() for tensor in beliefs)

    def _detector_labels(self, proposals: Sequence[Tensor], names: Names) -> Tensor:
        """[K] each proposal's class among `names`, or `UNLABELLED` if they lack the detector's name for it."""
        detector_classes = torch.cat(list(proposals))[:, 5].long()
        return renumber(detector_classes, positions(self.encoder.detector.classes, names.vocabulary.objects))

    def _read_labels(self, graphs: GraphSet, names: Names, given: Given) -> tuple[GraphSet, Names, Tensor]:
        """Make the given labels readable to the network, also those that it has never seen.

        Returns:
            The graphs, numbered in a vocabulary that starts with the classes of `names`; the names for the network; and
            [N] the label under which it reads each object.
        """
        known = len(names.vectors)
        extended = names.with_labels(graphs.vocabulary.objects if given.labels else (), self.embed or self._no_vectors)
        new_vectors = extended.vectors[known:]
        if self.network.declared.reads_names:
            names = extended
            new_labels = known + torch.arange(len(new_vectors))
        else:  # its classes are fixed, so the nearest of them stands in
            new_labels = (new_vectors @ names.vectors.T).argmax(dim=1)
        new_labels = new_labels.masked_fill(~new_vectors.any(dim=1), UNLABELLED)

        graphs = graphs.in_vocabulary(extended.vocabulary)
        return graphs, names, renumber(graphs.y, torch.cat([torch.arange(known), new_labels]))

    def _no_vectors(self, labels: Sequence[str]) -> Tensor:
        return torch.zeros(len(labels), self.knowledge.vectors.size(1))

    @cached_property
    def _log_weights(self) -> Tensor:
        """[1 + predicates] what `reweight` takes off the logits. "No relation" loses nothing."""
        counts = self.knowledge.train_counts
        columns = 1 + len(self.knowledge.vocabulary.predicates)
        uses = torch.bincount(counts.triplets[:, 1] + 1, counts.counts.float(), minlength=columns)
        return self.reweight * (_FREQUENCY_SLOPE * uses / uses.sum()).log1p()


def _with_found_boxes(graphs: GraphSet, beliefs: Beliefs) -> GraphSet:
    """The graphs with the boxes that the network chose, in pixels. Their scores are 1 until `_with_names` sets them."""
    boxes_and_scores = torch.cat([beliefs.unit_boxes, torch.ones_like(beliefs.scores[:, None])], dim=1)
    return with_detections(graphs, boxes_and_scores.tensor_split(beliefs.ptr[1:-1]))


def _with_names(graphs: GraphSet, beliefs: Beliefs) -> GraphSet:
    """Name the objects that have no label, and multiply their scores by the network's confidence."""
    has_label = graphs.y != UNLABELLED
    labels = torch.where(has_label, graphs.y, beliefs.labels)
    scores = graphs.score.nan_to_num(1) * beliefs.scores.masked_fill(has_label, 1)
    return replace(graphs, y=labels, score=scores)
