"""The frozen encoder: the extractors that a run uses, and their results for a batch of photos."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from graphs.errors import InputError
from sgg.devices import fp32_products
from sgg.features.backbone import Backbone
from sgg.features.detector import Detector
from sgg.features.extractor import NETWORK_LOCK, Extractor, Framing, Output, Result
from sgg.features.owl.detector import OpenDetector, OpenProposer, open_config
from sgg.features.pretrained import Pretrained
from sgg.settings.settings import Settings

USUAL_OUTPUTS: frozenset[Output] = frozenset({"map", "cell_boxes"})  # what every network reads, if it is there


class Encoded(NamedTuple):
    """The encoder's outputs for B graphs, P of which have a photo. The tensors with a row for each photo are on the
    encoder's device, in float32. One that no extractor yields, or that nobody asked for, has no channels.
    """

    has_photo: Tensor  # [B]
    maps: Tensor  # [P, C, H, W] the channels of all extractors that yield a map, in their order
    cell_boxes: Tensor  # [P, 5, H, W]
    hidden: Tensor  # [P, width, H, W]
    proposals: list[Tensor]  # for each photo [K, 6], on the CPU; an empty list unless they were asked for


class Source(NamedTuple):
    """A pretrained model, as a run records it."""

    name: str
    revision: str | None = None
    is_open: bool = False  # it is an open-vocabulary detector


@dataclass(frozen=True)
class Encoder:
    """One to three frozen `Extractor`s. Each run has one of these line-ups:

    | options                   | extractors                 | yields                             |
    |---------------------------|----------------------------|------------------------------------|
    | the default               | `OpenDetector`             | map, cell_boxes, hidden            |
    | `--backbone`              | `OpenDetector`, `Backbone` | map, cell_boxes, hidden            |
    | `--detector`              | `OpenDetector`, `Detector` | map, cell_boxes, hidden, proposals |
    | both: a closed encoder    | `Backbone`, `Detector`     | map, proposals                     |

    In SGDet, the boxes are the proposals if it yields any. Otherwise the network chooses among the cells' boxes.
    """

    extractors: tuple[Extractor, ...]  # an open-vocabulary detector comes first, and one that yields proposals last
    device: torch.device

    @classmethod
    def of(cls, settings: Settings, backbone: Source, detector: Source, device: torch.device) -> "Encoder":
        runtime = settings.runtime
        kind = OpenDetector if backbone.is_open else Backbone
        framing = Framing(settings.image_side, settings.pad_images)
        for_map = kind(backbone.name, framing, revision=backbone.revision, runtime=runtime)
        if not detector.is_open:
            closed = Detector(detector.name, side=settings.detector_side, revision=detector.revision, runtime=runtime)
            return cls((for_map, closed), device)

        framing = Framing(settings.detector_side, settings.pad_images)
        for_boxes = OpenDetector(detector.name, framing, revision=detector.revision, runtime=runtime)
        if backbone.is_open and for_map.revision == for_boxes.revision:  # one model, which need run only once
            return cls((for_map,), device)
        return cls((for_boxes, for_map), device)

    def with_detector(self, name: str, *, side: int) -> "Encoder":
        """This encoder with the same map, and with its boxes from the detector `name`. `side` is for a closed one."""
        for_maps = self.yielding("map")
        files = Pretrained(name)
        if self.open_detector and self.open_detector.revision == files.revision:
            return replace(self, extractors=for_maps)
        config = open_config(files)
        proposer: Extractor
        if config:
            proposer = OpenProposer(name, Framing(config.side), runtime=self.backbone.runtime)
        else:
            proposer = Detector(name, side=side, runtime=self.backbone.runtime)
        return replace(self, extractors=(*for_maps, proposer))

    def yielding(self, *outputs: Output) -> tuple[Extractor, ...]:
        """The extractors that yield any of these outputs."""
        return tuple(extractor for extractor in self.extractors if not extractor.yields.isdisjoint(outputs))

    def yields(self, output: Output) -> bool:
        return bool(self.yielding(output))

    @property
    def open_detector(self) -> OpenDetector | None:
        """The extractor whose cells can be scored for any name, if there is one."""
        return cast(OpenDetector | None, next(iter(self.yielding("cell_boxes")), None))

    @property
    def backbone(self) -> Backbone | OpenDetector:
        """The extractor that `--backbone` names."""
        return cast(Backbone | OpenDetector, self.yielding("map")[-1])

    @property
    def detector(self) -> Detector | OpenDetector:
        """The extractor that `--detector` names, from which SGDet has its boxes."""
        return cast(Detector | OpenDetector, (self.yielding("proposals") or self.yielding("cell_boxes"))[0])

    def extent(self, image_size: Tensor) -> Tensor:
        """[G, 2] the share of the map's width and height that photos of these sizes cover. The rest is padding."""
        return self.backbone.framing.extent(image_size)

    def run(self, extractor: Extractor, images: Sequence[Tensor]) -> list[Result]:
        """Run one of the extractors on images that it has prepared."""
        images = [pixels.to(self.device, non_blocking=True) for pixels in images]  # a stack would not be pinned
        # A CPU gains nothing from batches, and alone an image gets the same bits whatever its batch mates.
        step = 1 if self.device.type == "cpu" else len(images)
        results = []
        with NETWORK_LOCK, fp32_products(self.device, tf32=extractor.runtime_on(self.device) == "tf32"):
            for start in range(0, len(images), step):
                results += extractor(images[start : start + step], self.device)
        return results

    def collate(self, photos: Sequence[Sequence[Result]], outputs: Collection[Output]) -> Encoded:
        """Make one batch of the results for B graphs. Each has a result of every extractor that ran, or no photo."""
        has_photo = torch.tensor([bool(results) for results in photos])
        by_extractor = list(zip(*filter(None, photos), strict=True))

        def batched(output: Output) -> list[Tensor]:
            """[P, channels, H, W] from each extractor that has it. Channels stay last in memory, for pooling."""
            batches = []
            for results in by_extractor:
                if output in outputs and output in results[0]:
                    grids = [result[output].to(self.device, non_blocking=True) for result in results]
                    batches.append(torch.stack(grids).float().permute(0, 3, 1, 2))
            return batches

        maps = _joined(batched("map")) if by_extractor else torch.zeros(0, 0, 1, 1, device=self.device)
        nothing = maps[:, :0]
        return Encoded(
            has_photo,
            maps,
            cell_boxes=next(iter(batched("cell_boxes")), nothing),
            hidden=next(iter(batched("hidden")), nothing),
            proposals=[result["proposals"] for results in photos for result in results if "proposals" in result],
        )


def require_finite(extractor: Extractor, results: Sequence[Result]) -> None:
    checks = [tensor.isfinite().all() for result in results for tensor in result.values()]
    if checks and not torch.stack(checks).all():
        raise InputError(f"{extractor.name} gives values that are not finite; its weights may be damaged")


def _joined(maps: Sequence[Tensor]) -> Tensor:
    """The channels of several maps [P, C, H, W] side by side, at the first one's size."""
    joined = maps[0]
    for other in maps[1:]:
        if other.shape[2:] != joined.shape[2:]:
            other = interpolate(other, joined.shape[2:], mode="bilinear", antialias=True)
        joined = torch.cat([joined, other], dim=1).contiguous(memory_format=torch.channels_last)
    return joined
