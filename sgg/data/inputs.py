"""The batch that a network receives. It is built afresh, so it holds nothing that the task has to predict."""

import copy

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from graphs.core.boxes import to_unit
from graphs.core.graph_set import GraphSet
from graphs.core.segments import expand_ranges
from graphs.errors import InputError
from sgg.features.backbone import Framing

MAX_OBJECTS = 400


def network_input(graphs: GraphSet, *, given_labels: Tensor, pairs: Tensor, framing: Framing) -> Batch:
    """The batch for B graphs; its `feature_map [B, C, H, W]` is added on the device.

    Fields:
        - `unit_boxes [N, 4]` in fractions of the image, `map_boxes [N, 4]` in fractions of the map
        - `map_extent [B, 2]`: the share of the map that is not padding
        - `y [N]`: the labels that the task gives, `UNLABELLED` elsewhere
        - `edge_index [2, E]`: the pairs to classify, and the fields of `with_pairs`
        - `batch`, `ptr`; `most_nodes` and `most_pairs`, the most of any graph
    """
    batch, extent = graphs.node_graph, framing.extent(graphs.image_size)
    boxes = graphs.unit_boxes
    graph = Batch(
        unit_boxes=boxes,
        map_boxes=boxes * extent[batch].repeat(1, 2),
        map_extent=extent,
        y=given_labels,
        batch=batch,
        ptr=graphs.node_ptr,
        most_nodes=int(graphs.node_ptr.diff().max()),
        most_pairs=int(torch.bincount(batch[pairs[0]], minlength=1).max()),
        num_nodes=len(boxes),
    )
    return with_pairs(graph, pairs)


def with_pairs(graph: Batch, pairs: Tensor) -> Batch:
    """A copy with these pairs. (i, j) and (j, i) share a row of `union_index [2, U]`; `union_of_pair [E]` names it."""
    graph, nodes = copy.copy(graph), max(graph.num_nodes, 1)
    keys, graph.union_of_pair = (pairs.amin(dim=0) * nodes + pairs.amax(dim=0)).unique(return_inverse=True)
    graph.union_index = torch.stack([keys // nodes, keys % nodes])
    graph.edge_index = pairs
    return graph


def all_pairs(node_ptr: Tensor) -> Tensor:
    """[2, Σ n(n − 1)] every ordered pair within each graph, graph by graph, with (j, i) right after (i, j)."""
    nodes = torch.arange(int(node_ptr[-1]))
    ends = node_ptr[1:].repeat_interleave(node_ptr.diff())
    one_way = torch.stack(expand_ranges(nodes + 1, ends - nodes - 1))
    return torch.stack([one_way, one_way.flip(0)], dim=2).flatten(1)


def refuse_crowded(graphs: GraphSet) -> None:
    """Pairs grow with the square of the objects, so their number has a limit."""
    sizes = graphs.node_ptr.diff()
    if len(sizes) and sizes.max() > MAX_OBJECTS:
        place = graphs.place(int(sizes.argmax()))
        raise InputError(f"{place}: {int(sizes.max()):,} objects, and the limit is {MAX_OBJECTS} in one image")


def unit_boxes(data: Data) -> Tensor:
    """The pixel `boxes` of a user's `Data` or `Batch`, in fractions of `image_size`."""
    if not (data.image_size > 0).all():
        raise InputError("a graph's image_size is not known; give its width and height")
    return to_unit(data.boxes, data.image_size[data.batch] if "batch" in data else data.image_size)
