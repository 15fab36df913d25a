"""The frozen encoder: from decoded images to maps and proposals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from graphs.errors import InputError
from sgg.devices import fp32_products
from sgg.features.backbone import Backbone, Framing
from sgg.features.detector import Detector, proposals_of
from sgg.features.open_detector import OpenDetector, open_layout
from sgg.features.pretrained import Pretrained, Result
from sgg.settings.settings import Settings

# One image: for each stage, the pixels that its `prepare` gave, or the result if that is known. Empty without a photo.
Work = dict[str, Tensor | Result]


class Encoded(NamedTuple):
    """Of B graphs, P of which have a photo."""

    maps: Tensor  # [P, C, H, W] float32, on the device. The reader's channels come first.
    tokens: Tensor  # [P, 5, H, W] each cell's box and salience; no channels without a reader
    has_photo: Tensor  # [B]
    proposals: list[Tensor]  # [K, 6] of a detector that is not the reader, if they were asked for


class Source(NamedTuple):
    name: str
    revision: str | None = None


@dataclass(frozen=True)
class Encoder:
    """By default its three parts are one open-vocabulary detector, which runs once.

    Attributes:
        backbone: Gives the map.
        detector: Gives the proposals.
        reader: Whichever of the two scores any name, if one does. Its cells join the map.
    """

    backbone: Backbone | OpenDetector
    detector: Detector | OpenDetector
    reader: OpenDetector | None
    device: torch.device

    @classmethod
    def of(
        cls, settings: Settings, backbone: Source, detector: Source, open_parts: Sequence[str], device: torch.device
    ) -> "Encoder":
        """`open_parts` names those of "backbone" and "detector" that are open-vocabulary detectors."""
        kind: Any = OpenDetector if "backbone" in open_parts else Backbone
        first = kind(
            backbone.name,
            Framing(settings.image_side, settings.pad_images),
            revision=backbone.revision,
            runtime=settings.runtime,
        )
        if "detector" not in open_parts:
            closed = Detector(
                detector.name, side=settings.detector_side, revision=detector.revision, runtime=settings.runtime
            )
            return cls(first, closed, first if "backbone" in open_parts else None, device)
        framing = Framing(settings.detector_side, settings.pad_images)
        second = OpenDetector(detector.name, framing, revision=detector.revision, runtime=settings.runtime)
        is_one = "backbone" in open_parts and first.revision == second.revision
        return cls(first, first if is_one else second, first if is_one else second, device)

    def with_detector(self, name: str, *, side: int) -> "Encoder":
        """With the proposals of another detector."""
        layout, runtime = open_layout(Pretrained(name)), self.backbone.runtime
        other = (
            OpenDetector(name, Framing(layout["side"]), runtime=runtime)
            if layout
            else Detector(name, side=side, runtime=runtime)
        )
        is_own = self.reader is not None and self.reader.revision == other.revision
        return Encoder(self.backbone, self.reader if self.reader and is_own else other, self.reader, self.device)

    @property
    def proposes_apart(self) -> bool:
        """Whether proposals need a pass of their own. Otherwise the network finds them among the reader's tokens."""
        return self.detector is not self.reader

    def stages(self, *, propose: bool) -> dict[str, Backbone | Detector | OpenDetector]:
        parts = {
            "tokens": self.reader,
            "maps": None if self.backbone is self.reader else self.backbone,
            "detections": self.detector if propose and self.proposes_apart else None,
        }
        return {name: part for name, part in parts.items() if part}

    def __call__(self, images: Sequence[Work]) -> tuple[Encoded, list[dict[str, Result]]]:
        """The batch, and for each image the results that are new."""
        new: list[dict[str, Result]] = [{} for _ in images]
        stages = self.stages(propose=True)
        for name, stage in stages.items():
            waiting = [
                (row, pixels.to(self.device, non_blocking=True))  # each alone: a stack would not be in pinned memory
                for row, work in enumerate(images)
                if isinstance(pixels := work.get(name), Tensor)
            ]
            # A CPU gains nothing from batches, and alone an image gets the same bits whatever its batch mates.
            step = 1 if self.device.type == "cpu" else max(len(waiting), 1)
            for start in range(0, len(waiting), step):
                rows, batch = zip(*waiting[start : start + step], strict=True)
                with fp32_products(self.device, tf32=stage.runtime_on(self.device) == "tf32"):
                    for row, result in zip(rows, stage(batch, self.device), strict=True):
                        new[row][name] = result
        for name, stage in stages.items():  # a GPU is waited for once, when it has been given all the work
            checks = [tensor.isfinite().all() for results in new for tensor in results.get(name, {}).values()]
            if checks and not torch.stack(checks).all():
                raise InputError(f"{stage.name} gives values that are not finite; its weights may be damaged")
        done: list[dict] = [work | fresh for work, fresh in zip(images, new, strict=True) if work]
        found = [results["detections"] for results in done if "detections" in results]
        proposals = [
            result["proposals"] if "proposals" in result else proposals_of(result["tokens"]) for result in found
        ]
        return Encoded(*self._maps(done), torch.tensor(list(map(bool, images))), proposals), new

    def _maps(self, done: Sequence[dict[str, Result]]) -> tuple[Tensor, Tensor]:
        def stacked(stage: str, key: str) -> Tensor:
            cells = torch.stack([results[stage][key].to(self.device, non_blocking=True) for results in done])
            return cells.float().permute(0, 3, 1, 2)  # channels stay last in memory, as pooling reads them

        if not done:
            return torch.zeros(0, 0, 1, 1, device=self.device), torch.zeros(0, 0, 1, 1, device=self.device)
        first, *others = (stacked(stage, "map") for stage in self.stages(propose=False))
        for other in others:
            other = (
                other
                if other.shape[2:] == first.shape[2:]
                else interpolate(other, first.shape[2:], mode="bilinear", antialias=True)
            )
            first = torch.cat([first, other], dim=1).contiguous(memory_format=torch.channels_last)
        return first, stacked("tokens", "tokens") if self.reader else first[:, :0]
