"""A trained run, ready to predict."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from graphs.core.graph_set import GraphSet
from graphs.core.triplets import TripletCounts
from graphs.datasets.fingerprints import Fingerprints
from graphs.errors import InputError, nearest_names
from graphs.images.reading import with_image_sizes
from graphs.support.console import note, progress, some
from perturb.corruptions import Corruption
from perturb.oracle import UPPER_BOUND
from sgg.devices import pick_device
from sgg.evaluation.diagnosis import Diagnosis
from sgg.evaluation.evaluate import REPORT, evaluate
from sgg.evaluation.leaks import SEEN, marked, unseen
from sgg.evaluation.recall import Scores
from sgg.features.cached_encoder import CachedEncoder
from sgg.features.detector import Detector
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
from sgg.settings.choices import Debias, Device, Protocol, Task
from sgg.settings.model_table import model_class

if TYPE_CHECKING:
    from lightning_fabric import Fabric


def load(
    path: Path | str,
    *,
    device: Device | torch.device = "auto",
    detector: Path | str | None = None,
    reweight: float = 0,
    debias: Debias = "none",
    model: type | None = None,
) -> "Run":
    """Open a folder that `train` wrote, or "starter". It needs no dataset, and unpickles nothing.

    Args:
        detector: For SGDet, another than the run's own: a Hugging Face name, or a folder of `train-detector`.
        reweight: Favour rare predicates, the more the higher: 1 to 3 are usual.
        debias: Take out of each prediction what the model would say without looking (TDE or TE).
        model: The class of a run of your own model. A run never imports code itself.
    """
    device = device if isinstance(device, torch.device) else pick_device(device)
    return Run(RunFolder.find(path), device, detector=detector, reweight=reweight, debias=debias, model=model)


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
        debias: Debias,
        model: type | None,
    ) -> None:
        self.folder, self.description = folder, folder.description()
        self.settings, self.vocabulary = self.description.settings, self.description.vocabulary
        self.knowledge = folder.knowledge(self.description)
        kind, encoder = model_class(self.settings.model, model), folder.encoder(self.description, device)
        channels = self.description.map_shape[0]
        build = partial(build_network, kind, self.settings, self.knowledge, encoder.backbone, channels=channels)
        network = rebuilt(build, folder.trained_weights(self.description), folder.weights)
        if (epochs := len(folder.history())) < self.settings.epochs:
            note(f"{folder.path} has finished {epochs} of {self.settings.epochs} epochs; `train --resume` goes on")
        if self.description.saw_test_labels:
            note(f"{folder.path}: {UPPER_BOUND}")
        if detector and network.declared.finds_boxes:
            raise InputError(
                f"{folder.path} has the model {self.settings.model}, which is its own detector and takes no other"
            )
        if detector:
            encoder = replace(encoder, detector=Detector(str(detector), side=self.settings.detector_side))
        self.predictor = Predictor(network.to(device), self.knowledge, CachedEncoder(encoder), reweight, debias)

    def predict(
        self,
        image: Any,
        *,
        boxes: Any = None,
        labels: Any = None,
        scores: Any = None,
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
            threshold: Keep the relations whose triplet score reaches this. `sure()` then goes by it too.
            top: The most relations to give.
            unconstrained: Allow several predicates for one pair.
            features: Add `x` and `edge_attr`, with one row for each object and each relation.
        """
        request = Request(Cut(top, unconstrained, threshold), features)
        return predict_images(self, request, image, boxes=boxes, labels=labels, scores=scores)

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
        """The triplet score from which a relation is sure."""
        return DEFAULT_THRESHOLD

    def evaluate(
        self,
        dataset: GraphSet,
        *,
        task: Task | None = None,
        split: str = "test",
        protocol: Protocol = "standard",
        corruption: Corruption | None = None,
        batch_size: int = DEFAULT_BATCH_SIZE,
        fabric: "Fabric | None" = None,
        report: Path | str | None = None,
    ) -> Scores:
        """Recall on one split, with the keys of `evaluate --json`. The shot subsets follow the run's own counts.

        Args:
            task: By default SGCls, or SGDet for a model that finds its own boxes.
            report: A folder for `report.html`, a page of what goes wrong. The scores then have `causes`.
        """
        whole, task = dataset.require_split(split).require_labels(), task or self.predictor.tasks[0]
        truth = unseen(whole, [self.fingerprints])
        self.note_unknown_names(truth)
        recall = evaluate(
            self.predictor,
            with_image_sizes(truth),
            task=task,
            protocol=protocol,
            batch_size=batch_size,
            corruption=corruption,
            fabric=fabric,
            diagnose=report is not None,
        )
        scores = {"task": task, "split": split, SEEN: len(whole) - len(truth), **recall.compute(self.counts(split))}
        scores |= {"corruption": asdict(corruption)} if corruption else {}
        scores |= {"upper_bound": UPPER_BOUND} if self.description.saw_test_labels else {}
        if report is not None and isinstance(recall, Diagnosis):
            from sgg.evaluation.diagnosis_page import write_report

            scores["causes"] = recall.causes()
            write_report(recall, scores, Path(report) / REPORT, run=self.folder.path.resolve().name)
        return scores

    def fingerprints(self) -> Fingerprints:
        return self.folder.fingerprints(self.description)

    def note_unknown_names(self, truth: GraphSet) -> None:
        if unknown := [name for names in self._unknown_names(truth) for name in names]:
            note(f"the run never saw {some(unknown)}; relations with these names count as missed")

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
            nearest = nearest_names(unknown[0], self.vocabulary.objects)
            note(
                f"the run never saw {some(unknown)}, and goes by those objects' looks; nearest to the first: {nearest}"
            )
        return replace(self.predictor, source=replace(self.predictor.source, stores=False)).stream(
            graphs, task=task, **options
        )

    def _unknown_names(self, graphs: GraphSet) -> tuple[Sequence[str], Sequence[str]]:
        """The labels and the predicates of `graphs` that the run lacks."""
        known, all_names = self.vocabulary, self.vocabulary.extended(graphs.used_vocabulary())
        return all_names.objects[len(known.objects) :], all_names.predicates[len(known.predicates) :]
