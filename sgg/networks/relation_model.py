"""What a two-stage model is."""

from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from sgg.data.inputs import Inputs
from sgg.data.knowledge import Knowledge
from sgg.data.regions import Regions
from sgg.data.targets import Losses, Targets
from sgg.layers.labels import by_name
from sgg.networks.interface import Model
from sgg.settings.settings import Settings


class Logits(NamedTuple):
    objects: Tensor  # [N, classes]
    predicates: Tensor  # [E, 1 + predicates]; column 0 is "no relation"
    pair_features: Tensor | None = None  # [E, any width] for `predict --features`; by default, `edge_attr`
    losses: dict[str, Tensor] = {}  # noqa: RUF012 (in training, weighted terms that need no target)
    inner: dict[str, Tensor] = {}  # noqa: RUF012 (whatever the model's `losses` reads besides)


class RelationModel(Model):
    """The second stage: it maps a batch of `Regions` to `Logits`.

    Attributes:
        pairs_interact: Whether a pair's logits depend on which other pairs are there. If not, prediction runs
            the model on a few thousand pairs at a time.
        objects_read_labels: Whether the object logits depend on the labels given. If so, training learns them only
            from images whose labels it withholds.
        logit_copies: How many tensors the size of its predicate logits it holds at once.
    """

    pairs_interact: ClassVar[bool] = False
    objects_read_labels: ClassVar[bool] = True
    logit_copies: ClassVar[int] = 2

    def __init__(self, settings: Settings, knowledge: Knowledge) -> None:
        super().__init__()
        self.settings = settings

    def losses(self, logits: Logits, graph: Inputs, targets: Targets) -> Losses:
        """Its own weighted terms, beside the cross-entropies that every model has."""
        return {}

    def read_edges(self, features: Tensor) -> Tensor:
        """Narrow `[E, edge_width]` features pair by pair, before those of all pairs are held at once."""
        return features

    def forward(self, graph: Regions) -> Logits:
        raise NotImplementedError

    def object_logits(self, head_logits: Tensor, own: Tensor) -> Tensor:
        """The model's own object logits; with `refine_head`, as a correction to the shared head's."""
        return head_logits + own if self.settings.refine_head else own

    def object_classifier(self, width: int, classes: int) -> nn.Linear:
        """The layer that gives `object_logits` its input. A correction starts at zero."""
        classifier = by_name(nn.Linear(width, classes), "objects")
        if self.settings.refine_head:
            nn.init.zeros_(classifier.weight)
            nn.init.zeros_(classifier.bias)
        return classifier
