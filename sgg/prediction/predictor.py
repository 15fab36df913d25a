"""The one way from images to graphs, for `predict`, `evaluate`, validation and the studies."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from PIL import Image
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import UNLABELLED, positions, renumber
from graphs.errors import InputError
from perturb.corruptions import Corruption
from sgg.data.inputs import Inputs
from sgg.data.knowledge import Knowledge
from sgg.data.names import Embed, Names
from sgg.data.proposals import with_detections
from sgg.devices import fp32_products
from sgg.features.cached_encoder import CachedEncoder
from sgg.features.encoder import Encoded
from sgg.features.photos import Photo, photos_of
from sgg.layers.averages import averages_of
from sgg.networks.interface import Beliefs, Network, Question
from sgg.prediction.batches import DEFAULT_BATCH_SIZE, encoded_batches
from sgg.prediction.panoramas import are_panoramas, predict_panorama
from sgg.prediction.ranking import Prediction
from sgg.settings.choices import Debias, Task

_MOST_IN_PANORAMA = 100  # detections
_FREQUENCY_SLOPE = 18  # on Visual Genome, this gives the weights of the authors' code


@dataclass(frozen=True, eq=False)
class Predictor:
    """Runs a network on graphs whose `image_size` is known. It never reads their relations, nor in SGDet their boxes.

    Attributes:
        reweight: x of Knyazev et al., appendix B.4. Each predicate's probability is divided by its frequency to the x.
        debias: Subtract the logits of a counterfactual pass (Tang et al., 2020).
        names: Those to choose among. By default the run's own.
        embed: Gives the vectors by which given labels that are new are read. Zeros leave a label to its looks.
        favour_unseen: The factor on the odds of a triplet that training never showed.
    """

    network: Network
    knowledge: Knowledge
    source: CachedEncoder
    reweight: float = 0
    debias: Debias = "none"
    names: Names | None = None
    embed: Embed | None = None
    favour_unseen: float = 1

    def __post_init__(self) -> None:
        self.network.declared.require_debias(self.debias)
        if not (math.isfinite(self.reweight) and self.reweight >= 0):
            raise InputError(f"reweight is {self.reweight}; it must be 0 or more, such as 1 or 2")
        if not 1 <= self.favour_unseen < math.inf:
            raise InputError(f"favour_unseen is {self.favour_unseen:g}; it must be 1 or more, such as 2")
        if self.debias != "none" and not any(layer.count for layer in averages_of(self.network)):
            raise InputError("--debias needs the means that a model's `Average` layers take at the end of training")

    @property
    def tasks(self) -> tuple[Task, ...]:
        """Without a photo to learn from, only an open-vocabulary detector can name objects."""
        tasks = self.network.declared.tasks
        return tasks if self.network.sees or self.source.encoder.reader else ("predcls",)

    def require_task(self, task: Task) -> None:
        self.network.declared.require_task(task)
        if task not in self.tasks:
            raise InputError(
                f"this run has learned from no photo, and its backbone names nothing: it does predcls, not {task}"
            )

    def uses_detector(self, task: Task) -> bool:
        return task == "sgdet" and not self.network.declared.finds_boxes and self.source.encoder.proposes_apart

    def panoramas(self, graphs: GraphSet, photos: Sequence[Photo]) -> set[int]:
        """The rows that `stream` predicts window by window."""
        rows = are_panoramas(graphs, float(self.knowledge.aspect)).nonzero()[:, 0].tolist()
        return {row for row in rows if photos[row].exists and "predcls" in self.tasks}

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
        self.require_task(task)
        photos, is_labelled = (
            photos or photos_of(graphs, corruption),
            task == "predcls" and (graphs.y != UNLABELLED).all(),
        )
        if is_labelled and not self.network.sees:
            photos = [Photo("")] * len(graphs)
        elif not is_labelled:
            self.require_task("sgcls" if task == "predcls" else task)
            for row in (row for row, photo in enumerate(photos) if not photo.exists):
                if task != "predcls" or (graphs.y[slice(*graphs.node_ptr[row : row + 2])] == UNLABELLED).any():
                    raise InputError(
                        f"{graphs.place(row)}: names no image, so only predcls can be done, with every label given"
                    )
        graphs = graphs.with_objects(graphs.y < UNLABELLED) if task == "sgdet" else graphs
        batches = encoded_batches(
            graphs,
            photos,
            self.source,
            batch_size=batch_size,
            most_pairs=self.network.most_pairs,
            propose=self.uses_detector(task),
            faults=faults,
            alone=self.panoramas(graphs, photos),
        )

        def in_memory(part: GraphSet, picture: Image.Image, task: Task) -> Prediction:
            return self(
                part,
                self.source([Photo("", picture=picture, recurs=True)], propose=self.uses_detector(task)),
                task=task,
                features=features,
            )

        return (
            self(part, seen, task=task, features=features)
            if isinstance(seen, Encoded)
            else predict_panorama(part, seen, task, in_memory, most=_MOST_IN_PANORAMA)
            for part, seen in batches
        )

    @torch.no_grad()
    def __call__(self, graphs: GraphSet, encoded: Encoded, *, task: Task, features: bool = False) -> Prediction:
        """Given boxes keep their keys and scores and, in PredCls, their labels."""
        finds = task == "sgdet" and not self.uses_detector(task)
        names, detected, encoder = self.names_to_find if finds else self._names, None, self.source.encoder
        if self.uses_detector(task):
            graphs, theirs = with_detections(graphs, encoded.proposals), getattr(encoder.detector, "classes", ())
            detected = renumber(torch.cat(encoded.proposals)[:, 5].long(), positions(theirs, names.vocabulary.objects))
        elif task == "sgdet":
            graphs = with_detections(graphs, [torch.zeros(0, 5)] * len(graphs))
        elif task == "sgcls":  # a score goes with its label
            nothing, score = torch.full_like(graphs.y, UNLABELLED), graphs.score.masked_fill(graphs.y != UNLABELLED, 1)
            graphs = replace(graphs.relabelled(nothing, nothing), score=score)
        names, reading, read_as = self._read(names, graphs.vocabulary.objects if task == "predcls" else ())
        graphs = graphs.without_relations().in_vocabulary(reading.vocabulary)
        extent, labels = encoder.backbone.framing.extent(graphs.image_size), renumber(graphs.y, read_as)
        inputs = Inputs.of(graphs, extent, labels=labels, has_photo=encoded.has_photo, detected=detected)
        inputs = inputs.with_maps(encoded.maps, encoded.tokens)
        question = Question(
            names.to(encoder.device), self._log_weights.to(encoder.device), finds, self.debias, features
        )
        with fp32_products(encoder.device, tf32=encoder.backbone.runtime != "fp32"):
            beliefs = Beliefs(*(tensor.cpu() for tensor in self.network.eval().beliefs(inputs, question)))
        if task == "sgdet":
            rows = torch.cat([beliefs.unit_boxes, torch.ones_like(beliefs.scores[:, None])], dim=1)
            graphs = with_detections(graphs, rows.tensor_split(beliefs.ptr[1:-1]))
        is_given = graphs.y != UNLABELLED
        scores = graphs.score.nan_to_num(1) * beliefs.scores.masked_fill(is_given, 1)
        named = replace(graphs, y=torch.where(is_given, graphs.y, beliefs.labels), score=scores)
        found = Prediction(named, beliefs.pairs, beliefs.predicates, (beliefs.node_features, beliefs.pair_features))
        return found.favouring_unseen(self.knowledge.train_counts, self.favour_unseen)

    def _read(self, names: Names, labels: Sequence[str]) -> tuple[Names, Names, Tensor]:
        """The names that the network gets; those with the `labels` that are given; and as which each is read."""
        known, embed = len(names.vectors), self.embed or (lambda new: torch.zeros(len(new), names.vectors.size(1)))
        reading, is_open = names.reading(labels, embed), self.network.declared.reads_names
        new = reading.vectors[known:]
        stand_ins = known + torch.arange(len(new)) if is_open else (new @ names.vectors.T).argmax(dim=1)
        return (
            reading if is_open else names,
            reading,
            torch.cat([torch.arange(known), stand_ins.masked_fill(~new.any(dim=1), UNLABELLED)]),
        )

    @cached_property
    def names_to_find(self) -> Names:
        """For bare photos. In a user's list, new classes lean on their synonyms among the run's."""
        names, encoder = self._names, self.source.encoder
        if not (names.is_narrowed and encoder.reader):
            return names
        return names.with_synonyms(encoder.reader.queries(names.vocabulary.objects), len(self.knowledge.vectors))

    @cached_property
    def _names(self) -> Names:
        return self.names or Names.of(self.knowledge)

    @cached_property
    def _log_weights(self) -> Tensor:
        """[1 + predicates] x · log f, which is 0 for "no relation"."""
        seen, predicates = self.knowledge.train_counts, len(self.knowledge.vocabulary.predicates)
        counts = torch.bincount(seen.triplets[:, 1] + 1, seen.counts.float(), minlength=1 + predicates)
        return self.reweight * (_FREQUENCY_SLOPE * counts / counts.sum()).log1p()
