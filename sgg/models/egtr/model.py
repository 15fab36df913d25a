"""EGTR (Im et al., 2024) on transformers' DETR: relations are read from the decoder's own self-attention."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout
from torchvision.ops import box_convert

from graphs.errors import InputError
from sgg.data.inputs import Inputs
from sgg.data.knowledge import Knowledge
from sgg.data.pairs import all_pairs
from sgg.data.targets import Losses, Targets
from sgg.features.backbone import Backbone
from sgg.features.detector import renamed_head
from sgg.features.encoder import Encoder
from sgg.layers.frequency import FrequencyTable
from sgg.layers.labels import by_name
from sgg.models.egtr.set_losses import Scene, set_losses
from sgg.networks.interface import Beliefs, Model, Network, Question
from sgg.settings.choices import DETR
from sgg.settings.settings import Settings
from sgg.transforms import LEE, MapNorm

_DEFAULTS: dict[str, Any] = {
    "task": "sgdet",
    "backbone": DETR,
    "image_side": 400,
    "pad_images": False,
    "frequency_bias": True,
    "epochs": 6,
    "batch_size": 4,
    "optimiser": "adamw",
    "learning_rate": 1e-3,
    "region_rate_factor": 0.02,
    "weight_decay": 1e-4,
    "gradient_clip": 0.1,
    "augment": "none",
}
_FIXED = {
    "task": ("sgdet", "it finds its own boxes, so SGDet is its one task"),
    "augment": ("none", "it reads neither labels nor given boxes, which the augmentations change"),
    "pad_images": (False, "its transformer would read the padding"),
}


class GatedPairs(nn.Module):
    """The first layer of both MLPs, on `r_ij = Σ_l σ(w·r^l_ij + b) r^l_ij`, with `r^l_ij = [A_l q_i; B_l k_j]`.

    The layer is linear, so it reads each query and key once, and no r is ever built.

    Shapes:
        - input: `queries` and `keys`, both `[B, Q, sources, width]`
        - output: `[B, Q, Q, out_width]`
    """

    def __init__(self, sources: int, width: int, out_width: int) -> None:
        super().__init__()
        self.of_queries = nn.ModuleList(nn.Linear(width, width) for _ in range(sources))
        self.of_keys = nn.ModuleList(nn.Linear(width, width) for _ in range(sources))
        self.gate, self.first = nn.Linear(2 * width, 1), nn.Linear(2 * width, out_width)

    def forward(self, queries: Tensor, keys: Tensor) -> Tensor:
        weights = torch.cat([self.gate.weight, self.first.weight]).chunk(2, dim=1)
        subjects, targets = (
            torch.stack([layer(rows) for layer, rows in zip(layers, given.unbind(2), strict=True)], dim=2) @ weight.T
            for layers, given, weight in zip((self.of_queries, self.of_keys), (queries, keys), weights, strict=True)
        )
        gates = (
            subjects[:, :, None, :, 0] + targets[:, None, :, :, 0] + self.gate.bias
        ).sigmoid()  # [B, Q, Q, sources]
        return gates @ subjects[..., 1:] + (gates.transpose(1, 2) @ targets[..., 1:]).transpose(1, 2) + self.first.bias


class Egtr(Model, Network):
    """The one-stage network: the frozen map of a DETR's ResNet → norm → that DETR's transformer → a `Scene`."""

    tasks, finds_boxes, has_context, most_names = ("sgdet",), True, False, 20_000
    defaults = _DEFAULTS

    def __init__(self, settings: Settings, knowledge: Knowledge, encoder: Encoder) -> None:
        from transformers import DetrForObjectDetection

        super().__init__()
        detr = encoder.backbone.load_network(DetrForObjectDetection)
        detr.model.backbone = nn.Identity()  # its maps come from the cache
        self.detr, self.boxes = detr.model, detr.bbox_predictor
        width, hidden, vocabulary = detr.config.d_model, settings.predicate_width, knowledge.vocabulary
        self.norm = MapNorm(settings.norm, self.detr.input_projection.in_channels)
        self.objects = by_name(nn.Linear(width, len(vocabulary.objects) + 1), "objects")
        known = detr.class_labels_classifier.state_dict()
        self.objects.load_state_dict({key: renamed_head(known[key], detr.config, vocabulary.objects) for key in known})
        self.pairs = GatedPairs(detr.config.decoder_layers + 1, width, 2 * hidden)
        self.lee = LEE(width, 2 * hidden) if settings.lee else None
        self.relation, self.connection = (nn.Sequential(nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()) for _ in "rc")
        self.predicates = by_name(nn.Linear(hidden, len(vocabulary.predicates)), "predicates")
        self.connectivity = nn.Linear(hidden, 1)
        nn.init.constant_(self.connectivity.bias, -7)  # a few of the Q² pairs are related
        self.frequency = None
        if settings.frequency_bias:
            self.frequency = FrequencyTable(knowledge.train_counts).requires_grad_(False)

    @property
    def declared(self) -> Model:
        return self

    @classmethod
    def require_supported(cls, settings: Settings, encoder: Encoder) -> None:
        for name, (value, reason) in _FIXED.items():
            if getattr(settings, name) != value:
                raise InputError(f"EGTR cannot train with {name} = {getattr(settings, name)!r}: {reason}")
        if not (isinstance(backbone := encoder.backbone, Backbone) and backbone.is_detr):
            raise InputError(f"EGTR is built on a DETR, such as a folder of train-detector; {backbone.name} is none")

    def losses(self, output: Scene, inputs: Inputs, targets: Targets) -> Losses:
        return set_losses(output, targets)

    def beliefs(self, inputs: Inputs, question: Question) -> Beliefs:
        scene = self(inputs)
        scores, labels = scene.objects.softmax(dim=2)[..., :-1].max(dim=2)
        queries, columns = scores.size(1), slice(None if question.features else 0)
        pairs = all_pairs(ptr := torch.arange(len(scores) + 1) * queries)
        entries = (pairs[0] // queries, *(pairs % queries))
        related = scene.predicates[entries].sigmoid() * scene.connectivity[entries].sigmoid()[:, None]
        objects = scene.boxes.flatten(0, 1).clamp(0, 1), labels.flatten(), scores.flatten()
        features = scene.node_features.flatten(0, 1)[:, columns], scene.pair_features[..., columns][entries]
        return Beliefs(ptr, *objects, pairs, related / question.log_weights[1:].exp(), *features)

    def slow_parameters(self) -> Iterable[nn.Parameter]:
        return [*self.detr.parameters(), *self.boxes.parameters()]

    def forward(self, graph: Inputs) -> Scene:
        """It reads `feature_map` alone."""
        maps = graph.feature_map
        boxes = maps.new_zeros(len(maps), 0, 4)
        if self.norm.reads_boxes:  # they come from a first pass, in which nothing is given back
            with torch.no_grad():
                boxes = self._boxes(self._decode(maps, boxes)[0][:, :, -1]).float()
        queries, keys = self._decode(maps, boxes)
        nodes, pairs = queries[:, :, -1], self.pairs(queries, keys)
        boxes = self._boxes(nodes)
        index = torch.arange(boxes[..., 0].numel(), device=maps.device).view(len(maps), -1)
        edge_index = torch.stack(torch.broadcast_tensors(index[:, :, None], index[:, None])).flatten(1)
        if self.lee is not None:
            found = boxes.detach().flatten(0, 1)
            nodes = self.lee.nodes(nodes.flatten(0, 1), found).view_as(nodes)
            pairs = self.lee.edges(pairs.flatten(0, 2), found, edge_index).view_as(pairs)
        objects, (for_relation, for_connection) = self.objects(nodes), pairs.chunk(2, dim=3)
        relations = self.relation(for_relation)
        predicates = self.predicates(relations)
        if self.frequency is not None:
            bias = self.frequency(objects[..., :-1].argmax(dim=2).flatten(), edge_index)
            predicates = predicates + bias[:, 1:].view_as(predicates)
        connectivity = self.connectivity(self.connection(for_connection))[..., 0]
        return Scene(boxes, objects, predicates, connectivity, nodes, relations)

    def _boxes(self, nodes: Tensor) -> Tensor:
        return box_convert(self.boxes(nodes).float().sigmoid(), "cxcywh", "xyxy")

    def _decode(self, maps: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """[B, Q, sources, width] each decoder layer's queries, then the final states; and likewise the keys."""
        ptr = torch.arange(len(maps) + 1, device=maps.device) * boxes.size(1)
        cells = self.detr.input_projection(self.norm(maps, boxes.flatten(0, 1).clamp(0, 1), ptr))
        seen: dict[str, list[Tensor]] = {"q_proj": [], "k_proj": []}

        def keeper(outputs: list[Tensor]) -> Any:
            return lambda layer, inputs, output: outputs.append(output)

        hooks = [
            getattr(layer.self_attn, name).register_forward_hook(keeper(outputs))
            for layer in self.detr.decoder.layers
            for name, outputs in seen.items()
        ]
        try:
            final = self._transformer(cells)
        finally:
            for hook in hooks:
                hook.remove()
        return torch.stack([*seen["q_proj"], final], dim=2), torch.stack([*seen["k_proj"], final], dim=2)

    def _transformer(self, cells: Tensor) -> Tensor:
        """DETR's own `forward` waits for a GPU in each encoder layer, and twice for a mask that hides nothing."""
        places = self.detr.position_embedding(shape=cells.shape, device=cells.device, dtype=cells.dtype).flatten(2).mT
        memory = dropout(cells.flatten(2).mT, self.detr.encoder.dropout, self.training)
        for layer in self.detr.encoder.layers:
            attended = layer.self_attn(hidden_states=memory, attention_mask=None, position_embeddings=places)[0]
            memory = layer.self_attn_layer_norm(memory + dropout(attended, layer.dropout, self.training))
            memory = layer.final_layer_norm(memory + layer.mlp(memory))
        queries = self.detr.query_position_embeddings.weight.repeat(len(cells), 1, 1)
        return self.detr.decoder(
            inputs_embeds=torch.zeros_like(queries),
            spatial_position_embeddings=places,
            object_queries_position_embeddings=queries,
            encoder_hidden_states=memory,
        ).last_hidden_state
