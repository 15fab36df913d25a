"""The predicate classifier that models share."""

from torch import Tensor, nn
from torch_geometric.data import Batch

from sgg.knowledge import Knowledge
from sgg.layers.frequency import FrequencyTable
from sgg.layers.geometry import PAIR_GEOMETRY_WIDTH, pair_geometry, rivalry
from sgg.layers.labels import label_embedding
from sgg.settings import Settings


class PredicateHead(nn.Module):
    """A model's pair features `[E, width]` to predicate logits `[E, 1 + predicates]`.

    As published, this is one linear layer. With any of the `pair_` settings it is an MLP that also reads how the
    two boxes lie, both labels' word vectors, the pair's `rivalry`, or how alike the two objects look.
    """

    def __init__(self, settings: Settings, knowledge: Knowledge, width: int) -> None:
        super().__init__()
        outputs, hidden = 1 + len(knowledge.vocabulary.predicates), settings.predicate_width
        self.geometry = nn.Linear(PAIR_GEOMETRY_WIDTH, hidden) if settings.pair_geometry else None
        self.rivalry = nn.Linear(4, hidden, bias=False) if settings.pair_rivalry else None
        self.similarity = nn.Linear(1, hidden, bias=False) if settings.pair_similarity else None
        self.labels = None
        if settings.pair_labels:
            table = label_embedding(knowledge).requires_grad_(False)
            self.labels = nn.Sequential(
                table, nn.Dropout(settings.label_dropout), nn.Linear(table.embedding_dim, 2 * hidden)
            )
        self.frequency = FrequencyTable(knowledge.train_counts) if settings.frequency_bias else None
        is_mlp = settings.pair_geometry or settings.pair_labels or settings.pair_rivalry or settings.pair_similarity
        self.features = nn.Sequential(nn.Linear(width, hidden if is_mlp else outputs))
        self.classifier = nn.Sequential()
        if is_mlp:
            # Some pairs train without the model's features, which on little data overfit sooner than the rest.
            self.features.append(nn.Dropout1d(settings.feature_dropout))
            for size in (hidden, outputs):
                self.classifier.extend([nn.GELU(), nn.Dropout(settings.dropout), nn.Linear(hidden, size)])

    def forward(self, features: Tensor, graph: Batch, labels: Tensor) -> Tensor:
        subject, target = graph.edge_index
        hidden = self.features(features)
        if self.rivalry is not None:
            hidden = hidden + self.rivalry(rivalry(graph, labels))
        if self.similarity is not None:
            cosine = (graph.appearance[subject] * graph.appearance[target]).sum(dim=1, keepdim=True)
            hidden = hidden + self.similarity(cosine - 0.5)
        if self.geometry is not None:
            hidden = hidden + self.geometry(pair_geometry(graph.unit_boxes[subject], graph.unit_boxes[target]))
        if self.labels is not None:
            as_subject, as_object = self.labels(labels).chunk(2, dim=1)
            hidden = hidden + as_subject.index_select(0, subject) + as_object.index_select(0, target)
        logits = self.classifier(hidden)
        return logits if self.frequency is None else logits + self.frequency(labels, graph.edge_index)
