"""What Motifs, VCTree and DPL share: objects are read in context, named, and read again for their relations."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from sgg.data.knowledge import Knowledge
from sgg.data.regions import Regions
from sgg.layers.averages import Average
from sgg.layers.description import Description
from sgg.layers.labels import by_name, label_embedding
from sgg.layers.naming import final_labels
from sgg.layers.predicate_head import PredicateHead
from sgg.models.highway import HighwayCell
from sgg.networks.relation_model import Logits, RelationModel
from sgg.settings.settings import Settings
from sgg.transforms import LEE


class ContextModel(RelationModel):
    """The form of Tang et al. (2020). A subclass says how an image's objects are arranged, read and decoded."""

    head: Callable[[Settings, Knowledge, int], nn.Module] = PredicateHead

    def __init__(self, settings: Settings, knowledge: Knowledge) -> None:
        super().__init__(settings, knowledge)
        width, (classes, label_width) = settings.hidden_width, knowledge.vectors.shape
        self.description = Description(settings.node_width, knowledge)
        self.object_context = self.context(self.description.width, layers=settings.object_layers)
        self.decoder = HighwayCell(width)
        self.decoder_average = Average(self.description.width + width + classes)
        self.decoder_input = nn.Linear(self.description.width + width, self.decoder.input_width)
        # Already projected; row 0 starts an image.
        self.previous_label = by_name(nn.Embedding(classes + 1, self.decoder.input_width), "objects", first=1)
        nn.init.normal_(self.previous_label.weight, std=0.1)
        self.objects = self.object_classifier(width, classes)
        self.decoded_labels = label_embedding(knowledge)
        self.named_average = Average(label_width + settings.node_width)
        self.edge_context = self.context(label_width + settings.node_width + width, layers=settings.edge_layers)
        self.roles = nn.Sequential(nn.Linear(width, 2 * width))
        self.as_subject = nn.Linear(width, settings.edge_width)
        self.as_object = nn.Linear(width, settings.edge_width, bias=False)
        self.lee = LEE(width, settings.edge_width) if settings.lee else None
        self.predicates = type(self).head(settings, knowledge, settings.edge_width)

    def context(self, in_width: int, *, layers: int) -> nn.Module:
        """A layer from `[N, in_width]` and what `arrange` gave to `[N, hidden_width]`."""
        raise NotImplementedError

    def arrange(self, graph: Regions) -> tuple[Any, dict[str, Tensor]]:
        """The structure over each image's objects, and what `losses` needs to shape it."""
        raise NotImplementedError

    def decode(self, inputs: Tensor, head_logits: Tensor, graph: Regions, structure: Any) -> Tensor:
        """[N, classes] object logits, from the decoder's projected `inputs`."""
        raise NotImplementedError

    def forward(self, graph: Regions) -> Logits:
        described, (structure, inner) = self.description(graph), self.arrange(graph)
        context = self.object_context(described, structure)
        if self.lee is not None:
            context = self.lee.nodes(context, graph.unit_boxes)

        read = self.decoder_average(torch.cat([described, context, graph.head_logits], dim=1))
        inputs, head_logits = read.tensor_split([self.decoder_input.in_features], dim=1)
        objects = self.decode(self.decoder_input(inputs), head_logits.detach(), graph, structure)
        labels = final_labels(graph, objects)
        named = self.named_average(torch.cat([self.decoded_labels(labels), graph.x], dim=1))
        context = self.edge_context(torch.cat([named, context], dim=1), structure)

        # W[s_i; o_j] is the sum of two products, each taken once a node instead of once a pair.
        subjects, targets = self.roles(context).chunk(2, dim=1)
        pairs = self.as_subject(subjects).index_select(0, graph.edge_index[0])
        pairs = (pairs + self.as_object(targets).index_select(0, graph.edge_index[1])) * graph.edge_attr
        if self.lee is not None:
            pairs = self.lee.edges(pairs, graph.unit_boxes, graph.edge_index)
        return Logits(objects, *self.predicates(pairs, graph, labels))._replace(inner=inner)
