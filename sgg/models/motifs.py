"""Neural Motifs (Zellers et al., 2018) in the form of Tang et al. (2020). With the density-normalised loss, NM++."""

import torch
from torch import Tensor, nn

from graphs.core.boxes import centres
from graphs.core.padding import Padding
from graphs.core.vocabulary import UNLABELLED
from sgg.data.regions import Regions
from sgg.layers.naming import chosen_labels
from sgg.models.context import ContextModel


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


class Motifs(ContextModel):
    """An image's objects form a chain, in the order of their centres."""

    def context(self, in_width: int, *, layers: int) -> nn.Module:
        return Context(in_width, self.settings.hidden_width, layers=layers, dropout=self.settings.dropout)

    def arrange(self, graph: Regions) -> tuple[Padding, dict[str, Tensor]]:
        return Padding(graph, key=centres(graph.unit_boxes)[:, 0]), {}

    def decode(self, inputs: Tensor, head_logits: Tensor, graph: Regions, structure: Padding) -> Tensor:
        """Each step reads the label before it: the one given, or else its own choice, and in training the head's."""
        inputs = structure.pad(inputs)  # [B, steps, 6 × width]
        state = cell = inputs.new_zeros(len(inputs), self.decoder.width)
        previous = torch.full_like(graph.ptr[1:], UNLABELLED)
        if self.training:
            taught = structure.pad(chosen_labels(graph.y, head_logits))
            before = torch.cat([previous[:, None], taught[:, :-1]], dim=1)
            inputs = inputs + self.previous_label(before + 1).to(inputs.dtype)
        else:
            given, head = structure.pad(graph.y), structure.pad(head_logits)
        states = []
        for step, step_input in enumerate(inputs.unbind(dim=1)):
            if not self.training:
                step_input = step_input + self.previous_label(previous + 1)
            state, cell = self.decoder(step_input, state, cell)
            states.append(state)
            if not self.training:
                previous = chosen_labels(given[:, step], self.object_logits(head[:, step], self.objects(state)))
        return self.object_logits(head_logits, self.objects(structure.unpad(torch.stack(states, dim=1))))
