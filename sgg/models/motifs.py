"""Neural Motifs (Zellers et al., 2018) in the form of Tang et al. (2020). With the density-normalised loss, NM++."""

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch

from graphs.boxes import area, centres, sides
from graphs.padding import Padding
from graphs.vocabulary import UNLABELLED
from sgg.knowledge import Knowledge
from sgg.layers.labels import label_embedding
from sgg.layers.predicate_head import PredicateHead
from sgg.models.base import Logits, RelationModel, chosen_labels, label_probabilities
from sgg.settings import Settings
from sgg.transforms import LEE

_POSITION_WIDTH = 128


class Context(nn.Module):
    """A bidirectional LSTM over each image's objects: `[N, in_width]` to `[N, width]`.

    Each direction runs with the padding at its end, so padding never reaches an object, and nothing is packed.
    """

    def __init__(self, in_width: int, width: int, *, layers: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.ModuleList(nn.LSTM(size, width, batch_first=True) for _ in range(2))
            for size in [in_width] + [2 * width] * (layers - 1)
        )
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(2 * width, width)

    def forward(self, x: Tensor, order: Padding) -> Tensor:
        for directions in self.layers:
            with torch.autocast(x.device.type, enabled=False):  # not every backend has an LSTM in bf16
                states = [
                    order.unpad(lstm(order.pad(x.float(), reverse=reverse))[0], reverse=reverse)
                    for lstm, reverse in zip(directions.children(), (False, True), strict=True)
                ]
            x = self.dropout(torch.cat(states, dim=1))
        return self.output(x)


class HighwayCell(nn.Module):
    """An LSTM cell whose output is `r ⊙ h + (1 − r) ⊙ W·input`, with one more gate r.

    It takes its input already projected to `[B, 6 × width]`, so that all steps share one large product.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.recurrent = nn.Linear(width, 5 * width, bias=False)

    def forward(self, projected: Tensor, state: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        inputs, carried = projected.split([5 * self.width, self.width], dim=1)
        gates, candidate = (inputs + self.recurrent(state)).split([4 * self.width, self.width], dim=1)
        write, keep, read, highway = gates.sigmoid().chunk(4, dim=1)
        cell = torch.addcmul(keep * cell, write, candidate.tanh())
        return carried.lerp((read * cell.tanh()).to(carried.dtype), highway), cell


class Motifs(RelationModel):
    """Objects are read in order of their centres, named one after another, and read again for their relations."""

    def __init__(self, settings: Settings, knowledge: Knowledge) -> None:
        super().__init__(settings, knowledge)
        width, (classes, label_width) = settings.hidden_width, knowledge.vectors.shape
        described = settings.node_width + label_width + _POSITION_WIDTH
        self.guessed_labels, self.decoded_labels = label_embedding(knowledge), label_embedding(knowledge)
        self.position = nn.Sequential(nn.Linear(9, 32), nn.ReLU(), nn.Linear(32, _POSITION_WIDTH), nn.ReLU())
        self.object_context = Context(described, width, layers=settings.object_layers, dropout=settings.dropout)
        self.decoder_input = nn.Linear(described + width, 6 * width)
        self.previous_label = nn.Embedding(classes + 1, 6 * width)  # already projected; row 0 starts an image
        nn.init.normal_(self.previous_label.weight, std=0.1)
        self.decoder = HighwayCell(width)
        self.objects = self.object_classifier(width, classes)
        self.edge_context = Context(
            label_width + settings.node_width + width, width, layers=settings.edge_layers, dropout=settings.dropout
        )
        self.roles = nn.Linear(width, 2 * width)
        self.as_subject = nn.Linear(width, settings.edge_width)
        self.as_object = nn.Linear(width, settings.edge_width, bias=False)
        self.lee = LEE(width, settings.edge_width) if settings.lee else None
        self.predicates = PredicateHead(settings, knowledge, settings.edge_width)

    def forward(self, graph: Batch) -> Logits:
        boxes = graph.unit_boxes
        order = Padding(graph, key=centres(boxes)[:, 0])
        position = self.position(torch.cat([sides(boxes), centres(boxes), boxes, area(boxes)[:, None]], dim=1))
        guesses = label_probabilities(graph.y, graph.head_logits) @ self.guessed_labels.weight
        described = torch.cat([graph.x, guesses, position], dim=1)
        context = self.object_context(described, order)
        if self.lee is not None:
            context = self.lee.nodes(context, boxes)

        objects = self._decode(self.decoder_input(torch.cat([described, context], dim=1)), graph, order)
        labels = chosen_labels(graph.y, objects)
        context = self.edge_context(torch.cat([self.decoded_labels(labels), graph.x, context], dim=1), order)

        # W[s_i; o_j] is the sum of two products, each taken once a node instead of once a pair.
        subjects, targets = self.roles(context).chunk(2, dim=1)
        pairs = self.as_subject(subjects).index_select(0, graph.edge_index[0])
        pairs = (pairs + self.as_object(targets).index_select(0, graph.edge_index[1])) * graph.edge_attr
        if self.lee is not None:
            pairs = self.lee.edges(pairs, boxes, graph.edge_index)
        return Logits(objects, self.predicates(pairs, graph, labels))

    def _decode(self, inputs: Tensor, graph: Batch, order: Padding) -> Tensor:
        """Object logits. Each step reads the label before it: in training the true one, otherwise its own choice."""
        inputs = order.pad(inputs)  # [B, steps, 6 × width]
        state = cell = inputs.new_zeros(len(inputs), self.decoder.width)
        previous = torch.full_like(graph.ptr[1:], UNLABELLED)
        if self.training:
            before = torch.cat([previous[:, None], order.pad(graph.teacher)[:, :-1]], dim=1)
            inputs = inputs + self.previous_label(before + 1).to(inputs.dtype)
        else:
            given, head_logits = order.pad(graph.y), order.pad(graph.head_logits)
        states = []
        for step, step_input in enumerate(inputs.unbind(dim=1)):
            if not self.training:
                step_input = step_input + self.previous_label(previous + 1)
            state, cell = self.decoder(step_input, state, cell)
            states.append(state)
            if not self.training:
                previous = chosen_labels(given[:, step], self.object_logits(head_logits[:, step], self.objects(state)))
        return self.object_logits(graph.head_logits, self.objects(order.unpad(torch.stack(states, dim=1))))
