"""What a predicate classifier reads of a pair."""

import torch
from torch import Tensor, nn

from sgg.data.regions import Regions
from sgg.layers.averages import Average, Intervened
from sgg.layers.geometry import PAIR_GEOMETRY_WIDTH, pair_geometry, rivalry


class PairEncoder(Intervened):
    """A model's pair features `[E, in_width]` to what its last layer reads, `[E, width]`.

    As published, they pass unchanged. Otherwise this is an MLP that also reads any of: how the
    two boxes lie, both labels' word vectors, the pair's `rivalry`, or how alike the two objects look.
    A counterfactual pass reads the means of all these. For the labels, `role_shares` [2, classes] gives them: each
    class's share of the training relations' subjects, and of their objects.
    """

    role_shares: Tensor

    def __init__(
        self,
        in_width: int,
        width: int,
        *,
        geometry: bool,
        rivalry: bool,
        similarity: bool,
        labels: nn.Embedding | None,
        role_shares: Tensor,
        dropouts: tuple[float, float, float],
    ) -> None:
        super().__init__()
        reads_scene, (of_features, of_labels, dropout) = geometry or rivalry or similarity, dropouts
        is_mlp = reads_scene or labels is not None
        self.width = width if is_mlp else in_width
        self.geometry = nn.Linear(PAIR_GEOMETRY_WIDTH, width) if geometry else None
        self.rivalry = nn.Linear(4, width, bias=False) if rivalry else None
        self.similarity = nn.Linear(1, width, bias=False) if similarity else None
        self.scene_average = Average(width) if reads_scene else None
        self.labels = labels and nn.Sequential(
            labels.requires_grad_(False), nn.Dropout(of_labels), nn.Linear(labels.embedding_dim, 2 * width)
        )
        self.register_buffer("role_shares", role_shares, persistent=False)
        self.features, self.layers = nn.Sequential(), nn.Sequential()
        if is_mlp:
            # Some pairs train without the model's features, which on little data overfit sooner than the rest.
            self.features.extend([nn.Linear(in_width, width), nn.Dropout1d(of_features)])
            self.layers.extend(
                [nn.GELU(), nn.Dropout(dropout), nn.Linear(width, width), nn.GELU(), nn.Dropout(dropout)]
            )

    def forward(self, features: Tensor, graph: Regions, labels: Tensor) -> Tensor:
        subject, target = graph.edge_index
        hidden, scene = self.features(features), []
        if self.mode == "zero":
            return self.layers(hidden)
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
            if self.mode == "replace":
                roles = self.role_shares @ self.labels(torch.arange(self.role_shares.size(1), device=labels.device))
                subject, target = torch.zeros_like(subject), torch.ones_like(target)
            else:
                roles = self.labels(labels)
            as_subject, as_object = roles.chunk(2, dim=1)
            hidden = hidden + as_subject.index_select(0, subject) + as_object.index_select(0, target)
        return self.layers(hidden)
