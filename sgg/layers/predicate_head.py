"""The predicate classifier that models share."""

from torch import Tensor, nn
from torch_geometric.data import Batch

from sgg.data.knowledge import Knowledge
from sgg.layers.averages import Average
from sgg.layers.frequency import FrequencyTable
from sgg.layers.geometry import PAIR_GEOMETRY_WIDTH, pair_geometry, rivalry
from sgg.layers.labels import by_name, label_embedding
from sgg.settings.settings import Settings


class PairEncoder(nn.Module):
    """A model's pair features `[E, in_width]` to what its last layer reads, `[E, width]`.

    As published, they pass unchanged. With any of the `pair_` settings this is an MLP that also reads how the
    two boxes lie, both labels' word vectors, the pair's `rivalry`, or how alike the two objects look.
    """

    def __init__(self, settings: Settings, knowledge: Knowledge, in_width: int) -> None:
        super().__init__()
        reads_scene = settings.pair_geometry or settings.pair_rivalry or settings.pair_similarity
        is_mlp = reads_scene or settings.pair_labels
        self.width = width = settings.predicate_width if is_mlp else in_width
        self.geometry = nn.Linear(PAIR_GEOMETRY_WIDTH, width) if settings.pair_geometry else None
        self.rivalry = nn.Linear(4, width, bias=False) if settings.pair_rivalry else None
        self.similarity = nn.Linear(1, width, bias=False) if settings.pair_similarity else None
        self.scene_average = Average(width) if reads_scene else None
        self.labels = None
        if settings.pair_labels:
            table = label_embedding(knowledge).requires_grad_(False)
            self.labels = nn.Sequential(
                table, nn.Dropout(settings.label_dropout), nn.Linear(table.embedding_dim, 2 * width)
            )
        self.features, self.layers = nn.Sequential(), nn.Sequential()
        if is_mlp:
            # Some pairs train without the model's features, which on little data overfit sooner than the rest.
            self.features.extend([nn.Linear(in_width, width), nn.Dropout1d(settings.feature_dropout)])
            self.layers.extend([nn.GELU(), nn.Dropout(settings.dropout), nn.Linear(width, width)])
            self.layers.extend([nn.GELU(), nn.Dropout(settings.dropout)])

    def forward(self, features: Tensor, graph: Batch, labels: Tensor) -> Tensor:
        subject, target = graph.edge_index
        hidden, scene = self.features(features), []
        if self.rivalry is not None:
            scene.append(self.rivalry(rivalry(graph, labels)))
        if self.similarity is not None:
            cosine = (graph.appearance[subject] * graph.appearance[target]).sum(dim=1, keepdim=True)
            scene.append(self.similarity(cosine - 0.5))
        if self.geometry is not None:
            scene.append(self.geometry(pair_geometry(graph.unit_boxes[subject], graph.unit_boxes[target])))
        if self.scene_average is not None:
            hidden = hidden + self.scene_average(sum(scene[1:], scene[0]))
        if self.labels is not None:
            as_subject, as_object = self.labels(labels).chunk(2, dim=1)
            hidden = hidden + as_subject.index_select(0, subject) + as_object.index_select(0, target)
        return self.layers(hidden)


class PredicateHead(nn.Module):
    """A `PairEncoder`, a linear layer and, with `frequency_bias`, the FREQ table.

    Shapes:
        - input: `features [E, width]`, the batch, `labels [N]`
        - output: logits `[E, 1 + predicates]`, and the features that the linear layer read
    """

    def __init__(self, settings: Settings, knowledge: Knowledge, width: int) -> None:
        super().__init__()
        self.encoder = PairEncoder(settings, knowledge, width)
        self.classifier = predicate_classifier(self.encoder.width, knowledge)
        self.frequency = FrequencyTable(knowledge.train_counts) if settings.frequency_bias else None

    def forward(self, features: Tensor, graph: Batch, labels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder(features, graph, labels)
        logits = self.classifier(features)
        return logits if self.frequency is None else logits + self.frequency(labels, graph.edge_index), features


def predicate_classifier(width: int, knowledge: Knowledge) -> nn.Linear:
    return by_name(nn.Linear(width, 1 + len(knowledge.vocabulary.predicates)), "predicates", first=1)
