"""The two-stage network on a plain backbone: a linear head names the boxes, among the classes of its training."""

from torch import nn

from sgg.data.inputs import Inputs
from sgg.data.knowledge import Knowledge
from sgg.data.names import Names
from sgg.layers.labels import by_name
from sgg.networks.relation_model import RelationModel
from sgg.networks.two_stage import Objects, TwoStage
from sgg.settings.settings import Settings


class ClosedTwoStage(TwoStage):
    def __init__(self, settings: Settings, knowledge: Knowledge, *, channels: int, model: type[RelationModel]) -> None:
        super().__init__(settings, knowledge, channels=channels, model=model)
        self.object_head = by_name(nn.Linear(settings.node_width, len(knowledge.vectors)), "objects")

    def name_objects(self, inputs: Inputs, names: Names) -> Objects:
        regions = self.pool_regions(inputs, names)
        return self.with_head(regions, self.object_head(regions.x))
