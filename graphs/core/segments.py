"""Index arithmetic on rows that are sorted into consecutive groups, such as the objects of several images."""

import torch
from torch import Tensor


def pointers(sizes: Tensor) -> Tensor:
    """Where each group starts, and where the last ends: [2, 0, 1] gives [0, 2, 2, 3]."""
    return torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])


def expand_ranges(starts: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """All rows of the ranges `start:start + size`, in order, as (which range, row)."""
    owner = torch.repeat_interleave(sizes)
    offsets = starts - pointers(sizes)[:-1]
    return owner, torch.arange(len(owner), device=owner.device) + offsets[owner]


def rank_in_group(group: Tensor) -> Tensor:
    """Each row's position in its group, for sorted `group`: [0, 0, 2] gives [0, 1, 0]."""
    return torch.arange(len(group), device=group.device) - pointers(torch.bincount(group))[group]


def order_in_groups(group: Tensor, score: Tensor) -> Tensor:
    """The rows sorted by group, then by falling score. Ties keep their order."""
    by_score = score.argsort(descending=True, stable=True)
    return by_score[group[by_score].argsort(stable=True)]


def join(keys: Tensor, sorted_keys: Tensor) -> tuple[Tensor, Tensor]:
    """All (i, j) with `keys[i] == sorted_keys[j]`."""
    starts = torch.searchsorted(sorted_keys, keys)
    return expand_ranges(starts, torch.searchsorted(sorted_keys, keys, right=True) - starts)


def best_in_groups(group: Tensor, score: Tensor) -> Tensor:
    """The row with the highest score in each group that has any, in the order of the groups."""
    rows = order_in_groups(group, score)
    return rows[rank_in_group(group[rows]) == 0]
