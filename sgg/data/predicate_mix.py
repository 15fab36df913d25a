"""How a model that was trained on T predicates answers in a list of P other ones.

A mix is a matrix [T, P]. Its entry (t, p) is the share of trained predicate t's probability that counts for p.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from graphs.core.vocabulary import UNLABELLED, positions
from graphs.text.wordings import implies, say_the_same

_SHARPNESS = 50  # of the softmax by which a new predicate chooses its nearest trained ones
_DISTANCE_POWER = 4  # a new predicate whose nearest has the cosine c draws only c⁴ of that one's probability


class Substitutes(NamedTuple):
    """What else a model says where each of its K commonest predicates is annotated, such as "on" for "of"."""

    predicates: Tensor  # [K] rows of the trained predicates
    shares: Tensor  # [K, K] each row adds up to 1, or is empty


def truthful_mix(trained: Sequence[str], offered: Sequence[str]) -> Tensor:
    """The mix for graphs that people read. A predicate takes only from trained ones that imply it.

    So "on" takes from "sitting on" if the list leaves that out, and "grasping" takes from "holding". Nothing implies
    "not wearing", whose column stays empty.
    """
    column_of_trained = positions(trained, offered).tolist()
    is_new = (positions(offered, trained) == UNLABELLED).tolist()
    rows = []
    for name, own_column in zip(trained, column_of_trained, strict=True):
        if own_column == UNLABELLED:
            rows.append([implies(name, other) for other in offered])
        else:  # it is offered itself, and a broader word must not outscore it
            row = [new and say_the_same(name, other) for other, new in zip(offered, is_new, strict=True)]
            row[own_column] = True
            rows.append(row)
    return torch.tensor(rows, dtype=torch.float)


def scoring_mix(trained: Tensor, offered: Tensor, rows: Tensor, substitutes: Substitutes) -> Tensor:
    """The mix for recall in another dataset's vocabulary, where a guess costs nothing. It may say what is false.

    A new predicate draws on the trained ones with the nearest word vectors. What nobody draws of a trained predicate
    goes to its substitutes.

    Args:
        trained: [T, D] unit word vectors.
        offered: [P, D] unit word vectors.
        rows: [P] each offered predicate's row among the trained ones, or `UNLABELLED` if it is new.
    """
    cosine = trained @ offered.T  # [T, P]
    nearness = cosine.amax(dim=0).clamp(min=0) ** _DISTANCE_POWER  # [P]
    drawn = (_SHARPNESS * cosine).softmax(dim=0) * nearness
    is_itself = torch.arange(len(trained))[:, None] == rows
    mix = torch.where(rows == UNLABELLED, drawn, is_itself)
    mix = mix / mix.sum(dim=1, keepdim=True).clamp(min=1)  # no predicate gives away more than it has

    common, shares = substitutes
    left_over = 1 - mix[common].sum(dim=1, keepdim=True)  # [K, 1]
    return mix.index_add(0, common, left_over * (shares @ mix[common]))
