"""The nearest classes by word vector, as a table to look labels up in."""

from torch import Tensor
from torch.nn.functional import normalize, pad

from graphs.text.word_vectors import nearest_classes
from perturb.sampling import NOTHING


class Neighbours:
    """The `count` nearest other classes of each class, from [C, D] vectors."""

    def __init__(self, vectors: Tensor, count: int) -> None:
        nearest = nearest_classes(normalize(vectors.detach().cpu().float()), count)
        # The added row serves classes past the vectors; the added column keeps a lone class's row from being empty.
        self._table = pad(nearest, (0, 1, 0, 1), value=NOTHING)

    def of(self, classes: Tensor) -> Tensor:
        """[K, M] the neighbours of [K] classes, nearest first, padded with `NOTHING`."""
        return self._table[classes.clamp(max=len(self._table) - 1)]
