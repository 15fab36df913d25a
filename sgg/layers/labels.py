"""Layers that depend on the vocabulary, and the marks by which `train --from` carries them into another one."""

from typing import ClassVar, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from graphs.core.graph_set import GraphSet
from sgg.data.knowledge import Knowledge

Layer = TypeVar("Layer", bound=nn.Module)
NameKind = Literal["objects", "predicates"]


class FromTrainingData(nn.Module):
    """A layer whose values are counted in the training graphs, such as a table of frequencies.

    `train --from` copies the parent's layer whole if the vocabulary is the same. Otherwise it calls `fit`.

    Attributes:
        follows_triplets: Which rows it has depends on the training triplets, so those must be the same too.
    """

    follows_triplets: ClassVar[bool] = False

    def fit(self, graphs: GraphSet) -> None:
        """Set the layer's values from the training graphs."""


class NamedRows(NamedTuple):
    """Says that a layer's weights have one row for each name of the vocabulary."""

    kind: NameKind
    first: int  # the row of the first name; rows before it, such as "no relation", belong to no name


def by_name(layer: Layer, names: NameKind, *, first: int = 0) -> Layer:
    """Mark a layer whose rows, from `first` on, follow the vocabulary, so that `train --from` carries them by name."""
    vars(layer)["named_rows"] = NamedRows(names, first)
    return layer


def named_rows(layer: nn.Module) -> NamedRows | None:
    """The mark that `by_name` has put on this layer, if any."""
    return vars(layer).get("named_rows")


def label_embedding(knowledge: Knowledge) -> nn.Embedding:
    """A trainable table with a row for each class, which starts from the class's word vector."""
    start = spread_out(knowledge.vectors, knowledge.vector_centre)
    return by_name(nn.Embedding.from_pretrained(start, freeze=False), "objects")


def spread_out(vectors: Tensor, centre: Tensor) -> Tensor:
    """Centre word vectors `[names, D]`, and scale them so that their entries have a root mean square of 1/2.

    Without centring, a text encoder's vectors all point much the same way. A name with no known word has a vector of
    zeros, and gets a random direction.
    """
    has_vector = vectors.any(dim=1, keepdim=True)
    directions = normalize(torch.where(has_vector, vectors - centre, torch.randn_like(vectors)))
    return directions * vectors.size(1) ** 0.5 / 2
