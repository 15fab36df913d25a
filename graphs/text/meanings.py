"""Which names mean what a searcher's word means.

Raw similarity will not do: with all-MiniLM-L6-v2, "person" is nearer to "chair" than to "man", and "dog" is nearer to
"cat" than either. An article makes a word a noun, subtracting the mean of some common words removes what all names
share, and only a broad kind reaches beyond its synonyms.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from graphs.core.vocabulary import name_key

VectorsOf = Callable[[Sequence[str]], Tensor]  # names to unit vectors

# The kinds that one can search for, each with its other spellings...
KINDS = {
    "person": ("people", "persons", "human", "humans", "someone", "somebody"),
    "animal": ("animals",),
    "vehicle": ("vehicles",),
    "furniture": (),
    "food": (),
    "clothing": ("clothes",),
    "plant": ("plants",),
}
# ...and those that draw the remaining names away from them.
_OTHER_KINDS = "building,container,device,tool,body part,landscape,road,sign,toy,material,part,room,image"
_COMMON_PREDICATES = (
    "on,in,near,of,with,behind,under,above,in front of,on the side of,to the left of,to the right of,holding,wearing,"
    "sitting on,standing in"
)
# Chosen by reading the similarities among GQA200's names.
SAME_CLASS, SAME_PREDICATE, OF_A_KIND = 0.7, 0.8, 0.22
# Vectors put opposites side by side.
_OPPOSITES = (
    ("left", "right"),
    ("front", "back behind rear"),
    ("above over top", "below under beneath underneath bottom"),
    ("up", "down"),
    ("in inside into", "out outside"),
    ("on onto", "off"),
    ("with", "without"),
    ("man men boy boys guy male", "woman women girl girls lady female"),
)
_UNKNOWN = "\U0001f9ff"  # no table or tokenizer has it


def classes_like(word: str, names: Sequence[str], vectors_of: VectorsOf) -> Tensor:
    """[names] the synonyms of `word` and, if it is one of `KINDS`, the names that are nearest to that kind."""
    kind, all_kinds = _kind_of(word), [*KINDS, *_OTHER_KINDS.split(",")]
    vectors, kinds = _centred([word, *names], all_kinds, vectors_of, "a ")
    if kind is None:  # "dog" is very near to "animal", but not every animal is a dog
        is_narrow = torch.tensor([_kind_of(name) is None for name in names], dtype=torch.bool)
        return (vectors[1:] @ vectors[0] >= SAME_CLASS) & is_narrow & _compatible(word, names)
    similarity, nearest = (vectors[1:] @ kinds.T).max(dim=1)
    return (nearest == all_kinds.index(kind)) & (similarity >= OF_A_KIND)


def predicates_like(word: str, names: Sequence[str], vectors_of: VectorsOf) -> Tensor:
    """[names] the other forms and close synonyms of `word`."""
    vectors, _ = _centred([word, *names], _COMMON_PREDICATES.split(","), vectors_of)
    return (vectors[1:] @ vectors[0] >= SAME_PREDICATE) & _compatible(word, names)


def _kind_of(word: str) -> str | None:
    return next((kind for kind, others in KINDS.items() if name_key(word) in (kind, *others)), None)


def _centred(names: list[str], common: list[str], vectors_of: VectorsOf, article: str = "") -> tuple[Tensor, Tensor]:
    """Both lists as directions from the mean of `common`. Unknown names, which would all be alike, get zeros."""
    vectors = vectors_of([article + name for name in (_UNKNOWN, *names, *common)]).float().cpu()
    is_known = (vectors - vectors[0]).norm(dim=1, keepdim=True) > 1e-3
    vectors = normalize(vectors - vectors[-len(common) :].mean(dim=0)) * is_known
    return vectors[1 : -len(common)], vectors[-len(common) :]


def _compatible(word: str, names: Sequence[str]) -> Tensor:
    words = set(name_key(word).split())
    sides = [(set(one.split()), other.split()) for pair in _OPPOSITES for one, other in (pair, pair[::-1])]
    opposed = {opposite for side, opposites in sides if side & words for opposite in opposites} - words
    return torch.tensor([opposed.isdisjoint(name_key(name).split()) for name in names], dtype=torch.bool)
