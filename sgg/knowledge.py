"""What a run knows of its dataset, besides its weights."""

from dataclasses import dataclass

from torch import Tensor

from graphs.triplets import TripletCounts
from graphs.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class Knowledge:
    vocabulary: Vocabulary  # the names of the training and validation splits
    vectors: Tensor  # [classes, D] of unit length, or zeros for a name with no known word
    train_counts: TripletCounts
    seen_counts: TripletCounts  # over training and validation
