"""If a pair is related, which predicate holds?"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from sgg.fast import linear
from sgg.layers.labels import by_name

# Prediction gives the training frequencies a little less than their full weight. That favours rare predicates,
# which raises mean recall at next to no cost in recall.
PRIOR_WEIGHT_IN_PREDICTION = 0.9

_VECTOR_NORM = 0.15  # of a centred word vector; it scales the shared part of the weights against the residual


class PredicateClassifier(nn.Module):
    """A linear classifier whose weights come partly from the predicates' word vectors.

        w_p = v_p · S + d_p
        logit_p = w_p · h + b_p + log f_p

    `h` are a pair's features, and `v_p` is the centred word vector of predicate p. All predicates share the matrix
    `S`, so what is learned for "wear" also serves "wearing". The residual `d_p` and the bias `b_p` belong to p alone.
    `f_p` is p's share of the training relations. `S`, `d` and `b` start at zero, so training starts from those shares.

    Args:
        word_vectors: `[predicates, D]`
        frequencies: `[predicates]` the shares `f`.

    Shapes:
        - input: `pair_features [E, pair_width]`
        - output: `[E, predicates]`, without a column for "no relation"
    """

    word_vectors: Tensor
    log_frequencies: Tensor

    def __init__(self, word_vectors: Tensor, frequencies: Tensor, pair_width: int) -> None:
        super().__init__()
        num_predicates, vector_width = word_vectors.shape
        self.shared = nn.Parameter(torch.zeros(vector_width, pair_width))
        # Row p holds b_p and then d_p. `by_name` lets `train --from` carry the rows into another vocabulary.
        table = nn.Embedding.from_pretrained(torch.zeros(num_predicates, 1 + pair_width), freeze=False)
        self.per_predicate = by_name(table, "predicates")

        centred = _VECTOR_NORM * normalize(word_vectors - word_vectors.mean(dim=0))
        self.register_buffer("word_vectors", centred, persistent=False)
        self.register_buffer("log_frequencies", frequencies.log(), persistent=False)

    def forward(self, pair_features: Tensor) -> Tensor:
        biases = self.per_predicate.weight[:, 0]  # [predicates]
        residuals = self.per_predicate.weight[:, 1:]  # [predicates, pair_width]
        weights = self.word_vectors @ self.shared + residuals
        logits = linear(pair_features, weights).float() + biases

        prior_weight = 1 if self.training else PRIOR_WEIGHT_IN_PREDICTION
        return logits + prior_weight * self.log_frequencies
