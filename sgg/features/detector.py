"""Boxes from a frozen object detector."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import nms

from graphs.core.boxes import area
from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import positions
from sgg.features.cache import MapCache
from sgg.features.photos import Photo
from sgg.features.pretrained import Pretrained

MAX_PROPOSALS = 100
_DUPLICATE_IOU = 0.7
_SMALLEST_SIDE = 32


class Detector(Pretrained):
    """Any `AutoModelForObjectDetection`. Its best boxes are kept whatever their class: a run names them itself.

    Args:
        side: The most pixels on an image's short side.
    """

    def __init__(self, name: str, *, side: int, revision: str | None = None) -> None:
        super().__init__(name, revision=revision)
        self.side, self._cache = side, MapCache(kind="detections")  # 2 KB an image

    @property
    def key(self) -> str:
        return f"{super().key} {self.side}"

    @torch.no_grad()
    def __call__(self, image: Image.Image, device: torch.device) -> Tensor:
        """[K, 5] boxes in fractions of the image, and their scores, best first."""
        network, processor = self._loaded
        output = network.to(device)(**detector_input(processor, image, self.side).to(device))
        boxes, scores, _ = best_boxes(processor, output)
        return torch.cat([boxes, scores[:, None]], dim=1)

    def cached(self, photo: Photo, device: torch.device) -> Tensor:
        key = f"{photo.key()} detections {self.key} {device.type} float32"
        if (found := self._cache.get(key)) is None:
            self._cache.put(key, found := self(photo.read(), device))
        return found

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        from transformers import AutoImageProcessor, AutoModelForObjectDetection

        with torch.random.fork_rng(devices=[]):
            return self.load_network(AutoModelForObjectDetection).eval(), self.load(AutoImageProcessor)


def detector_input(processor: Any, image: Image.Image, side: int) -> Any:
    """The network's arguments for one image. A detector with one fixed input size keeps it."""
    if not (shortest := processor.size.get("shortest_edge")):
        return processor(images=image, return_tensors="pt")
    scale = min(side, shortest) / max(min(image.size), max(image.size) * 3 / 5)
    # The processor's own resizing would leave a thin strip without a row.
    width, height = (max(round(length * scale), _SMALLEST_SIDE) for length in image.size)
    small = image.resize((width, height), Image.Resampling.BILINEAR)
    return processor(images=small, do_resize=False, return_tensors="pt")


def best_boxes(processor: Any, output: Any) -> tuple[Tensor, Tensor, Tensor]:
    """One image's distinct boxes [K, 4] in fractions, with the detector's scores and classes, best first."""
    found = processor.post_process_object_detection(output, threshold=0, target_sizes=[(1, 1)])[0]
    boxes, scores = found["boxes"].float().cpu().clamp(0, 1), found["scores"].float().cpu()
    rows = nms(boxes, scores, _DUPLICATE_IOU)
    rows = rows[area(boxes[rows]) > 0][:MAX_PROPOSALS]
    return boxes[rows], scores[rows], found["labels"].cpu()[rows]


def renamed_head(rows: Tensor, config: Any, names: Sequence[str]) -> Tensor:
    """A class head's rows for other `names`: a known name keeps its row, a new one gets the mean, "no object" stays."""
    classes, no_object = rows.tensor_split([config.num_labels])
    known = positions(names, [config.id2label[index] for index in range(config.num_labels)])
    return torch.cat([torch.cat([classes, classes.mean(dim=0, keepdim=True)])[known], no_object])


def with_detections(graphs: GraphSet, detections: Sequence[Tensor]) -> GraphSet:
    """The same images with these [K, 5] detections as unlabelled objects, in pixels, and no relations."""
    sizes, found = torch.tensor([len(rows) for rows in detections]), torch.cat(list(detections))
    scale = graphs.image_size.repeat_interleave(sizes, dim=0).repeat(1, 2)
    return graphs.with_new_objects(sizes, (found[:, :4] * scale).round(decimals=2), score=found[:, 4])
