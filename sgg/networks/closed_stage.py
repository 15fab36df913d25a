"""The two-stage network on a plain backbone: a linear head names the boxes, among the classes of its training."""

from typing import Any

from torch import Tensor, nn

from sgg.data.inputs import Inputs
from sgg.data.knowledge import Knowledge
from sgg.data.names import Names
from sgg.data.regions import Regions
from sgg.layers.labels import by_name
from sgg.networks.relation_model import RelationModel
from sgg.networks.two_stage import TwoStage
from sgg.settings.settings import Settings


class ClosedTwoStage(TwoStage):
    def __init__(self, settings: Settings, knowledge: Knowledge, *, channels: int, model: type[RelationModel]) -> None:
        super().__init__(settings, knowledge, channels=channels, model=model)
        self.object_head = by_name(nn.Linear(settings.node_width, len(knowledge.vectors)), "objects")

    def objects(self, inputs: Inputs, names: Names) -> tuple[Regions, Tensor, dict[str, Any]]:
        graph = self.regions_of(inputs, names)
        return *self.with_head(graph, self.object_head(graph.x)), {}
