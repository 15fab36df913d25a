"""The whole trainable network F: map → norm → RoI pooling → shared object head → model."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch

from graphs.errors import InputError
from sgg.inputs import with_pairs
from sgg.knowledge import Knowledge
from sgg.layers.regions import RegionEncoder
from sgg.models import MODELS, RelationModel
from sgg.settings import Settings
from sgg.transforms import normalise

_CHUNK_VALUES = 2**25  # bounds the widest tensor of a chunk of pairs, at 128 MB


class Output(NamedTuple):
    head: Tensor  # [N, classes] logits of the shared object head
    objects: Tensor  # [N, classes]
    predicates: Tensor  # [E, 1 + predicates]


class Network(nn.Module):
    """Takes the batch of `sgg.inputs.network_input`, with a real or a fake `feature_map`."""

    def __init__(self, settings: Settings, knowledge: Knowledge, *, channels: int) -> None:
        super().__init__()
        self.norm, self.is_padded = settings.norm, settings.pad_images
        self.regions = RegionEncoder(settings, channels)
        self.object_head = nn.Linear(settings.node_width, len(knowledge.vocabulary.objects))
        self.model = model_class(settings.model)(settings, knowledge)
        widest = max(channels * settings.edge_patch**2 * (1 + settings.spatial_masks), settings.edge_width, 1024)
        self.pairs_per_chunk = max(2, _CHUNK_VALUES // widest)

    def forward(self, graph: Batch) -> Output:
        """In evaluation mode pairs go in chunks, which bounds memory and changes no result."""
        graph = copy.copy(graph)
        extent = graph.map_extent if self.is_padded else None
        maps = normalise(graph.feature_map, graph.unit_boxes, graph.ptr, norm=self.norm, extent=extent)
        graph.x, graph.appearance = self.regions.nodes(maps, graph)
        head_logits = self.object_head(graph.x)
        graph.head_logits = head_logits.detach()

        chunks = [graph]
        if not self.training and graph.num_edges > self.pairs_per_chunk:
            chunks = [with_pairs(graph, pairs) for pairs in graph.edge_index.split(self.pairs_per_chunk, dim=1)]
        edges = (self.model.read_edges(self.regions.edges(maps, chunk)) for chunk in chunks)
        if self.model.pairs_interact:
            logits = [self.model(_with_edges(graph, torch.cat(list(edges))))]
        else:
            logits = [self.model(_with_edges(chunk, part)) for chunk, part in zip(chunks, edges, strict=True)]
        return Output(head_logits, logits[0].objects, torch.cat([part.predicates for part in logits]))


def model_class(name: str) -> type[RelationModel]:
    if name not in MODELS:
        raise InputError(f"there is no model {name!r}; the models are: {', '.join(MODELS)}")
    return MODELS[name]


def _with_edges(graph: Batch, edge_attr: Tensor) -> Batch:
    graph = copy.copy(graph)
    graph.edge_attr = edge_attr
    return graph
