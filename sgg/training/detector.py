"""Fine-tuning a Hugging Face detector on a dataset's own classes."""

import json
import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import nn
from torchvision.ops import box_convert

from graphs.core.boxes import area, to_unit
from graphs.core.graph_set import GraphSet
from graphs.datasets.splits import with_splits, with_validation
from graphs.errors import InputError
from graphs.images.reading import read_image, require_images
from graphs.support.console import note, progress
from graphs.support.files import PARTIAL, atomic, refuse_inputs, require_empty_folder, write_text
from graphs.support.hub import loading
from graphs.support.outputs import claimed
from sgg.data.proposals import overlapping, with_detections
from sgg.devices import pick_device
from sgg.features.detector import best_boxes, detector_input, detector_pixels, renamed_head
from sgg.features.photos import require_decodable, with_usable_images
from sgg.features.pretrained import Pretrained
from sgg.settings.choices import DETR, Device
from sgg.training.step import warm_cosine

BATCH_SIZE = 4
HEAD_RATE_FACTOR = 30
BACKBONE_RATE_FACTOR = 0.1
_CONFIG = "config.json"
_METRICS = "metrics.jsonl"
_FILES = ("model.safetensors", "preprocessor_config.json", _CONFIG, _METRICS)
_CLASS_HEADS = ("class", "score_head")  # in the names of DETR's, YOLOS's and RT-DETR's


def train_detector(
    dataset: GraphSet,
    out: Path | str,
    *,
    detector: str = DETR,
    epochs: int = 10,
    side: int = 480,
    learning_rate: float = 5e-5,
    train_backbone: bool = False,
    seed: int = 0,
    device: Device = "auto",
    force: bool = False,
) -> None:
    """Write a folder that `--detector` and transformers open, with the epoch that names most validation objects.

    Args:
        side: The most pixels on an image's short side.
        learning_rate: Of the transformer. The class head learns faster, and the backbone, if at all, slower.
    """
    out = Path(out)
    require_empty_folder(out, force=force)
    refuse_inputs([out], [detector])
    if not (epochs >= 1 and side >= 32 and 0 < learning_rate < 1):
        raise InputError("epochs must be at least 1, side at least 32, and the learning rate between 0 and 1")
    files = [out / name for name in _FILES]
    refuse_inputs(files, [*Path(detector).glob("*"), dataset.source])
    with claimed(files, command="train-detector", force=force):
        seen = _graphs_to_learn_from(dataset)
        place = pick_device(device)
        with torch.random.fork_rng(devices=[place] if place.type == "cuda" else []):
            torch.manual_seed(seed)
            pupil = _Pupil.of(Pretrained(detector), seen.vocabulary.objects, side, place)
            _fit(pupil, pupil.optimiser(learning_rate, train_backbone), seen, epochs, out)


def _graphs_to_learn_from(dataset: GraphSet) -> GraphSet:
    """The training and validation graphs, checked, and without boxes that have no area."""
    seen = with_validation(with_splits(dataset)).in_split("train", "val").require_labels()
    seen = with_usable_images(require_images(seen.in_vocabulary(seen.used_vocabulary()), "which a detector needs"))
    seen = seen.with_objects(area(seen.unit_boxes) > 0)
    if not len(seen.require_split("train").y):
        raise InputError(f"{dataset.source}: the training split has no box to learn from")
    require_decodable(seen.image_path)
    return seen


def _fit(pupil: "_Pupil", optimiser: torch.optim.Optimizer, seen: GraphSet, epochs: int, out: Path) -> None:
    """Train, and save each epoch that names at least as many validation objects as all before it."""
    training = seen.in_split("train")
    validation = seen.in_split("val")
    steps = epochs * math.ceil(len(training) / BATCH_SIZE)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: warm_cosine((step + 0.5) / steps))
    history: list[dict[str, Any]] = [{"epoch": 0, "loss": None, **pupil.recall(validation), "kept": False}]
    note(_summary(history[0], epochs))
    for epoch in range(1, epochs + 1):
        loss = pupil.learn(training, optimiser, schedule, f"Epoch {epoch}/{epochs}")
        record = {"epoch": epoch, "loss": loss, **pupil.recall(validation)}
        record["kept"] = all(record["named"] >= earlier["named"] for earlier in history[1:])
        history.append(record)
        if record["kept"]:
            pupil.save(out)
        write_text(out / _METRICS, "".join(json.dumps(line) + "\n" for line in history))
        note(_summary(record, epochs))


def _summary(record: dict[str, Any], epochs: int) -> str:
    loss = "untrained" if record["loss"] is None else f"loss {record['loss']:.2f}"
    recall = f"val boxes covered {record['covered']:.1f}%, also named {record['named']:.1f}%"
    kept = ", kept" if record["kept"] else ""
    return f"epoch {record['epoch']}/{epochs}: {loss}, {recall}{kept}"


@dataclass
class _Pupil:
    network: Any
    processor: Any
    side: int

    @classmethod
    def of(cls, files: Pretrained, names: tuple[str, ...], side: int, device: torch.device) -> "_Pupil":
        from transformers import AutoImageProcessor, AutoModelForObjectDetection

        given, processor = files.load_network(AutoModelForObjectDetection), files.load(AutoImageProcessor)
        labels: dict[str, Any] = {
            "id2label": dict(enumerate(names)),
            "label2id": {name: row for row, name in enumerate(names)},
        }
        network = files.load_network(AutoModelForObjectDetection, **labels, ignore_mismatched_sizes=True)
        heads = {name: renamed_head(rows, given.config, names) for name, rows in _class_heads(given).items()}
        network.load_state_dict(heads, strict=False)
        if shortest := processor.size.get("shortest_edge"):
            processor.size = {"shortest_edge": min(side, shortest), "longest_edge": min(side, shortest) * 5 // 3}
        return cls(network.to(device), processor, side)

    def optimiser(self, rate: float, train_backbone: bool) -> torch.optim.Optimizer:
        groups: dict[float, list[nn.Parameter]] = {1: [], HEAD_RATE_FACTOR: [], BACKBONE_RATE_FACTOR: []}
        heads, backbone = _class_heads(self.network), _backbone_names(self.network)
        for name, weight in self.network.named_parameters():
            if name in backbone and not train_backbone:
                weight.requires_grad_(False)
            elif weight.requires_grad:
                factor = HEAD_RATE_FACTOR if name in heads else BACKBONE_RATE_FACTOR if name in backbone else 1
                groups[factor].append(weight)
        scaled = [{"params": weights, "lr": rate * factor} for factor, weights in groups.items()]
        return torch.optim.AdamW(scaled, weight_decay=1e-4, fused=True)

    def learn(self, graphs: GraphSet, optimiser: torch.optim.Optimizer, schedule: Any, title: str) -> float:
        """One epoch; the mean loss. Images go through one at a time, so that none is padded."""
        self.network.train()
        for layer in self.network.modules():
            if isinstance(layer, nn.BatchNorm2d):  # one image is no batch
                layer.eval()
        total = 0.0
        for rows in progress(torch.randperm(len(graphs)).split(BATCH_SIZE), title):
            for graph in graphs.select(rows):
                inputs, device = self._inputs(read_image(graph.image_path)), self.network.device
                boxes = box_convert(to_unit(graph.boxes, graph.image_size), "xyxy", "cxcywh")
                labels = [{"class_labels": graph.y.to(device), "boxes": boxes.to(device)}]
                try:
                    loss = self.network(**inputs.to(device), labels=labels).loss
                except ValueError as error:  # transformers' matcher, on boxes that are NaN
                    raise InputError(
                        f"training stopped: {error!s:.80}. A lower --learning-rate usually helps"
                    ) from None
                (loss / len(rows)).backward()
                total += loss.item()
            nn.utils.clip_grad_norm_(self.network.parameters(), 0.1)
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        return total / len(graphs)

    @torch.no_grad()
    def recall(self, truth: GraphSet) -> dict[str, Any]:
        """The percentages of true objects that a detection covers, and covers under the right name."""
        covered = named = 0
        for graph in progress(truth.chunks(1), "Validating", total=len(truth)):
            inputs = self._inputs(read_image(graph.image_path[0]))
            boxes, scores, labels = best_boxes(self.processor, self.network.eval()(**inputs.to(self.network.device)))
            found, true, _ = overlapping(with_detections(graph, [torch.cat([boxes, scores[:, None]], dim=1)]), graph)
            covered, named = covered + len(true.unique()), named + len(true[labels[found] == graph.y[true]].unique())
        return {"covered": 100 * covered / max(len(truth.y), 1), "named": 100 * named / max(len(truth.y), 1)}

    def _inputs(self, image: Image.Image) -> Any:
        return detector_input(self.processor, detector_pixels(self.processor, image, self.side))

    def save(self, out: Path) -> None:
        """Each file is replaced whole; config.json, which makes the folder a model, comes last."""
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=out) as draft, loading(str(out)):
            self.network.save_pretrained(draft)
            self.processor.save_pretrained(draft)
            usual_mode = Path(draft, _CONFIG).stat().st_mode
            for file in sorted(Path(draft).iterdir(), key=lambda file: file.name == _CONFIG):
                file.chmod(usual_mode)  # safetensors leaves a file to its owner
                with atomic(out / file.name) as scratch:
                    file.replace(scratch)


def _backbone_names(network: Any) -> set[str]:
    """A detector with no part of that name, such as YOLOS, is a pretrained encoder with added tokens and heads."""
    names = [name for name, _ in network.named_parameters()]
    inner = {name for name in names if name.startswith(network.base_model_prefix) and "detection_tokens" not in name}
    return {name for name in names if "backbone" in name} or inner


def _class_heads(network: Any) -> dict[str, torch.Tensor]:
    rows = network.config.num_labels, network.config.num_labels + 1
    weights = network.state_dict().items()
    return {
        name: weight
        for name, weight in weights
        if any(part in name for part in _CLASS_HEADS) and weight.ndim and len(weight) in rows
    }
