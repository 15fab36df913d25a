"""The predicate classifier that models share."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from sgg.data.knowledge import Knowledge
from sgg.data.regions import Regions
from sgg.fast import Linear
from sgg.layers.frequency import FrequencyTable
from sgg.layers.labels import by_name, label_embedding
from sgg.layers.pair_encoder import PairEncoder
from sgg.settings.settings import Settings

_MOST_BACKGROUND = 25  # for each relation. A larger ratio may never be reached: GQA has about 50 in all.


def pair_encoder(settings: Settings, knowledge: Knowledge, in_width: int) -> PairEncoder:
    """The `PairEncoder` that a run's settings ask for."""
    seen, classes = knowledge.train_counts, len(knowledge.vocabulary.objects)
    roles = torch.zeros(2, classes).scatter_add(1, seen.triplets.T[::2], seen.counts.float().expand(2, -1))
    return PairEncoder(
        in_width,
        settings.predicate_width,
        geometry=settings.pair_geometry,
        rivalry=settings.pair_rivalry,
        similarity=settings.pair_similarity,
        labels=label_embedding(knowledge) if settings.pair_labels else None,
        role_shares=normalize(roles, p=1),
        dropouts=(settings.feature_dropout, settings.label_dropout, settings.dropout),
    )


class PredicateHead(nn.Module):
    """A `PairEncoder`, a linear layer and, with `frequency_bias`, the FREQ table.

    Shapes:
        - input: `features [E, width]`, the batch, `labels [N]`
        - output: logits `[E, 1 + predicates]`, and the features that the linear layer read
    """

    def __init__(self, settings: Settings, knowledge: Knowledge, width: int) -> None:
        super().__init__()
        self.encoder = pair_encoder(settings, knowledge, width)
        self.classifier = predicate_classifier(self.encoder.width, knowledge)
        self.frequency = FrequencyTable(knowledge.train_counts) if settings.frequency_bias else None
        start_at_prior(self.classifier, settings, knowledge)

    def forward(self, features: Tensor, graph: Regions, labels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder(features, graph, labels)
        logits = self.classifier(features)
        return logits if self.frequency is None else logits + self.frequency(labels, graph.edge_index), features


def predicate_classifier(width: int, knowledge: Knowledge) -> nn.Linear:
    return by_name(Linear(width, 1 + len(knowledge.vocabulary.predicates)), "predicates", first=1)


@torch.no_grad()
def start_at_prior(classifier: nn.Linear, settings: Settings, knowledge: Knowledge) -> None:
    """Start from the predicates' frequencies, unless FREQ gives them.

    A bias moves too slowly to learn them. The layers below would do it, and spend their range on a constant.
    """
    if not settings.frequency_bias:
        background = torch.tensor([settings.background_ratio]).clamp(1e-3, _MOST_BACKGROUND)
        classifier.bias.copy_(torch.cat([background, knowledge.predicate_shares]).log())
