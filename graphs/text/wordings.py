"""Which English predicates say the same, and which follow from others.

Word vectors cannot tell. With all-MiniLM-L6-v2, "wearing" is nearer to "not wearing" (0.73) and "riding" to "ridden
by" (0.74) than "holding" is to "grasping" (0.53). So two predicates count as related only if their words show it.
"""

import re
from functools import cache, lru_cache
from typing import NamedTuple

from graphs.core.vocabulary import name_key

# Each line lists wordings of one thing. Other forms of a verb, such as "holds", need no entry.
_SAME_ACTIONS = """
    holding, grasping, gripping, clutching, clasping, holding onto, holding on to
    wearing, dressed in, clothed in, clad in, having on, sporting, donning
    riding, riding on, astride
    having, has
    sitting, perching
    lying, laying, reclining
    hanging, dangling, suspending
    walking, strolling
    running, jogging
    looking at, gazing at, staring at
    watching, observing
    eating, consuming, devouring, munching, munching on, feeding on
    pulling, towing, dragging, hauling
    cutting, slicing, chopping
    throwing, tossing, hurling
    hitting, striking
    using, operating
    carrying, transporting
    touching, in contact with
    surrounding, encircling, enclosing
    talking to, talking with, speaking to, speaking with, chatting with
    attached to, fastened to, fixed to, connected to
    covered in, covered with, covered by
    full of, filled with
    of, belonging to
    facing, facing toward, facing towards
    facing away from
    petting, stroking
    detached from, separated from
    part of
    having as part
"""
_SAME_PLACES = """
    on, upon
    on top of, on top, atop
    in, inside, inside of, within
    outside, outside of, out of
    off, off of
    under, underneath, beneath
    below
    above, over
    next to, beside, alongside, adjacent to, by, at the side of
    near, near to, nearby, close to, close by
    far from, far away from, away from
    behind, in back of, at the back of, beyond
    in front of, in front, ahead of
    left of, to the left of, on the left of, on the left side of, at the left of, at the left side of
    right of, to the right of, on the right of, on the right side of, at the right of, at the right side of
    between, in between
    against, up against
    across from, opposite, opposite to
    in the middle of, in the centre of, in the center of
    at the edge of, on the edge of
    among, amongst
    around
    at
"""
# Whoever does one of these in a place is in that place: "sitting on" implies "on", but "talking on" does not.
_POSTURES = (
    "sitting, standing, lying, resting, sleeping, hanging, parking, mounting, printing, growing, grazing, floating, "
    "swimming, flying, walking, running, driving, skiing, playing, crouching, kneeling, sailing"
)
_BROADER = {
    "on top of": "on",
    "next to": "near",
    "part of": "of",
    "under": "below",
    "riding": "on",
    "wearing": "having",
    "holding": "having",
    "containing": "having",
}
_FILLERS = ("a", "an", "the", "is", "are", "be")
_PLACED = ("parked", "mounted", "perched")  # no passives: in "parked by", the word "by" is a place
_IRREGULAR = {"seated": "sitting"}  # its stem will not do: a bench that is "seating" a man does not sit


class Meaning(NamedTuple):
    """The predicate "sitting beside" is the action "sit" in the place "next to". Either part may be empty."""

    action: str
    place: str


def say_the_same(first: str, second: str) -> bool:
    """Whether two predicates are wordings of one relation, as "holds" and "grasping" are."""
    return meaning_of(first) == meaning_of(second)


def implies(narrow: str, broad: str) -> bool:
    """Whether `broad` holds wherever `narrow` does, as "near" does where "standing beside" holds."""
    return meaning_of(broad) in consequences(meaning_of(narrow))


@lru_cache(maxsize=2**14)
def is_posture(action: str) -> bool:
    """Whether the action of a `Meaning` says only how something is in a place, as sitting does."""
    return action in map(_stems, _POSTURES.split(", "))


@lru_cache(maxsize=2**14)
def consequences(meaning: Meaning) -> frozenset[Meaning]:
    """This meaning, and all that follow from it."""
    broader = {meaning_of(narrow): meaning_of(broad) for narrow, broad in _BROADER.items()}
    place_alone = Meaning("", meaning.place)

    found = {meaning}
    if meaning in broader:
        found.add(broader[meaning])
    if meaning.place and is_posture(meaning.action):
        found |= consequences(place_alone)
        if place_alone in broader:
            found.add(Meaning(meaning.action, broader[place_alone].place))
    return frozenset(found)


@lru_cache(maxsize=2**14)
def meaning_of(predicate: str) -> Meaning:
    """All wordings of one relation give the same."""
    actions = _first_wordings(_SAME_ACTIONS)
    places = _first_wordings(_SAME_PLACES)
    stems = _stems(predicate)
    if stems in actions:
        return Meaning(actions[stems], "")
    words = stems.split()
    for cut in range(len(words)):  # the longest ending that is a place
        action = " ".join(words[:cut])
        place = " ".join(words[cut:])
        if place in places:
            return Meaning(actions.get(action, action), places[place])
    return Meaning(stems or name_key(predicate), "")


@cache
def _first_wordings(table: str) -> dict[str, str]:
    """For the stems of each wording in the table, those of the first wording on its line."""
    lines = [line.split(",") for line in table.strip().splitlines()]
    return {_stems(wording): _stems(line[0]) for line in lines for wording in line}


@lru_cache(maxsize=2**14)
def _stems(phrase: str) -> str:
    """The phrase without articles and endings: "is riding a" and "rides" both give "ride"."""
    from snowballstemmer import stemmer

    words = [word for word in re.split(r"[-_\s]+", name_key(phrase)) if word and word not in _FILLERS]
    words = [_IRREGULAR.get(word, word) for word in words]
    # The ending of a passive matters: "covered" and "pulled by" turn "covering" and "pulling" round.
    is_passive = re.search(r"[^e]ed( by)?$", " ".join(words)) and words[0] not in _PLACED
    if is_passive:
        return "_".join(words)
    return " ".join(stemmer("english").stemWords(words))
