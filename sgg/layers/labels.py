"""Layers with a row for each name."""

from typing import ClassVar, Literal, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from graphs.core.graph_set import GraphSet
from sgg.data.knowledge import Knowledge

Layer = TypeVar("Layer", bound=nn.Module)


class FromTrainingData(nn.Module):
    """A layer that starts from the training graphs. `train --from` takes the parent's where its rows still fit."""

    follows_triplets: ClassVar[bool] = False  # its rows depend on the training triplets, and not on the names alone

    def fit(self, graphs: GraphSet) -> None:
        """Set what is counted in the training graphs."""


def by_name(layer: Layer, names: Literal["objects", "predicates"], *, first: int = 0) -> Layer:
    """Mark a layer whose rows, from `first` on, follow the vocabulary, so that `train --from` carries them by name."""
    vars(layer)["named_rows"] = names, first
    return layer


def label_embedding(knowledge: Knowledge) -> nn.Embedding:
    """A trainable table that starts from the classes' word vectors."""
    start = spread_out(knowledge.vectors, knowledge.vector_centre)
    return by_name(nn.Embedding.from_pretrained(start, freeze=False), "objects")


def spread_out(vectors: Tensor, centre: Tensor) -> Tensor:
    """Centred, since a text encoder's all point much the same way, with entries near ±0.5. Zeros become random."""
    known = vectors.any(dim=1, keepdim=True)
    return normalize(torch.where(known, vectors - centre, torch.randn_like(vectors))) * vectors.size(1) ** 0.5 / 2
