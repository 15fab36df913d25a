"""What a run knows of its dataset, besides its weights."""

from dataclasses import dataclass

from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.triplets import TripletCounts
from graphs.core.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class Knowledge:
    vocabulary: Vocabulary  # the names of the training and validation splits
    vectors: Tensor  # [classes, D] of unit length, or zeros for a name with no known word
    predicate_vectors: Tensor  # [predicates, D] likewise
    vector_centre: Tensor  # [D] what embeddings take off the classes' vectors; a fine-tuned run keeps its first
    train_counts: TripletCounts
    seen_counts: TripletCounts  # over training and validation

    @classmethod
    def of(cls, seen: GraphSet, vectors: Tensor) -> "Knowledge":
        """From the training and validation graphs, and the vectors of their classes, then of their predicates."""
        objects, predicates = vectors.tensor_split([len(seen.vocabulary.objects)])
        counts = TripletCounts.of(seen.in_split("train")), TripletCounts.of(seen)
        return cls(seen.vocabulary, objects.clone(), predicates.clone(), centre_of(objects), *counts)


def centre_of(vectors: Tensor) -> Tensor:
    """Nearly the mean of the known vectors; a lone one stays distinct from it."""
    return vectors.sum(dim=0) / (vectors.any(dim=1).sum() + 1)
