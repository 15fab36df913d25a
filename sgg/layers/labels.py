"""Embeddings of object labels."""

import torch
from torch import nn
from torch.nn.functional import normalize

from sgg.knowledge import Knowledge


def label_embedding(knowledge: Knowledge) -> nn.Embedding:
    """A trainable table that starts from the word vectors; a name without one starts at random.

    The vectors are centred, since a text encoder's all point much the same way, and scaled to entries near ±0.5.
    """
    known = knowledge.vectors.any(dim=1, keepdim=True)
    centred = knowledge.vectors - knowledge.vectors.sum(dim=0) / (known.sum() + 1)
    start = normalize(torch.where(known, centred, torch.randn_like(centred)))
    return nn.Embedding.from_pretrained(start * start.size(1) ** 0.5 / 2, freeze=False)
