"""Boxes from a frozen object detector."""

from collections.abc import Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import pad
from torchvision.ops import nms
from torchvision.transforms.functional import pil_to_tensor

from graphs.core.boxes import area
from graphs.core.vocabulary import positions
from sgg.devices import on_host
from sgg.features.extractor import Output, Result
from sgg.features.pretrained import Pretrained

MAX_PROPOSALS = 100
_DUPLICATE_IOU = 0.7
_SMALLEST_SIDE = 32
# Given a mask, their boxes are fractions of the image. Others' would be fractions of the padded frame.
_MASKING = ("detr", "conditional_detr", "deformable_detr")


class Detector(Pretrained):
    """Any `AutoModelForObjectDetection`. Its best boxes are kept whatever their class, and a run names them.

    Args:
        side: The most pixels on an image's short side.
    """

    yields: frozenset[Output] = frozenset({"proposals"})

    def __init__(self, name: str, *, side: int, revision: str | None = None, runtime: str = "fp32") -> None:
        super().__init__(name, revision=revision, runtime=runtime)
        self.side = side

    @property
    def key(self) -> str:
        return f"{super().key} {self.side} labelled"

    @cached_property
    def classes(self) -> list[str]:
        from transformers import AutoConfig

        names = self.load(AutoConfig).id2label
        return [str(names.get(index)) for index in range(max(names) + 1)]

    def require_loadable(self) -> None:
        """Raise an `InputError` if its name is wrong."""
        self._processor  # noqa: B018

    def runtime_on(self, device: torch.device) -> str:
        """Never bf16, whose boxes would be off by pixels."""
        return "tf32" if device.type == "cuda" and self.runtime != "fp32" else "fp32"

    def prepare(self, image: Image.Image) -> Tensor:
        return detector_pixels(self._processor, image, self.side)

    @torch.no_grad()
    def __call__(self, images: Sequence[Tensor], device: torch.device) -> list[Result]:
        """Each image's `proposals` [K, 6]: boxes in fractions of the image, scores and classes, best first.

        Padding moves the results a little, so in fp32 only images of one size share a pass.
        """
        network = self._loaded.to(device)
        groups: dict[object, list[int]] = {}  # the rows that share a pass
        pads = self.runtime_on(device) != "fp32" and network.config.model_type in _MASKING
        for row, image in enumerate(images):
            groups.setdefault(image.size(1) > image.size(2) if pads else image.shape, []).append(row)
        outputs = (network(**self._batch([images[row] for row in rows], device)) for rows in groups.values())
        parts = zip(*((output.logits, output.pred_boxes) for output in outputs), strict=True)
        logits, corners = on_host(*map(torch.cat, parts))
        order = torch.tensor([row for rows in groups.values() for row in rows]).argsort()
        found = (
            best_boxes(self._processor, SimpleNamespace(logits=logits[row], pred_boxes=corners[row]))
            for row in order.split(1)
        )
        return [
            {"proposals": torch.cat([boxes, scores[:, None], labels[:, None]], dim=1)}
            for boxes, scores, labels in found
        ]

    def _batch(self, images: Sequence[Tensor], device: torch.device) -> dict[str, Tensor]:
        """`detector_input` on the device, and for several sizes, padded at the right and bottom under a mask."""
        height, width = (max(image.size(axis) for image in images) for axis in (1, 2))

        def stacked(parts: Sequence[Tensor]) -> Tensor:
            return torch.stack([pad(part, (0, width - part.size(-1), 0, height - part.size(-2))) for part in parts])

        levels = self._levels.to(device, non_blocking=True)
        scaled = [levels.gather(1, image.to(device).flatten(1).long()).view(image.shape) for image in images]
        if all(image.shape == images[0].shape for image in images):
            return {"pixel_values": torch.stack(scaled)}
        return {"pixel_values": stacked(scaled), "pixel_mask": stacked([torch.ones_like(one[0]) for one in scaled])}

    @cached_property
    def _levels(self) -> Tensor:
        """[3, 256] what the processor makes of each 8-bit value."""
        ramp = torch.arange(256, dtype=torch.uint8).view(16, 16).repeat(3, 1, 1)
        return detector_input(self._processor, ramp)["pixel_values"].reshape(3, 256)

    @cached_property
    def _processor(self) -> Any:
        from transformers import AutoImageProcessor

        return self.load(AutoImageProcessor)

    @cached_property
    def _loaded(self) -> Any:
        from transformers import AutoModelForObjectDetection

        with torch.random.fork_rng(devices=[]):
            return self.load_network(AutoModelForObjectDetection).eval()


def distinct_boxes(boxes: Tensor, scores: Tensor) -> Tensor:
    """The rows of the best boxes, whatever their class, without near duplicates and without empty ones."""
    rows = nms(boxes, scores, _DUPLICATE_IOU)
    return rows[area(boxes[rows]) > 0][:MAX_PROPOSALS]


def detector_pixels(processor: Any, image: Image.Image, side: int) -> Tensor:
    """[3, H, W] in 8 bits. A detector with one fixed input size keeps it, and the image is stretched to that."""
    if shortest := processor.size.get("shortest_edge"):
        scale = min(side, shortest) / max(min(image.size), max(image.size) * 3 / 5)
        # The processor's own resizing would leave a thin strip without a row.
        width, height = (max(round(length * scale), _SMALLEST_SIDE) for length in image.size)
    else:
        fixed = getattr(processor, "pad_size", None) or processor.size
        width, height = (fixed.get(name) or fixed.get(f"max_{name}") for name in ("width", "height"))
    return pil_to_tensor(image.resize((width, height), Image.Resampling.BILINEAR))


def detector_input(processor: Any, pixels: Tensor) -> Any:
    """The network's arguments. Nothing is padded, or its boxes would be fractions of the padded frame."""
    return processor(images=pixels, do_resize=False, do_pad=False, return_tensors="pt")


def best_boxes(processor: Any, output: Any) -> tuple[Tensor, Tensor, Tensor]:
    """One image's distinct boxes [K, 4] in fractions, with the detector's scores and classes, best first."""
    found = processor.post_process_object_detection(output, threshold=0, target_sizes=[(1, 1)])[0]
    boxes, scores = found["boxes"].float().cpu().clamp(0, 1), found["scores"].float().cpu()
    rows = distinct_boxes(boxes, scores)
    return boxes[rows], scores[rows], found["labels"].cpu()[rows]


def renamed_head(rows: Tensor, config: Any, names: Sequence[str]) -> Tensor:
    """A class head's rows for other `names`: a known name keeps its row, a new one gets the mean, "no object" stays."""
    classes, no_object = rows.tensor_split([config.num_labels])
    known = positions(names, [config.id2label[index] for index in range(config.num_labels)])
    return torch.cat([torch.cat([classes, classes.mean(dim=0, keepdim=True)])[known], no_object])
