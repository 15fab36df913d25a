"""Flat node rows to and from one padded row of nodes an image."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch_geometric.data import Batch

from graphs.core.segments import order_in_groups, pointers


class Padding:
    """Like PyG's `to_dense_batch`, but it reads the size from `graph.most_nodes`, so a GPU never has to report it.

    Args:
        key: [N] values by which each image's nodes are put in falling order.
    """

    def __init__(self, graph: Batch, *, key: Tensor | None = None) -> None:
        self.shape = (graph.num_graphs, graph.most_nodes)
        position = torch.arange(len(graph.batch), device=graph.batch.device)
        if key is not None:
            position = order_in_groups(graph.batch, key).argsort()
        rank, first_slot = position - graph.ptr[graph.batch], graph.batch * graph.most_nodes
        self._slots = first_slot + rank
        self._reversed_slots = first_slot + graph.ptr.diff()[graph.batch] - 1 - rank

    @classmethod
    def of_pairs(cls, graph: Batch) -> "Padding":
        """For the rows of `edge_index`, in any order. It reads `graph.most_pairs`."""
        image = graph.batch[graph.edge_index[0]]
        ptr = pointers(torch.zeros_like(graph.ptr[1:]).index_add(0, image, torch.ones_like(image)))
        return cls(Batch(batch=image, ptr=ptr, most_nodes=graph.most_pairs), key=torch.zeros_like(image))

    def pad(self, rows: Tensor, *, reverse: bool = False) -> Tensor:
        """[N, ...] to [images, most_nodes, ...]. The zeros come last, also when the nodes are reversed."""
        padded = rows.new_zeros(self.shape[0] * self.shape[1], *rows.shape[1:])
        return padded.index_copy_(0, self._reversed_slots if reverse else self._slots, rows).unflatten(0, self.shape)

    def pairs(self, rows: Tensor, measure: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """[images, most_nodes, most_nodes] a row-by-row `measure` of all pairs of an image's [N, D] rows."""
        padded, (images, most) = self.pad(rows), self.shape
        first, second = (side.expand(images, most, most, -1) for side in (padded[:, :, None], padded[:, None]))
        return measure(first.flatten(0, 2), second.flatten(0, 2)).view(images, most, most)

    def unpad(self, padded: Tensor, *, reverse: bool = False) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._reversed_slots if reverse else self._slots)
