"""A trained run, ready to predict."""

import copy
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property, lru_cache, partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from graphs.core.graph_set import GraphSet
from graphs.core.triplets import TripletCounts
from graphs.core.vocabulary import Vocabulary
from graphs.datasets.fingerprints import Fingerprints
from graphs.errors import InputError
from graphs.formats.table import recognise
from graphs.images.reading import with_image_sizes
from graphs.support.console import note, progress, some
from perturb.corruptions import Corruption
from perturb.oracle import UPPER_BOUND
from sgg.data.names import Names
from sgg.devices import pick_device
from sgg.evaluation.diagnosis import Diagnosis
from sgg.evaluation.evaluate import REPORT, evaluate
from sgg.evaluation.leaks import SEEN, marked, unseen
from sgg.evaluation.recall import Scores
from sgg.features.cached_encoder import CachedEncoder
from sgg.networks.building import build_network
from sgg.prediction.batches import DEFAULT_BATCH_SIZE
from sgg.prediction.calls import predict_images
from sgg.prediction.predicted import Request
from sgg.prediction.predictor import Predictor
from sgg.prediction.ranking import DEFAULT_TOP, Cut, Prediction
from sgg.prediction.sources import chosen_task
from sgg.prediction.sure import DEFAULT_THRESHOLD
from sgg.runs.folder import RunFolder
from sgg.runs.tensors import rebuilt
from sgg.settings.choices import Debias, Device, NameSource, Protocol, Task, require_choice
from sgg.settings.model_table import model_class
from sgg.settings.settings import LOCAL

if TYPE_CHECKING:
    from lightning_fabric import Fabric

_FROM_VISUAL_GENOME = ("Visual Genome", "VG150", "GQA", "GQA200", "PSG")


def load(
    path: Path | str,
    *,
    device: Device | torch.device = "auto",
    detector: Path | str | None = None,
    reweight: float = 0,
    favour_unseen: float = 1,
    debias: Debias = "none",
    model: type | None = None,
    vectors: str | None = None,
) -> "Run":
    """Open a folder that `train` wrote, or "starter". It needs no dataset, and unpickles nothing.

    Args:
        detector: For SGDet, another than the run's own: a Hugging Face name, or a folder of `train-detector`.
        reweight: Favour rare predicates, the more the higher: 1 to 3 are usual.
        favour_unseen: Multiply the odds of each triplet that training never showed: 2 or 3 are usual.
        debias: Take out of each prediction what the model would say without looking (TDE or TE).
        model: The class of a run of your own model. A run never imports code itself.
        vectors: For new names, the file of word vectors that the run was trained with, if it was a file.
    """
    device = device if isinstance(device, torch.device) else pick_device(device)
    return Run(
        RunFolder.find(path),
        device,
        detector=detector,
        reweight=reweight,
        favour_unseen=favour_unseen,
        debias=debias,
        model=model,
        vectors=vectors,
    )


class Run:
    """Made by `load`.

    Attributes:
        settings: What it was trained with.
        vocabulary: The names that it can predict.
    """

    def __init__(
        self,
        folder: RunFolder,
        device: torch.device,
        *,
        detector: Path | str | None,
        reweight: float,
        favour_unseen: float,
        debias: Debias,
        model: type | None,
        vectors: str | None,
    ) -> None:
        self.folder, self.description = folder, folder.description()
        self.settings, self.vocabulary = self.description.settings, self.description.vocabulary
        self.knowledge = folder.knowledge(self.description)
        kind, encoder = model_class(self.settings.model, model), folder.encoder(self.description, device)
        channels = self.description.map_shape[0]
        build = partial(build_network, kind, self.settings, self.knowledge, encoder, channels=channels)
        network = rebuilt(build, folder.trained_weights(), folder.weights)
        if (epochs := len(folder.history())) < self.settings.epochs:
            note(f"{folder.path} has finished {epochs} of {self.settings.epochs} epochs; `train --resume` goes on")
        if self.description.saw_test_labels:
            note(f"{folder.path}: {UPPER_BOUND}")
        if detector and network.declared.finds_boxes:
            raise InputError(
                f"{folder.path} has the model {self.settings.model}, which is its own detector and takes no other"
            )
        if detector:
            encoder = encoder.with_detector(
                str(detector),
                side=min(self.settings.detector_side, 480) if encoder.reader else self.settings.detector_side,
            )
        self._thresholds = self.description.inherited_thresholds | folder.thresholds()
        self._vectors, self._variants = vectors or self.settings.vectors, dict[Any, Run]()
        self._embedded = lru_cache(16)(partial(self.knowledge.embedded, source=self._vectors))
        self.predictor = Predictor(
            network.to(device),
            self.knowledge,
            CachedEncoder(encoder),
            reweight,
            debias,
            embed=self._meanings,
            favour_unseen=favour_unseen,
        )

    def with_names(self, classes: Sequence[str] | None = None, predicates: Sequence[str] | None = None) -> "Run":
        """This run, choosing among these names, whether it has seen them or not."""
        if classes is None and predicates is None:
            return self
        if not self.predictor.network.declared.reads_names:
            raise InputError(
                f"{self.folder.path} has the model {self.settings.model}, whose names are fixed, unlike the default's"
            )
        key = repr(
            [
                None if given is None else given if isinstance(given, str) else list(given)
                for given in (classes, predicates)
            ]
        )
        if key not in self._variants:
            names = self.predictor.names or Names.of(self.knowledge)
            names = names if classes is None else names.with_classes(classes, self.vectors_of)
            names = (
                names
                if predicates is None
                else names.with_predicates(
                    predicates, self.knowledge, self.vectors_of, self.predictor.network.declared.substitutes()
                )
            )
            if (
                new := names.vocabulary.objects[len(self.knowledge.vectors) :]
            ) and not self.predictor.source.encoder.reader:
                raise InputError(f"{self.folder.path} has no open-vocabulary detector, so it cannot find {some(new)}")
            variant, offered = copy.copy(self), compress(names.vocabulary.objects, names.offered.tolist())
            variant.predictor, variant._variants = replace(self.predictor, names=names), {}
            variant.vocabulary = Vocabulary(tuple(offered), names.vocabulary.predicates)
            self._variants = {key: variant}  # a loop over photos asks for the same names again
        return self._variants[key]

    def vectors_of(self, names: Sequence[str]) -> torch.Tensor:
        """[names, D] in the run's space of word vectors."""
        return self._embedded(tuple(names))

    def _meanings(self, names: Sequence[str]) -> torch.Tensor:
        """Without the file of its word vectors, a run goes by the looks of an object whose label is new."""
        if self._vectors.startswith(LOCAL):
            return torch.zeros(len(names), self.knowledge.vectors.size(1))
        return self.vectors_of(names)

    def predict(
        self,
        image: Any,
        *,
        boxes: Any = None,
        labels: Any = None,
        scores: Any = None,
        classes: Sequence[str] | None = None,
        predicates: Sequence[str] | None = None,
        threshold: float | None = None,
        top: int = DEFAULT_TOP,
        unconstrained: bool = False,
        features: bool = False,
    ) -> Any:
        """An image's `PredictedGraph`. Its objects keep the order and pixels of `boxes`; its relations come best first.

        Args:
            image: A path, a file's bytes, a PIL image, or an array or tensor in RGB order: [H, W, 3] or [3, H, W], of
                uint8 or of floats from 0 to 1. A list gives a list, and takes `boxes`, `labels` and `scores` by image.
            boxes: A list, array or tensor of left, top, right, bottom, in pixels of the image as a viewer shows it.
                Without them, the detector finds the objects.
            labels: The objects' names, for PredCls. The run names those that are `None`.
            scores: Your confidence in each box, which weighs in the ranking.
            classes: The names to choose among for objects, in place of the run's own; see `with_names`.
            predicates: The same for relations.
            threshold: Keep the relations whose triplet score reaches this. `sure()` then goes by it too.
            top: The most relations to give.
            unconstrained: Allow several predicates for one pair.
            features: Add `x` and `edge_attr`, with one row for each object and each relation.
        """
        run, request = self.with_names(classes, predicates), Request(Cut(top, unconstrained, threshold), features)
        return predict_images(run, request, image, boxes=boxes, labels=labels, scores=scores)

    def predict_graphs(
        self,
        graphs: GraphSet,
        *,
        task: Task | None = None,
        threshold: float | None = None,
        top: int = DEFAULT_TOP,
        unconstrained: bool = False,
        batch_size: int = DEFAULT_BATCH_SIZE,
    ) -> Iterator[GraphSet]:
        """The predictions for a dataset's images, batch by batch. Without a `task`, what the graphs give is used."""
        cut = Cut(top, unconstrained, threshold)
        stream = self.predictions(with_image_sizes(graphs), task=chosen_task(graphs, task), batch_size=batch_size)
        return map(cut, progress(stream, "Predicting", total=-(-len(graphs) // batch_size)))

    def predictions(self, graphs: GraphSet, *, task: Task, **options: Any) -> Iterable[Prediction]:
        """`predict_graphs` before ranking, for graphs of known sizes, with the options of `Predictor.stream`."""
        return self._stream(marked(graphs, self.fingerprints), task=task, **options)

    def threshold(self, task: Task) -> float:
        """The triplet score from which a relation is sure: by its validation, or else its parent's, or else fixed."""
        return self._thresholds.get(task, DEFAULT_THRESHOLD)

    def evaluate(
        self,
        dataset: GraphSet,
        *,
        task: Task | None = None,
        split: str = "test",
        vocabulary: NameSource = "run",
        protocol: Protocol = "standard",
        corruption: Corruption | None = None,
        batch_size: int = DEFAULT_BATCH_SIZE,
        fabric: "Fabric | None" = None,
        report: Path | str | None = None,
        counts: TripletCounts | None = None,
    ) -> Scores:
        """Recall on one split, with the keys of `evaluate --json`. The shot subsets follow the run's own counts.

        Args:
            task: By default SGCls, or SGDet for a model that finds its own boxes, or PredCls without photos.
            vocabulary: `data` chooses among the dataset's names in place of the run's.
            report: A folder for `report.html`, a page of what goes wrong. The scores then have `causes`.
            counts: Those that define the shot subsets, in place of the run's.
        """
        whole = dataset.require_split(split).require_labels()
        task = task or (self.predictor.tasks[0] if all(whole.image_path) else "predcls")
        truth, run = unseen(whole, [self.fingerprints]), self.for_dataset(dataset, vocabulary, task)
        run.note_unknown_names(truth)
        self.note_familiar(dataset)
        recall = evaluate(
            run.predictor,
            with_image_sizes(truth),
            task=task,
            protocol=protocol,
            batch_size=batch_size,
            corruption=corruption,
            fabric=fabric,
            diagnose=report is not None,
        )
        scores = {
            "task": task,
            "split": split,
            SEEN: len(whole) - len(truth),
            **recall.compute(counts or self.counts(split)),
        }
        scores |= {"corruption": asdict(corruption)} if corruption else {}
        scores |= {"upper_bound": UPPER_BOUND} if self.description.saw_test_labels else {}
        if report is not None and isinstance(recall, Diagnosis):
            from sgg.evaluation.diagnosis_page import write_report

            scores["causes"] = recall.causes()
            write_report(recall, scores, Path(report) / REPORT, run=self.folder.path.resolve().name)
        return scores

    def for_dataset(self, dataset: GraphSet, vocabulary: NameSource, task: Task) -> "Run":
        require_choice("vocabulary", vocabulary, NameSource)
        names = dataset.vocabulary
        return (
            self
            if vocabulary == "run"
            else self.with_names(None if task == "predcls" else names.objects, names.predicates)
        )

    def note_familiar(self, dataset: GraphSet) -> None:
        reader, path = self.predictor.source.encoder.reader, Path(dataset.source)
        if reader and path.exists() and (published := recognise(path)) and published.format.name in _FROM_VISUAL_GENOME:
            note(
                f"{published.format.name}'s photos are Visual Genome's, on whose boxes OWL was trained: "
                "the detector has probably seen these objects, so SGCls and SGDet are optimistic"
            )

    def fingerprints(self) -> Fingerprints:
        return self.folder.fingerprints(self.description)

    def note_unknown_names(self, truth: GraphSet) -> None:
        if unknown := [name for names in self._unknown_names(truth) for name in names]:
            note(f"the run never saw {some(unknown)}, or is not offered them; see --vocabulary data")

    @cached_property
    def digest(self) -> str:
        """Equal for two runs only if they predict alike."""
        with self.folder.weights.open("rb") as file:
            weights = hashlib.file_digest(file, "sha256").hexdigest()
        return hashlib.sha256(f"{weights} {self.description.model_dump_json()}".encode()).hexdigest()

    def counts(self, scored_split: str = "test") -> TripletCounts:
        """The triplets that count as seen when this split is scored."""
        return self.knowledge.train_counts if scored_split == "val" else self.knowledge.seen_counts

    def _stream(self, graphs: GraphSet, *, task: Task, **options: Any) -> Iterator[Prediction]:
        """Photos that are only predicted are seldom seen again, so their features are not stored."""
        if task == "predcls" and (unknown := self._unknown_names(graphs)[0]):
            how = "looks, as its word vectors are not at hand" if self._vectors.startswith(LOCAL) else "meaning"
            note(f"the run never saw {some(unknown)}, and goes by their {how}")
        return replace(self.predictor, source=replace(self.predictor.source, stores=False)).stream(
            graphs, task=task, **options
        )

    def _unknown_names(self, graphs: GraphSet) -> tuple[Sequence[str], Sequence[str]]:
        """The labels and the predicates of `graphs` that the run lacks."""
        known, all_names = self.vocabulary, self.vocabulary.extended(graphs.used_vocabulary())
        return all_names.objects[len(known.objects) :], all_names.predicates[len(known.predicates) :]
