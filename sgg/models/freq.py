"""FREQ (Zellers et al., 2018)."""

from sgg.data.knowledge import Knowledge
from sgg.data.regions import Regions
from sgg.layers.frequency import FrequencyTable
from sgg.layers.naming import final_labels
from sgg.networks.relation_model import Logits, RelationModel
from sgg.settings.settings import Settings


class Freq(RelationModel):
    """The shared head names the objects, and training counts alone give each class pair's predicate."""

    has_context = False

    def __init__(self, settings: Settings, knowledge: Knowledge) -> None:
        super().__init__(settings, knowledge)
        self.table = FrequencyTable(knowledge.train_counts).requires_grad_(False)

    @classmethod
    def needs_photos(cls, settings: Settings) -> bool:
        return False

    @classmethod
    def learns_from_labels(cls, settings: Settings) -> bool:
        return False

    def forward(self, graph: Regions) -> Logits:
        return Logits(graph.head_logits, self.table(final_labels(graph, graph.head_logits), graph.edge_index))
