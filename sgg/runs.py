"""A trained run, ready to predict."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from PIL import Image

from graphs.boxes import area, misread_boxes, to_unit
from graphs.console import note, progress, some
from graphs.errors import InputError, nearest_names
from graphs.graph_set import GraphSet
from graphs.images import read_image, to_rgb, with_image_sizes
from graphs.records import from_records
from graphs.scene_graph import SceneGraph
from graphs.triplets import TripletCounts
from perturb.oracle import UPPER_BOUND
from sgg.choices import Device, Protocol, Task, require_choice
from sgg.devices import failing_together, pick_device
from sgg.evaluation.evaluate import evaluate, share_of
from sgg.evaluation.recall import Scores
from sgg.features.cache import MapCache
from sgg.features.maps import MapSource
from sgg.inputs import refuse_crowded
from sgg.network import Network
from sgg.prediction import DEFAULT_BATCH_SIZE, DEFAULT_TOP, Predictor
from sgg.run_folder import RunFolder, load_weights, read_tensors

if TYPE_CHECKING:
    from lightning_fabric import Fabric


def load(path: Path | str, *, device: Device | torch.device = "auto") -> "Run":
    """Open a folder that `train` wrote. It needs no dataset, and unpickles nothing."""
    return Run(RunFolder(path), device if isinstance(device, torch.device) else pick_device(device))


class Run:
    """Made by `load`.

    Attributes:
        settings: What it was trained with.
        vocabulary: The names that it can predict.
    """

    def __init__(self, folder: RunFolder, device: torch.device) -> None:
        description = folder.description()
        self.settings, self.vocabulary = description.settings, description.vocabulary
        self.knowledge = folder.knowledge(description)
        weights, _ = read_tensors(folder.weights)
        with torch.random.fork_rng(devices=[]):
            network = Network(self.settings, self.knowledge, channels=description.map_shape[0])
        load_weights(network, weights, folder.weights)
        if (epochs := len(folder.history())) < self.settings.epochs:
            note(f"{folder.path} has finished {epochs} of {self.settings.epochs} epochs; `train --resume` goes on")
        if self.settings.augment == "oracle":
            note(f"{folder.path}: {UPPER_BOUND}")
        maps = MapSource(folder.backbone(description), MapCache(), device)
        self.predictor = Predictor(network.to(device), maps, self.vocabulary)

    def predict(
        self,
        image: Path | str | Image.Image,
        *,
        boxes: Any = None,
        labels: Sequence[str | None] | None = None,
        top: int = DEFAULT_TOP,
        unconstrained: bool = False,
    ) -> SceneGraph:
        """The graph of one image. Its objects keep the order and pixels of `boxes`; its relations come best first.

        Args:
            boxes: A list, array or tensor of left, top, right, bottom, in pixels of the image as a viewer shows it.
            labels: The objects' names, for PredCls. The run names those that are `None`.
            top: The most relations to give.
            unconstrained: Allow several predicates for one pair.
        """
        if not isinstance(image, str | Path | Image.Image):
            raise InputError(f"image must be a path or a PIL image, not {type(image).__name__}; see Image.fromarray")
        if boxes is None:
            raise InputError("predict needs the objects' boxes, and has no detector to find them")
        picture, path = (to_rgb(image), None) if isinstance(image, Image.Image) else (read_image(image), Path(image))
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
        if len(boxes) and not area(to_unit(graphs.boxes, graphs.image_size)).any():
            note(f"{source}: no box covers any of its {picture.width}×{picture.height} pixels; was it resized?")
        if unknown := self._unknown_names(graphs)[0]:
            nearest = nearest_names(unknown[0], self.vocabulary.objects)
            raise InputError(f"{source}: the run does not know the label {unknown[0]!r}; nearest: {nearest}")
        beliefs = self.predictor(graphs, self.predictor.maps.of_picture(picture), task="predcls")
        return beliefs.ranked(top=top, unconstrained=unconstrained)[0]

    def predict_graphs(
        self,
        graphs: GraphSet,
        *,
        task: Task | None = None,
        top: int = DEFAULT_TOP,
        unconstrained: bool = False,
        batch_size: int = DEFAULT_BATCH_SIZE,
    ) -> Iterator[GraphSet]:
        """The predictions for a dataset's boxes, batch by batch. Without a `task`, the labels given are used."""
        if task == "predcls":
            graphs.require_labels()
        if task != "sgcls" and (unknown := self._unknown_names(graphs)[0]):
            note(f"the run never saw the labels {some(unknown)}; it names those objects itself")
        task = task or "predcls"
        stream = self.predictor.stream(self._checked(graphs, task, batch_size), task=task, batch_size=batch_size)
        shown = progress(stream, "Predicting", total=-(-len(graphs) // batch_size))
        return (beliefs.ranked(top=top, unconstrained=unconstrained) for beliefs in shown)

    def evaluate(
        self,
        dataset: GraphSet,
        *,
        task: Task = "sgcls",
        split: str = "test",
        protocol: Protocol = "standard",
        batch_size: int = DEFAULT_BATCH_SIZE,
        fabric: "Fabric | None" = None,
    ) -> Scores:
        """Recall on one split, with the keys of `evaluate --json`. The shot subsets follow the run's own counts."""
        truth = dataset.require_split(split).require_labels()
        if unknown := [name for names in self._unknown_names(truth) for name in names]:
            note(f"the run never saw {some(unknown)}; relations with these names count as missed")
        truth = self._checked(truth, task, batch_size, fabric)
        recall = evaluate(self.predictor, truth, task=task, protocol=protocol, batch_size=batch_size, fabric=fabric)
        scores = {"task": task, "split": split, **recall.compute(self.counts(split))}
        return scores | {"upper_bound": UPPER_BOUND} if self.settings.augment == "oracle" else scores

    def counts(self, scored_split: str = "test") -> TripletCounts:
        """The triplets that count as seen when this split is scored."""
        return self.knowledge.train_counts if scored_split == "val" else self.knowledge.seen_counts

    def _checked(self, graphs: GraphSet, task: Task, batch_size: int, fabric: "Fabric | None" = None) -> GraphSet:
        """The graphs with their images' sizes, once all is known to be in order and the maps are cached."""
        require_choice("task", task, Task)
        if batch_size < 1:
            raise InputError(f"batch_size must be at least 1, got {batch_size}")
        refuse_crowded(graphs)
        graphs = with_image_sizes(graphs)
        with failing_together(fabric):
            self.predictor.maps.warm(share_of(graphs, fabric).image_path, show=fabric is None or fabric.is_global_zero)
        return graphs

    def _unknown_names(self, graphs: GraphSet) -> tuple[Sequence[str], Sequence[str]]:
        """The labels and the predicates of `graphs` that the run lacks."""
        known, all_names = self.vocabulary, self.vocabulary.extended(graphs.used_vocabulary())
        return all_names.objects[len(known.objects) :], all_names.predicates[len(known.predicates) :]
