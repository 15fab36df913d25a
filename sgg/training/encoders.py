"""Choosing a new run's encoder, and the settings that follow from it."""

from typing import Any

import torch

from graphs.errors import InputError
from sgg.features.encoder import Encoder, Source
from sgg.features.owl.detector import OpenConfig, open_config
from sgg.features.pretrained import Pretrained
from sgg.settings.choices import DETR
from sgg.settings.model_table import model_class
from sgg.settings.settings import Settings
from sgg.training.transfer import Parent


def encoder_settings(settings: Settings, parent: Parent | None) -> dict[str, Any]:
    """The values that suit the encoder, for those of its settings that nobody has set. A child keeps its parent's."""
    if parent:
        has_other_detector = settings.detector != parent.description.settings.detector
        return {"detector_side": Settings().detector_side} if has_other_detector else {}

    backbone, detector = _open_configs(settings)
    values: dict[str, Any] = {"pad_images": any(config.pad for config in (backbone, detector) if config)}
    if backbone:
        values["image_side"] = backbone.side
    if detector:
        values["detector_side"] = detector.side
    return values


def new_encoder(settings: Settings, device: torch.device) -> Encoder:
    """The encoder that the settings name, at its present revision."""
    backbone_config, detector_config = _open_configs(settings)
    backbone = Source(settings.backbone, is_open=backbone_config is not None)
    detector = Source(settings.detector, is_open=detector_config is not None)
    return Encoder.of(settings, backbone, detector, device)


def inherited_encoder(settings: Settings, parent: Parent, device: torch.device) -> Encoder:
    """The parent's encoder, at the revisions that it records. The child may name another detector."""
    before = parent.description
    changeable = {name: getattr(settings, name) for name in ("image_side", "pad_images", "detector_side", "runtime")}
    description = before.model_copy(update={"settings": before.settings.updated(changeable)})
    encoder = parent.folder.encoder(description, device)
    if settings.detector == before.settings.detector:
        return encoder
    if len(encoder.yielding("map")) > 1:  # the detector's cells are a part of the map
        raise InputError(f"{parent.folder.path} reads its detector's features, so a run from it cannot have another")
    return encoder.with_detector(settings.detector, side=settings.detector_side)


def _open_configs(settings: Settings) -> tuple[OpenConfig | None, OpenConfig | None]:
    """Of the backbone and of the detector. One that is no open-vocabulary detector, or is not used, has None."""

    def config_of(name: str) -> OpenConfig | None:
        return None if name == DETR else open_config(Pretrained(name))  # `paper` need not ask the Hub about DETR

    uses_detector = not model_class(settings.model).finds_boxes
    return config_of(settings.backbone), config_of(settings.detector) if uses_detector else None
