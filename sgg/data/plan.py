"""Sizes and indices of a batch that several layers need."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch

from graphs.core.pooling import distinct_pairs, unions_of
from graphs.core.segments import pointers
from sgg.data.pairs import all_pairs


class Plan(NamedTuple):
    """What follows from a batch of B graphs with N objects and E pairs to classify.

    It is worked out on the CPU, before the batch moves to a GPU. Working it out there would make the CPU wait for
    each size.

    Attributes:
        most_nodes: The most objects in one graph.
        most_pairs: The most pairs to classify in one graph.
        are_proposals: The boxes are a detector's proposals, and were not given.
        every_pair: [2, A] all ordered pairs of each graph, as `all_pairs` lists them.
        row_of_pair: [E] where each pair to classify stands in `every_pair`.
        photo_graphs: [P] the graphs that have a photo, and so a map.
        photo_nodes: Their objects.
        photo_ptr: [P + 1] where each of those graphs starts in `photo_nodes`.
        photo_pairs: [F] their pairs, as rows of the E.
        map_of_node: [N] which of the P maps each object lies on. For an object without a photo it means nothing.
        union_index: [2, U] the F pairs without their direction. (i, j) and (j, i) share one box around both.
        union_of_pair: [F] rows of `union_index`.
        layout_index: [2, M] the F pairs that differ in their boxes. A graph and its fake share their spatial masks.
        layout_of_pair: [F] rows of `layout_index`.
    """

    most_nodes: int
    most_pairs: int
    are_proposals: bool
    every_pair: Tensor
    row_of_pair: Tensor
    photo_graphs: Tensor
    photo_nodes: Tensor
    photo_ptr: Tensor
    photo_pairs: Tensor
    map_of_node: Tensor
    union_index: Tensor
    union_of_pair: Tensor
    layout_index: Tensor
    layout_of_pair: Tensor

    @classmethod
    def of(cls, inputs: Batch) -> "Plan":
        pairs = inputs.edge_index
        nodes_per_graph = inputs.ptr.diff()
        pairs_per_graph = torch.bincount(inputs.batch[pairs[0]], minlength=1)
        node_has_photo = inputs.has_photo[inputs.batch]
        photo_pairs = node_has_photo[pairs[0]].nonzero()[:, 0]

        union_index, union_of_pair = unions_of(pairs[:, photo_pairs], inputs.num_nodes)
        same_box = _first_with_same_box(inputs.unit_boxes)
        layout_index, layout_of_pair = distinct_pairs(same_box[pairs[:, photo_pairs]], inputs.num_nodes)
        return cls(
            most_nodes=int(nodes_per_graph.max()),
            most_pairs=int(pairs_per_graph.max()),
            are_proposals=not inputs.detector_score.isnan().all(),
            every_pair=all_pairs(inputs.ptr),
            row_of_pair=_rows_in_all_pairs(pairs, inputs),
            photo_graphs=inputs.has_photo.nonzero()[:, 0],
            photo_nodes=node_has_photo.nonzero()[:, 0],
            photo_ptr=pointers(nodes_per_graph[inputs.has_photo]),
            photo_pairs=photo_pairs,
            map_of_node=pointers(inputs.has_photo.long())[inputs.batch],
            union_index=union_index,
            union_of_pair=union_of_pair,
            layout_index=layout_index,
            layout_of_pair=layout_of_pair,
        )

    def to(self, device: torch.device) -> "Plan":
        return Plan._make(part.to(device, non_blocking=True) if torch.is_tensor(part) else part for part in self)


def _rows_in_all_pairs(pairs: Tensor, inputs: Batch) -> Tensor:
    """[E] where each of the pairs [2, E] stands in the list that `all_pairs` makes."""
    nodes = torch.arange(inputs.num_nodes, device=pairs.device)
    partners = inputs.ptr[1:][inputs.batch] - nodes - 1  # [N] how many objects follow each one in its graph
    low = pairs.amin(dim=0)
    high = pairs.amax(dim=0)
    undirected_row = pointers(partners)[low] + (high - low - 1)
    is_backwards = pairs[0] > pairs[1]
    return 2 * undirected_row + is_backwards


def _first_with_same_box(boxes: Tensor) -> Tensor:
    """[N] for each of the float32 boxes [N, 4], the first row that holds the same box."""
    as_bytes = boxes.cpu().contiguous().numpy().view("V16")[:, 0]  # one value a box, which is quick to sort
    _, first, group = np.unique(as_bytes, return_index=True, return_inverse=True)
    return torch.from_numpy(first[group]).to(boxes.device)
