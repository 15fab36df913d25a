"""Several datasets as one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import Vocabulary, positions
from graphs.datasets.fingerprints import Fingerprints
from graphs.datasets.splits import with_splits
from graphs.support.console import note
from sgg.data.inputs import photo_mask

LEAST_SHARE, MOST_REPEATS = 0.1, 8


@dataclass(frozen=True)
class Mixture:
    """The first dataset whole, and the others' training graphs."""

    graphs: GraphSet
    names: list[Vocabulary]  # those that each dataset annotates
    dataset_of: dict[str, int]  # by id, for the others' graphs

    @classmethod
    def of(cls, first: GraphSet, others: Sequence[GraphSet] = ()) -> "Mixture":
        """All have their splits."""
        parts = [first]
        for number, other in enumerate(others, start=2):
            training = other.in_split("train")
            ids = [f"{image_id} of dataset {number}" for image_id in training.image_id]
            parts.append(replace(training, image_id=ids))
        names = [part.in_split("train", "val").used_vocabulary() for part in parts]
        dataset_of = {image_id: number for number, part in enumerate(parts) if number for image_id in part.image_id}
        return cls(GraphSet.concatenate(parts) if others else first, names, dataset_of)

    def datasets(self, graphs: GraphSet) -> Tensor:
        """[G] from 0."""
        return torch.tensor([self.dataset_of.get(image_id, 0) for image_id in graphs.image_id], dtype=torch.long)

    def annotated(self, vocabulary: Vocabulary) -> tuple[Tensor, Tensor]:
        """[datasets, classes] and [datasets, 1 + predicates]: which names each annotates. All have background."""
        classes = torch.stack([positions(vocabulary.objects, names.objects) >= 0 for names in self.names])
        predicates = torch.stack([positions(vocabulary.predicates, names.predicates) >= 0 for names in self.names])
        return classes, pad(predicates, (1, 0), value=True)

    def visits(self, training: GraphSet) -> Tensor:
        """[G] how often an epoch takes each graph, so that neither the photos nor the first dataset drown."""
        visits = torch.ones(len(training), dtype=torch.long)
        for few in (photo_mask(training), self.datasets(training) == 0):
            wanted = round(LEAST_SHARE / (1 - LEAST_SHARE) * int((~few).sum()) / max(int(few.sum()), 1))
            visits[few] = visits[few].clamp(min=min(wanted, MOST_REPEATS))
        return visits


def without_held_out(first: GraphSet, others: Sequence[GraphSet]) -> list[GraphSet]:
    """The others' training and validation graphs, less those that `first`, which has its splits, holds out."""
    held_out = Fingerprints.of(first.in_split("val", "test") if others else first[:0])
    kept = []
    for other in map(with_splits, others):
        other.require_split("train").require_labels()
        # Only a judge has a use for the validation graphs of a further dataset, and only for false claims among them.
        seen = other.in_split("train") if other.holds.all() else other.in_split("train", "val")
        is_held_out = held_out.recognises(seen)
        if is_held_out.any():
            note(f"{other.source}: left out {int(is_held_out.sum()):,} graphs that {first.source} has in val or test")
        kept.append(seen[~is_held_out])
    return kept
