"""From a model's class to its network."""

from typing import Any

from sgg.data.knowledge import Knowledge
from sgg.features.backbone import Backbone
from sgg.networks.interface import Network
from sgg.networks.relation_model import RelationModel
from sgg.networks.two_stage import TwoStage
from sgg.settings.settings import Settings


def build_network(
    model: Any, settings: Settings, knowledge: Knowledge, backbone: Backbone, *, channels: int
) -> Network:
    """A model that is a whole network builds on the backbone itself."""
    if issubclass(model, RelationModel):
        return TwoStage(settings, knowledge, channels=channels, model=model)
    return model(settings, knowledge, backbone)
