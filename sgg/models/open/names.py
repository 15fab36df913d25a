"""The embedding of a class's name."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from sgg.fast import Linear

# The standard deviation of the noise in training, on entries whose root mean square is 1. So much noise makes the model
# treat similar names alike.
NAME_NOISE = 0.8


class NameEmbedding(nn.Module):
    """A linear map of a name's word vector. No weight belongs to one class, so it also embeds names that are new.

        e = W · (√D · (v − c) / ‖v − c‖ + noise)

    `v` is the word vector, and has `D` entries. A text encoder's vectors all point much the same way, so their
    centre `c` is taken off. The factor √D gives the entries a root mean square of 1.

    Args:
        centre: `[D]` the centre of the training classes' word vectors.
        node_width: The size of an embedding.

    Shapes:
        - input: `word_vectors [rows, D]`
        - output: `[rows, node_width]`
    """

    centre: Tensor

    def __init__(self, centre: Tensor, node_width: int) -> None:
        super().__init__()
        self.register_buffer("centre", centre, persistent=False)
        self.linear = Linear(len(centre), node_width, bias=False)

    def forward(self, word_vectors: Tensor, *, add_noise: bool = False) -> Tensor:
        standardised = normalize(word_vectors - self.centre) * len(self.centre) ** 0.5
        if add_noise:
            standardised = standardised + NAME_NOISE * torch.randn_like(standardised)
        return self.linear(standardised)
