"""FREQ (Zellers et al., 2018)."""

from torch_geometric.data import Batch

from sgg.data.knowledge import Knowledge
from sgg.layers.frequency import FrequencyTable
from sgg.layers.naming import final_labels
from sgg.networks.relation_model import Logits, RelationModel
from sgg.settings.settings import Settings


class Freq(RelationModel):
    """The shared head names the objects, and training counts alone give each class pair's predicate."""

    def __init__(self, settings: Settings, knowledge: Knowledge) -> None:
        super().__init__(settings, knowledge)
        self.table = FrequencyTable(knowledge.train_counts).requires_grad_(False)

    def forward(self, graph: Batch) -> Logits:
        return Logits(graph.head_logits, self.table(final_labels(graph, graph.head_logits), graph.edge_index))
