"""From a model's class to its network."""

from typing import Any

from sgg.data.knowledge import Knowledge
from sgg.features.encoder import Encoder
from sgg.networks.closed_stage import ClosedTwoStage
from sgg.networks.interface import Network
from sgg.networks.open_stage import OpenTwoStage
from sgg.networks.relation_model import RelationModel
from sgg.settings.settings import Settings


def build_network(model: Any, settings: Settings, knowledge: Knowledge, encoder: Encoder, *, channels: int) -> Network:
    """A run that has learned from no photo has no `channels`. A model that is a whole network builds on the encoder."""
    if not issubclass(model, RelationModel):
        return model(settings, knowledge, encoder)
    if encoder.open_detector:
        return OpenTwoStage(settings, knowledge, channels=channels, model=model, detector=encoder.open_detector)
    return ClosedTwoStage(settings, knowledge, channels=channels, model=model)
