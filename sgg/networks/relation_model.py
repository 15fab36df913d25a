"""What a model receives and gives."""

from typing import ClassVar, NamedTuple

from torch import Tensor, nn
from torch_geometric.data import Batch

from graphs.core.graph_set import GraphSet
from sgg.data.knowledge import Knowledge
from sgg.layers.frequency import FrequencyTable
from sgg.layers.labels import by_name
from sgg.settings.settings import Settings


class Logits(NamedTuple):
    objects: Tensor  # [N, classes]
    predicates: Tensor  # [E, 1 + predicates]; column 0 is "no relation"
    pair_features: Tensor | None = None  # [E, any width] for `predict --features`; by default, `edge_attr`
    losses: dict[str, Tensor] = {}  # noqa: RUF012 (in training, the model's own terms, already weighted)


class RelationModel(nn.Module):
    """Maps a batch of region features to `Logits`.

    The batch has the fields of `sgg.data.inputs.network_input`, and:
        - `x [N, node_width]`, and `edge_attr [E, ...]` as `read_edges` left it
        - `appearance [N, C]`: each object's mean patch, at unit length
        - `head_logits [N, classes]`: the shared object head's, detached
        - in training only: `teacher [N]`, the true labels (`UNLABELLED` for a detection of nothing), `node_weight [N]`,
          `targets [E]` and `image_weight [B]`, for a model's own losses, and for a decoder to read after its guess

    Attributes:
        pairs_interact: Whether a pair's logits depend on which other pairs are there. If not, prediction runs
            the model on a few thousand pairs at a time.
        objects_read_labels: Whether the object logits depend on the labels given. If so, training learns them only
            from images whose labels it withholds.
    """

    pairs_interact: ClassVar[bool] = False
    objects_read_labels: ClassVar[bool] = True

    def __init__(self, settings: Settings, knowledge: Knowledge) -> None:
        super().__init__()
        self.settings = settings

    def fit(self, graphs: GraphSet) -> None:
        """Before training, set what is counted in the training graphs."""
        for layer in self.modules():
            if isinstance(layer, FrequencyTable):
                layer.fit(graphs)

    def finish_epoch(self, epoch: int) -> None:
        """Called after each epoch's last step. They count from 1."""

    def read_edges(self, features: Tensor) -> Tensor:
        """Narrow `[E, edge_width]` features pair by pair, before those of all pairs are held at once."""
        return features

    def forward(self, graph: Batch) -> Logits:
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


def pair_mean(losses: Tensor, graph: Batch, *, counted: Tensor | None = None) -> Tensor:
    """The mean of `losses` [E] over the real pairs, plus `fake_weight` × that over the fake ones.

    Args:
        counted: [E] divide by the number of these pairs, not of all.
    """
    count = max(len(losses), graph.copies) if counted is None else counted.sum().clamp(min=graph.copies)
    return (losses * graph.image_weight[graph.batch[graph.edge_index[0]]]).sum() * graph.copies / count
