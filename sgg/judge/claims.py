"""Claims in their plain form.

"Horse ridden by man" and "man not riding horse" are both answered by judging "man riding horse". So the answers to
them can never contradict each other, and an example of one teaches all three.
"""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import name_key
from graphs.text.wordings import Meaning, is_posture, meaning_of

# Each of these says what the other does, with subject and object exchanged.
_CONVERSES = {
    "below": "above",
    "right of": "left of",
    "containing": "in",
    "having": "of",
    "having as part": "part of",
    "covered in": "covering",
}
_DENIALS = {"off": "on", "outside": "in", "detached from": "attached to", "without": "with"}
_IRREGULAR_PASSIVES = {
    "worn": "wearing",
    "held": "holding",
    "ridden": "riding",
    "eaten": "eating",
    "driven": "driving",
    "thrown": "throwing",
    "caught": "catching",
    "flown": "flying",
    "fed": "feeding",
    "hit": "hitting",
    "cut": "cutting",
    "read": "reading",
    "swung": "swinging",
}
_NEGATION = re.compile(r"(?:(?:is |are |does |do )?not|isn't|aren't|doesn't|don't) (.+)")
_PASSIVE = re.compile(r"(?:is |are )?(?:being )?(\w+) by")


class Reading(NamedTuple):
    """How a predicate follows from a plain one."""

    meaning: Meaning
    is_reversed: bool = False
    is_negated: bool = False


@lru_cache(maxsize=2**14)
def reading_of(predicate: str) -> Reading:
    text = name_key(predicate.replace("_", " "))
    negation = _NEGATION.fullmatch(text)
    if negation:
        affirmed = reading_of(negation[1])
        return affirmed._replace(is_negated=not affirmed.is_negated)

    reading = plain_reading(meaning_of(text))
    active = _active_voice(text)
    if active and not reading.is_reversed:
        return reversed_reading(reading_of(active))
    return reading


def plain_reading(meaning: Meaning) -> Reading:
    return _tabled_readings().get(meaning, Reading(meaning))


def reversed_reading(reading: Reading) -> Reading:
    return reading._replace(is_reversed=not reading.is_reversed)


@cache
def _tabled_readings() -> dict[Meaning, Reading]:
    converses = {meaning_of(name): Reading(meaning_of(plain), is_reversed=True) for name, plain in _CONVERSES.items()}
    denials = {meaning_of(name): Reading(meaning_of(plain), is_negated=True) for name, plain in _DENIALS.items()}
    return converses | denials


def _active_voice(text: str) -> str | None:
    """Turn "pulled by" into "pulling". In "parked by", the word "by" is a place."""
    passive = _PASSIVE.fullmatch(text)
    if not passive:
        return None
    verb = passive[1]
    if verb in _IRREGULAR_PASSIVES:
        return _IRREGULAR_PASSIVES[verb]
    active = verb.removesuffix("ed") + "ing"
    is_place = verb == "seated" or is_posture(meaning_of(active).action)
    return active if verb.endswith("ed") and not is_place else None


class Claims(NamedTuple):
    """K plain claims about the objects of some graphs."""

    meanings: tuple[Meaning, ...]
    ends: Tensor  # [2, K] the subject's and the object's row
    meaning_rows: Tensor  # [K] each claim's row in `meanings`

    @classmethod
    def of(cls, graphs: GraphSet) -> tuple["Claims", Tensor]:
        """The graphs' relations, true or not, and [K] which of them deny their plain claim."""
        used, predicate = graphs.edge_type.unique(return_inverse=True)
        readings = [reading_of(graphs.vocabulary.predicates[row]) for row in used.tolist()]
        is_reversed = torch.tensor([reading.is_reversed for reading in readings], dtype=torch.bool)[predicate]
        is_negated = torch.tensor([reading.is_negated for reading in readings], dtype=torch.bool)[predicate]
        ends = torch.where(is_reversed, graphs.edge_index.flip(0), graphs.edge_index)
        return cls._merged([reading.meaning for reading in readings], ends, predicate), is_negated

    @classmethod
    def joined(cls, parts: Sequence["Claims"]) -> "Claims":
        """The claims of several parts, which are about the same objects."""
        meanings: list[Meaning] = []
        rows = []
        for part in parts:
            rows.append(part.meaning_rows + len(meanings))
            meanings += part.meanings
        return cls._merged(meanings, torch.cat([part.ends for part in parts], dim=1), torch.cat(rows))

    @classmethod
    def _merged(cls, meanings: Sequence[Meaning], ends: Tensor, rows: Tensor) -> "Claims":
        """From a list of meanings that may hold one several times."""
        row_of = {meaning: row for row, meaning in enumerate(dict.fromkeys(meanings))}
        new_rows = torch.tensor([row_of[meaning] for meaning in meanings], dtype=torch.long)
        return cls(tuple(row_of), ends, new_rows[rows])

    def select(self, rows: Tensor) -> "Claims":
        return Claims(self.meanings, self.ends[:, rows], self.meaning_rows[rows])
