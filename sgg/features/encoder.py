"""The frozen encoder: from decoded images to maps and proposals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from graphs.errors import InputError
from sgg.features.backbone import Backbone
from sgg.features.detector import Detector
from sgg.features.pretrained import Result

# One image. For each stage that is wanted, the pixels that its `prepare` gave, or the result if that is known.
Work = dict[str, Tensor | Result]


class Encoded(NamedTuple):
    maps: Tensor  # [B, C, H, W] float32, on the device
    proposals: list[Tensor]  # [K, 5] boxes in fractions of the image and their scores, if they were asked for


@dataclass(frozen=True)
class Encoder:
    backbone: Backbone
    detector: Detector
    device: torch.device

    def stages(self, *, propose: bool) -> dict[str, Backbone | Detector]:
        return {"maps": self.backbone, **({"detections": self.detector} if propose else {})}

    def __call__(self, images: Sequence[Work]) -> tuple[Encoded, list[dict[str, Result]]]:
        """The batch, and for each image the results that are new."""
        new: list[dict[str, Result]] = [{} for _ in images]
        for name, stage in self.stages(propose="detections" in images[0]).items():
            waiting = [(row, pixels) for row, work in enumerate(images) if isinstance(pixels := work[name], Tensor)]
            # A CPU gains nothing from batches, and alone an image gets the same bits whatever its batch mates.
            step = 1 if self.device.type == "cpu" else len(images)
            for start in range(0, len(waiting), step):
                rows, batch = zip(*waiting[start : start + step], strict=True)
                for row, result in zip(rows, stage(batch, self.device), strict=True):
                    if not all(tensor.isfinite().all() for tensor in result.values()):
                        raise InputError(f"{stage.name} gives values that are not finite; its weights may be damaged")
                    new[row][name] = result
        done: list[dict] = [work | fresh for work, fresh in zip(images, new, strict=True)]
        maps = torch.stack([results["maps"]["map"].to(self.device, non_blocking=True) for results in done])
        proposals = [results["detections"]["proposals"] for results in done if "detections" in results]
        return Encoded(maps.float().permute(0, 3, 1, 2), proposals), new  # channels stay last, as pooling reads them
