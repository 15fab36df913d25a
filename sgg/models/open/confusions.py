"""Which predicates the model takes for one another."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from sgg.data.predicate_mix import Substitutes
from sgg.layers.labels import FromTrainingData

MOST_PREDICATES = 256  # the matrix grows with the square of their number, so it holds only the commonest
_KEPT_AFTER_EPOCH = 0.25  # older counts fade, so the matrix describes the model as it has lately been


class PredicateConfusions(FromTrainingData):
    """A confusion matrix that is counted during training. It has no effect on the model's logits.

        counts[a, b] = Σ P(b | the pair is related), over the training pairs that are annotated with a

    It serves when prediction chooses among other predicates than the run's own. If the model often says "on" where
    "of" is annotated, then "on" can stand in for "of" in a vocabulary that lacks "of".

    Args:
        frequencies: `[predicates]` each one's share of the training relations.
    """

    predicates: Tensor  # [K] those that the matrix holds, the commonest first
    counts: Tensor  # [K, K]

    def __init__(self, frequencies: Tensor) -> None:
        super().__init__()
        commonest = frequencies.argsort(descending=True, stable=True)[:MOST_PREDICATES]
        self.register_buffer("predicates", commonest)
        self.register_buffer("counts", torch.zeros(len(commonest), len(commonest)))

    @torch.no_grad()
    def count(self, logits: Tensor, annotated: Tensor) -> None:
        """Add pairs with `logits [E, predicates]`. `annotated [E]` holds their predicates, or -1 for no relation."""
        with torch.autocast(logits.device.type, enabled=False):
            is_annotated = self.predicates[:, None] == annotated  # [K, E]
            probabilities = logits.float().softmax(dim=1)[:, self.predicates]  # [E, K]
            self.counts += is_annotated.float() @ probabilities

    def fade(self) -> None:
        self.counts *= _KEPT_AFTER_EPOCH

    def substitutes(self) -> Substitutes:
        """The K predicates, and `[K, K]` how the model's mistakes on each divide among the others."""
        mistakes = self.counts.cpu().clone().fill_diagonal_(0)
        return Substitutes(self.predicates.cpu(), normalize(mistakes, p=1))
