"""The whole trainable network F: map → norm → RoI pooling → shared object head → model."""

import copy
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch

from graphs.core.graph_set import GraphSet
from graphs.errors import InputError
from sgg.data.inputs import with_pairs
from sgg.data.knowledge import Knowledge
from sgg.features.backbone import Backbone
from sgg.layers.labels import by_name
from sgg.layers.regions import RegionEncoder
from sgg.models import MODELS, RelationModel
from sgg.models.egtr.model import Egtr
from sgg.settings.settings import Settings
from sgg.transforms import MapNorm

_CHUNK_VALUES = 2**25  # bounds the widest tensor of a chunk of pairs, at 128 MB


class Output(NamedTuple):
    head: Tensor  # [N, classes] logits of the shared object head
    objects: Tensor  # [N, classes]
    predicates: Tensor  # [E, 1 + predicates]
    objectness: Tensor | None = None  # [N] for detected boxes, the logit of being an object at all
    features: tuple[Tensor, Tensor] | None = None  # [N, ...] and [E, ...], if asked for
    losses: dict[str, Tensor] = {}  # noqa: RUF012 (the model's own)


class Network(nn.Module):
    """A two-stage network. Its `feature_map` may be real or fake."""

    def __init__(self, settings: Settings, knowledge: Knowledge, *, channels: int, model: type[RelationModel]) -> None:
        super().__init__()
        self.is_padded = settings.pad_images
        self.regions = RegionEncoder(settings, channels)
        self.object_head = by_name(nn.Linear(settings.node_width, len(knowledge.vocabulary.objects)), "objects")
        self.model = model(settings, knowledge)
        self.norm = MapNorm(settings.norm, channels)
        # A correction to the detector's own score, which only training on detected boxes moves from zero.
        self.objectness = nn.Linear(settings.node_width + 1, 1)
        for weight in self.objectness.parameters():
            nn.init.zeros_(weight)
        # Patches are far wider than what the model reads, and each chunk of the model repeats its work on objects.
        self.pairs_per_chunk = max(2, _CHUNK_VALUES // max(settings.edge_width, 1024))
        widest = channels * settings.edge_patch**2 * (1 + settings.spatial_masks)
        self.patches_per_chunk = min(self.pairs_per_chunk, max(2, _CHUNK_VALUES // widest))

    def fit(self, graphs: GraphSet) -> None:
        self.model.fit(graphs)

    def slow_parameters(self) -> Iterable[nn.Parameter]:
        """Those whose rate `region_rate_factor` scales."""
        return [*self.regions.node_head.parameters(), *self.regions.edge_head.parameters()]

    def forward(self, graph: Batch, *, features: bool = False) -> Output:
        """In evaluation mode pairs go in chunks, which bounds memory and changes no result."""
        graph, maps = copy.copy(graph), self._normalised(graph)
        graph.x, graph.appearance = self.regions.nodes(maps, graph)
        head_logits = self.object_head(graph.x)
        graph.head_logits = head_logits.detach()
        objectness = self._objectness(graph.x, graph.detector_score) if "detector_score" in graph else None
        if objectness is not None and not self.training:
            graph.objectness = objectness.sigmoid()

        predicates, pair_features = [], []
        for chunk in [graph] if self.model.pairs_interact else self._chunks(graph, self.pairs_per_chunk):
            pooled = (self.regions.edges(maps, part) for part in self._chunks(chunk, self.patches_per_chunk))
            edge_attr = torch.cat([self.model.read_edges(rows) for rows in pooled])
            logits = self.model(copy.copy(chunk).update({"edge_attr": edge_attr}))
            predicates.append(logits.predicates)
            if features:
                pair_features.append(edge_attr if logits.pair_features is None else logits.pair_features)
        kept = (graph.x, torch.cat(pair_features)) if features else None
        return Output(head_logits, logits.objects, torch.cat(predicates), objectness, kept, logits.losses)

    def class_scores(self, graph: Batch) -> Tensor:
        """[N, classes] for detected boxes, how likely each is an object of each class, by the shared head alone."""
        x, _ = self.regions.nodes(self._normalised(graph), graph)
        return self.object_head(x).softmax(dim=1) * self._objectness(x, graph.detector_score).sigmoid()[:, None]

    def _chunks(self, graph: Batch, size: int) -> list[Batch]:
        if self.training or graph.num_edges <= size:
            return [graph]
        return [with_pairs(graph, pairs) for pairs in graph.edge_index.split(size, dim=1)]

    def _normalised(self, graph: Batch) -> Tensor:
        return self.norm(graph.feature_map, graph.unit_boxes, graph.ptr, graph.map_extent if self.is_padded else None)

    def _objectness(self, x: Tensor, detector_score: Tensor) -> Tensor:
        prior = detector_score.nan_to_num(1).logit(eps=1e-4)
        return prior + self.objectness(torch.cat([x, prior[:, None]], dim=1))[:, 0]


def build_network(settings: Settings, knowledge: Knowledge, backbone: Backbone, *, channels: int) -> Network | Egtr:
    model = model_class(settings.model)
    if issubclass(model, Egtr):
        return model(settings, knowledge, backbone)
    return Network(settings, knowledge, channels=channels, model=model)


def model_class(name: str) -> type[RelationModel] | type[Egtr]:
    if name not in MODELS:
        raise InputError(f"there is no model {name!r}; the models are: {', '.join(MODELS)}")
    return MODELS[name]
