"""The names of object classes and predicates."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

UNLABELLED = -1


@lru_cache(maxsize=2**16)
def name_key(name: str) -> str:
    """What makes two names the same: case, spacing and the encoding of accents and wide letters do not count."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@dataclass(frozen=True, repr=False)
class Vocabulary:
    """Names by index. Neither list has a background entry: models add their own."""

    objects: tuple[str, ...]
    predicates: tuple[str, ...]

    def extended(self, other: "Vocabulary") -> "Vocabulary":
        """This vocabulary, followed by the names that only `other` has."""
        return Vocabulary(
            self.objects + _missing(other.objects, self.objects),
            self.predicates + _missing(other.predicates, self.predicates),
        )

    def __repr__(self) -> str:
        return f"Vocabulary({len(self.objects)} objects, {len(self.predicates)} predicates)"


def positions(names: Iterable[str], among: Sequence[str]) -> Tensor:
    """The index of each name in `among`, or `UNLABELLED`."""
    index = {name_key(name): position for position, name in enumerate(among)}
    return torch.tensor([index.get(name_key(name), UNLABELLED) for name in names], dtype=torch.long)


def renumber(labels: Tensor, new_index: Tensor) -> Tensor:
    """Look labels up in `new_index`. `UNLABELLED` stays, as it reads the entry appended last."""
    return torch.cat([new_index, new_index.new_tensor([UNLABELLED])])[labels]


def _missing(names: Sequence[str], known: Sequence[str]) -> tuple[str, ...]:
    keys = set(map(name_key, known))
    return tuple(name for name in names if name_key(name) not in keys)
