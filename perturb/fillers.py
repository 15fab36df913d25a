"""Which classes could stand in a node's place, given its relations and a list of known triplets."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from graphs.core.segments import expand_ranges, pointers
from graphs.core.triplets import triplet_keys
from perturb.base import Scenes

SUBJECT, OBJECT, BOTH = range(3)  # a node's role in a relation; BOTH in a self-relation
BLOCK_CELLS = 2**20  # bounds the matches and table cells that are held at once


class Places:
    """The places that each node holds in relations, sorted by node. A self-relation is one place."""

    def __init__(self, scenes: Scenes) -> None:
        subject, target = scenes.edge_index
        loop = subject == target
        node, order = torch.cat([subject, target[~loop]]).sort(stable=True)
        self.degree = torch.bincount(node, minlength=len(scenes.y))  # [N]
        self._ptr = pointers(self.degree)
        self._role = torch.cat([torch.where(loop, BOTH, SUBJECT), torch.full_like(target[~loop], OBJECT)])[order]
        self._predicate = torch.cat([scenes.edge_type, scenes.edge_type[~loop]])[order]
        self._partner = torch.cat([target, subject[~loop]])[order]

    def keys(self, nodes: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Each place of `nodes` under the labels `y`, as (position in `nodes`, key)."""
        owner, rows = expand_ranges(self._ptr[nodes], self.degree[nodes])
        return owner, _keys(self._role[rows], self._predicate[rows], y[self._partner[rows]])


@dataclass(frozen=True)
class Tally:
    """For K nodes and C classes, what the known triplets say. A node's own class has no support."""

    nodes: Tensor  # [K]
    support: Tensor  # [K, C] how many of the node's places the class fills
    total: Tensor  # [K, C] the sum of those triplets' values


class Fillers:
    """Known triplets, indexed by what is left of them when one class is taken out.

    Args:
        triplets: [T, 3] distinct triplets.
        values: [T] what each adds to a tally.
        num_classes: Only classes below it may fill a place.
    """

    def __init__(self, triplets: Tensor, values: Tensor, *, num_classes: int) -> None:
        subject, predicate, target = triplets.T
        role = torch.tensor([SUBJECT, OBJECT, BOTH]).repeat_interleave(len(triplets))
        filler, partner = torch.cat([subject, target, subject]), torch.cat([target, subject, target])
        usable = (filler < num_classes) & ((role != BOTH) | (filler == partner))
        self._keys, order = _keys(role, predicate.repeat(3), partner)[usable].sort(stable=True)
        self._filler = filler[usable][order]
        self._value = values.double().repeat(3)[usable][order]
        self._width = max(num_classes, 1)

    def tally(self, places: Places, nodes: Tensor, y: Tensor) -> Iterator[Tally]:
        """Tally `nodes` in blocks of bounded size, all under the labels that `y` holds at the start."""
        owner, keys = places.keys(nodes, y)
        starts = torch.searchsorted(self._keys, keys)
        matches = torch.searchsorted(self._keys, keys, right=True) - starts
        cost = torch.full_like(nodes, self._width).index_add(0, owner, matches)
        sizes = (cost.cumsum(0) // BLOCK_CELLS).unique_consecutive(return_counts=True)[1]
        node_ptr = pointers(sizes)
        place_ptr = pointers(places.degree[nodes])[node_ptr].tolist()
        own = y[nodes]
        for block, (first, last) in enumerate(zip(node_ptr[:-1].tolist(), node_ptr[1:].tolist(), strict=True)):
            span = slice(place_ptr[block], place_ptr[block + 1])
            place, rows = expand_ranges(starts[span], matches[span])
            cells = (owner[span][place] - first) * self._width + self._filler[rows]
            size = (last - first) * self._width
            support = torch.bincount(cells, minlength=size).view(-1, self._width)
            total = torch.bincount(cells, self._value[rows], minlength=size).view(-1, self._width)
            support.masked_fill_(torch.arange(self._width) == own[first:last, None], 0)
            yield Tally(nodes[first:last], support, total)


def _keys(role: Tensor, predicate: Tensor, partner: Tensor) -> Tensor:
    # In a self-relation the partner changes with the node, so its class must not narrow the search.
    return triplet_keys(torch.stack([role, predicate, partner.masked_fill(role == BOTH, 0)], dim=1))
