"""The predicates that a judge has learned."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from graphs.text.wordings import Meaning, is_posture
from sgg.judge.claims import reading_of

FEWEST_EXAMPLES = 3  # of a predicate, true or false, from which the judge gives it a probability


@dataclass(frozen=True)
class Lexicon:
    """A predicate is an action in a place, and the judge has an embedding for each action and each place.

    All are stored as the predicates in which they first occurred, and not as stems. So a stored judge stays right when
    the tables of wordings grow. Row 0 of each list stands for "none".

    Attributes:
        examples: How many claims of the training data used each predicate.
    """

    actions: tuple[str, ...] = ("",)
    places: tuple[str, ...] = ("",)
    examples: Mapping[str, int] = field(default_factory=dict)

    def extended(self, examples: Mapping[str, int]) -> "Lexicon":
        """With further examples. The rows that it has keep their numbers."""
        actions: dict[str, str] = {}
        places: dict[str, str] = {}
        for predicate, _ in Counter(examples).most_common():
            action, place = reading_of(predicate).meaning
            if action not in self._action_rows:
                actions.setdefault(action, predicate)
            if place not in self._place_rows:
                places.setdefault(place, predicate)
        all_examples = Counter(self.examples) + Counter(examples)
        return Lexicon((*self.actions, *actions.values()), (*self.places, *places.values()), dict(all_examples))

    def understands(self, meaning: Meaning) -> bool:
        """Whether it has learned this predicate, or its posture and its place apart, as in "lying under"."""
        counts = self._counts
        if counts[meaning] >= FEWEST_EXAMPLES:
            return True
        knows_posture = is_posture(meaning.action) and meaning.action in self._action_rows
        return knows_posture and counts[Meaning("", meaning.place)] >= FEWEST_EXAMPLES

    def rows(self, meanings: Sequence[Meaning]) -> Tensor:
        """[meanings, 2] the row of each one's action, and of its place. What it lacks gets row 0."""
        rows = [(self._action_rows.get(action, 0), self._place_rows.get(place, 0)) for action, place in meanings]
        return torch.tensor(rows, dtype=torch.long).view(-1, 2)

    @cached_property
    def _action_rows(self) -> dict[str, int]:
        return {reading_of(name).meaning.action: row for row, name in enumerate(self.actions) if row} | {"": 0}

    @cached_property
    def _place_rows(self) -> dict[str, int]:
        return {reading_of(name).meaning.place: row for row, name in enumerate(self.places) if row} | {"": 0}

    @cached_property
    def _counts(self) -> Counter[Meaning]:
        counts: Counter[Meaning] = Counter()
        for predicate, count in self.examples.items():
            counts[reading_of(predicate).meaning] += count
        return counts
