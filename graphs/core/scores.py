"""The score that ranks relations."""

from torch import Tensor


def triplet_scores(score: Tensor, edge_index: Tensor, edge_score: Tensor) -> Tensor:
    """[E] subject score × predicate score × object score. A score left out is 1."""
    objects = score.double().nan_to_num(nan=1)
    return objects[edge_index[0]] * objects[edge_index[1]] * edge_score.double().nan_to_num(nan=1)
