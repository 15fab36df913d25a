"""A trained run, ready to predict."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from PIL import Image

from graphs.core.boxes import area, misread_boxes
from graphs.core.graph_set import GraphSet
from graphs.core.records import from_records
from graphs.core.scene_graph import SceneGraph
from graphs.core.triplets import TripletCounts
from graphs.errors import InputError, nearest_names
from graphs.images.reading import read_image, to_rgb, with_image_sizes
from graphs.support.console import note, progress, some
from perturb.corruptions import Corruption
from perturb.oracle import UPPER_BOUND
from sgg.data.inputs import refuse_crowded
from sgg.devices import failing_together, pick_device
from sgg.evaluation.evaluate import evaluate, share_of
from sgg.evaluation.recall import Scores
from sgg.features.cache import MapCache
from sgg.features.detector import Detector
from sgg.features.maps import MapSource
from sgg.features.photos import photos_of
from sgg.networks.beliefs import DEFAULT_TOP, Beliefs
from sgg.networks.two_stage import build_network
from sgg.prediction.predictor import DEFAULT_BATCH_SIZE, Predictor
from sgg.runs.folder import RunFolder, load_weights, read_tensors
from sgg.settings.choices import Debias, Device, Protocol, Task

if TYPE_CHECKING:
    from lightning_fabric import Fabric


def load(
    path: Path | str,
    *,
    device: Device | torch.device = "auto",
    detector: Path | str | None = None,
    reweight: float = 0,
    debias: Debias = "none",
) -> "Run":
    """Open a folder that `train` wrote, or "starter". It needs no dataset, and unpickles nothing.

    Args:
        detector: For SGDet, another than the run's own: a Hugging Face name, or a folder of `train-detector`.
        reweight: Favour rare predicates, the more the higher: 1 to 3 are usual.
        debias: Take out of each prediction what the model would say without looking (TDE or TE).
    """
    device = device if isinstance(device, torch.device) else pick_device(device)
    return Run(RunFolder.find(path), device, detector=detector, reweight=reweight, debias=debias)


class Run:
    """Made by `load`.

    Attributes:
        settings: What it was trained with.
        vocabulary: The names that it can predict.
    """

    def __init__(
        self, folder: RunFolder, device: torch.device, *, detector: Path | str | None, reweight: float, debias: Debias
    ) -> None:
        self.folder, self.description = folder, folder.description()
        self.settings, self.vocabulary = self.description.settings, self.description.vocabulary
        self.knowledge = folder.knowledge(self.description)
        weights, backbone = read_tensors(folder.weights)[0], folder.backbone(self.description)
        with torch.random.fork_rng(devices=[]):
            network = build_network(self.settings, self.knowledge, backbone, channels=self.description.map_shape[0])
        load_weights(network, weights, folder.weights)
        if (epochs := len(folder.history())) < self.settings.epochs:
            note(f"{folder.path} has finished {epochs} of {self.settings.epochs} epochs; `train --resume` goes on")
        if self.description.saw_test_labels:
            note(f"{folder.path}: {UPPER_BOUND}")
        finder = Detector(str(detector), side=self.settings.detector_side) if detector else None
        maps, finder = MapSource(backbone, MapCache(), device), finder or folder.detector(self.description)
        self.predictor = Predictor(network.to(device), self.settings, self.knowledge, maps, finder, reweight, debias)
        if detector and not self.predictor.uses_detector("sgdet"):
            raise InputError(f"{folder.path} is an EGTR, which is its own detector and takes no other")

    def predict(
        self,
        image: Path | str | Image.Image,
        *,
        boxes: Any = None,
        labels: Sequence[str | None] | None = None,
        top: int = DEFAULT_TOP,
        unconstrained: bool = False,
        features: bool = False,
    ) -> SceneGraph:
        """The graph of one image. Its objects keep the order and pixels of `boxes`; its relations come best first.

        Args:
            boxes: A list, array or tensor of left, top, right, bottom, in pixels of the image as a viewer shows it.
                Without them, the detector finds the objects.
            labels: The objects' names, for PredCls. The run names those that are `None`.
            top: The most relations to give.
            unconstrained: Allow several predicates for one pair.
            features: Add `x` and `edge_attr`, with one row for each object and each relation.
        """
        if not isinstance(image, str | Path | Image.Image):
            raise InputError(f"image must be a path or a PIL image, not {type(image).__name__}; see Image.fromarray")
        if boxes is None and labels is not None:
            raise InputError("labels need their boxes; leave both out, and the detector finds the objects")
        task: Task = "sgdet" if boxes is None else "predcls"
        self.predictor.require_task(task)
        picture, path = (to_rgb(image), None) if isinstance(image, Image.Image) else (read_image(image), Path(image))
        graphs = self._one_graph(picture, path, [] if boxes is None else boxes, labels)
        maps, detector = self.predictor.maps, self.predictor.detector
        detections = [detector(picture, maps.device)] if self.predictor.uses_detector(task) else []
        beliefs = self.predictor(graphs, maps.of_picture(picture), task=task, detections=detections, features=features)
        ranked = beliefs.ranked(top=top, unconstrained=unconstrained)
        graph = ranked[0]
        if features:
            graph.x, graph.edge_attr = beliefs.features_of(ranked)
        return graph

    def predict_graphs(
        self,
        graphs: GraphSet,
        *,
        task: Task | None = None,
        top: int = DEFAULT_TOP,
        unconstrained: bool = False,
        batch_size: int = DEFAULT_BATCH_SIZE,
    ) -> Iterator[GraphSet]:
        """The predictions for a dataset's images, batch by batch. Without a `task`, what the graphs give is used."""
        stream = self.beliefs(graphs, task=task, batch_size=batch_size)
        return (beliefs.ranked(top=top, unconstrained=unconstrained) for beliefs in stream)

    def beliefs(
        self, graphs: GraphSet, *, task: Task | None, batch_size: int = DEFAULT_BATCH_SIZE, features: bool = False
    ) -> Iterable[Beliefs]:
        """`predict_graphs` before ranking."""
        if task in ("predcls", "sgcls") and len(graphs) and not len(graphs.y):
            raise InputError(f"{graphs.source} has no boxes, which {task} needs; without --task, they are detected")
        if task == "predcls":
            graphs.require_labels()
        if not task and len(graphs.y) and (bare := int((graphs.node_ptr.diff() == 0).sum())):
            note(f"{graphs.source}: {bare} graphs have no boxes, and stay empty; --task sgdet detects in all images")
        task = task or ("predcls" if len(graphs.y) else "sgdet")
        graphs = self._checked(graphs, task, batch_size)
        if task == "predcls" and (unknown := self._unknown_names(graphs)[0]):
            note(f"the run never saw the labels {some(unknown)}; it names those objects itself")
        stream = self.predictor.stream(graphs, task=task, batch_size=batch_size, features=features)
        return progress(stream, "Predicting", total=-(-len(graphs) // batch_size))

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
    ) -> Scores:
        """Recall on one split, with the keys of `evaluate --json`. The shot subsets follow the run's own counts.

        Args:
            task: By default SGCls, or for EGTR, SGDet.
        """
        truth, task = dataset.require_split(split).require_labels(), task or self.predictor.tasks[0]
        self.note_unknown_names(truth)
        truth = self._checked(truth, task, batch_size, corruption, fabric)
        recall = evaluate(
            self.predictor,
            truth,
            task=task,
            protocol=protocol,
            batch_size=batch_size,
            corruption=corruption,
            fabric=fabric,
        )
        scores = {"task": task, "split": split, **recall.compute(self.counts(split))}
        scores |= {"corruption": asdict(corruption)} if corruption else {}
        return scores | {"upper_bound": UPPER_BOUND} if self.description.saw_test_labels else scores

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

    def _checked(
        self,
        graphs: GraphSet,
        task: Task,
        batch_size: int,
        corruption: Corruption | None = None,
        fabric: "Fabric | None" = None,
    ) -> GraphSet:
        """The graphs with their images' sizes, once all is known to be in order and the maps are cached."""
        self.predictor.require_task(task)
        if batch_size < 1:
            raise InputError(f"batch_size must be at least 1, got {batch_size}")
        refuse_crowded(graphs)
        graphs = with_image_sizes(graphs)
        with failing_together(fabric):
            photos = photos_of(share_of(graphs, fabric), corruption)
            self.predictor.detections(photos[:1], task)  # a detector that does not load stops the work early
            self.predictor.maps.warm(photos, show=fabric is None or fabric.is_global_zero)
        return graphs

    def _one_graph(
        self, picture: Image.Image, path: Path | None, boxes: Any, labels: Sequence[str | None] | None
    ) -> GraphSet:
        boxes = [box.tolist() if hasattr(box, "tolist") else box for box in boxes]
        labels = [None] * len(boxes) if labels is None else labels
        source = str(path or "the image")
        if len(labels) != len(boxes):
            raise InputError(f"{source}: {len(boxes)} boxes, but {len(labels)} labels")
        record = {
            "id": path.stem if path else "image",
            "image": path and str(path),
            "width": picture.width,
            "height": picture.height,
            "objects": [{"box": box, "label": label} for box, label in zip(boxes, labels, strict=True)],
        }
        graphs = from_records([record], source=source)
        refuse_crowded(graphs)
        if fault := misread_boxes(graphs.boxes):
            raise InputError(f"{source}: {fault[1]}")
        if len(boxes) and not area(graphs.unit_boxes).any():
            note(f"{source}: no box covers any of its {picture.width}×{picture.height} pixels; was it resized?")
        if unknown := self._unknown_names(graphs)[0]:
            nearest = nearest_names(unknown[0], self.vocabulary.objects)
            raise InputError(f"{source}: the run does not know the label {unknown[0]!r}; nearest: {nearest}")
        return graphs

    def _unknown_names(self, graphs: GraphSet) -> tuple[Sequence[str], Sequence[str]]:
        """The labels and the predicates of `graphs` that the run lacks."""
        known, all_names = self.vocabulary, self.vocabulary.extended(graphs.used_vocabulary())
        return all_names.objects[len(known.objects) :], all_names.predicates[len(known.predicates) :]
