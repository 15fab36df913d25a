"""VCTree's trees: grown by Prim's algorithm, made binary, and read by LSTMs in both directions."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from graphs.core.padding import Padding
from sgg.data.regions import Regions
from sgg.models.highway import HighwayCell


@dataclass(frozen=True)
class Trees:
    """A binary tree over each of B images' nodes, which stand in T slots in the order in which they were attached.

    A parent comes before its children, so one pass over the slots serves all images. Slot T means "none".
    """

    order: Padding
    parent: Tensor  # [B, T] slots
    children: Tensor  # [B, T, 2] the slots of the left and the right child

    @classmethod
    @torch.no_grad()
    def grow(cls, logits: Tensor, graph: Regions) -> "Trees":
        """Maximum spanning trees of the pairs' `logits` [B, T, T], whose nodes stand as `Padding(graph)` puts them.

        A node's first child becomes its left child, and its next sibling its right child.
        """
        padding, (images, slots, _) = Padding(graph), logits.shape
        each = torch.arange(images, device=logits.device)
        outside = padding.pad(torch.ones_like(graph.batch, dtype=torch.bool))
        rootedness = (logits.double().sigmoid() * outside[:, None]).sum(dim=2)
        node = rootedness.masked_fill(~outside, -1).argmax(dim=1)
        slot_of_node, nearest_slot = (torch.full_like(outside, slots, dtype=torch.long) for _ in range(2))
        nearest_logit = torch.full_like(logits[:, 0], -torch.inf)
        parent, last_child = (slot_of_node.new_full((images, slots + 1), slots) for _ in range(2))
        children = slot_of_node.new_full((images, slots + 1, 2), slots)
        for slot in range(slots):
            is_real = outside[each, node]
            source = nearest_slot[each, node].masked_fill(~is_real, slots)
            sibling = last_child[each, source].masked_fill(source == slots, slots)
            parent[:, slot] = torch.where(sibling == slots, source, sibling)
            new = torch.full_like(node, slot)
            children[each, parent[:, slot], (sibling < slots).long()] = last_child[each, source] = new
            slot_of_node[each, node] = torch.where(is_real, new, slot_of_node[each, node])
            outside[each, node] = torch.zeros_like(is_real)
            nearest_slot.masked_fill_(logits[each, node] > nearest_logit, slot)
            nearest_logit = nearest_logit.maximum(logits[each, node])
            node = nearest_logit.masked_fill(~outside, -torch.inf).argmax(dim=1)
        return cls(Padding(graph, key=-padding.unpad(slot_of_node)), parent[:, :-1], children[:, :-1])

    def scan(self, step: Callable[[int, Tensor], Tensor], like: Tensor, *, upward: bool = False) -> Tensor:
        """[N, D] each node's state. `step(slot, states)` makes it from its parent's, or from its two children's.

        Args:
            like: [B, D] shows the states' width and type. A missing parent or child has a state of zeros.
        """
        images, slots = self.parent.shape
        each, sources = torch.arange(images, device=like.device)[:, None], self.parent[..., None]
        states = like.new_zeros(images, slots + 1, like.size(1))
        for slot in reversed(range(slots)) if upward else range(slots):
            states[:, slot] = step(slot, states[each, (self.children if upward else sources)[:, slot]])
        return self.order.unpad(states[:, :-1])


class TreeContext(nn.Module):
    """One highway LSTM from the leaves up, and one from the root down: `[N, in_width]` to `[N, width]`."""

    def __init__(self, in_width: int, width: int, *, dropout: float) -> None:
        super().__init__()
        self.up, self.down = HighwayCell(width // 2, sources=2), HighwayCell(width - width // 2)
        self.input = nn.Linear(in_width, self.up.input_width + self.down.input_width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, trees: Trees) -> Tensor:
        up, down = trees.order.pad(self.input(x)).tensor_split([self.up.input_width], dim=2)
        return self.dropout(torch.cat([_read(self.up, up, trees, True), _read(self.down, down, trees, False)], dim=1))


def _read(cell: HighwayCell, inputs: Tensor, trees: Trees, upward: bool) -> Tensor:
    by_slot = inputs.unbind(dim=1)

    def step(slot: int, before: Tensor) -> Tensor:
        return torch.cat(cell(by_slot[slot], *(part.flatten(1) for part in before.chunk(2, dim=2))), dim=1)

    return trees.scan(step, inputs[:, 0, : 2 * cell.width], upward=upward)[:, : cell.width]
