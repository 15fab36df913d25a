"""What a network receives."""

import copy
from math import isqrt
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from graphs.core.boxes import to_unit
from graphs.core.graph_set import GraphSet
from graphs.core.pooling import distinct_pairs, unions_of
from graphs.core.segments import expand_ranges, pointers
from graphs.errors import InputError

MAX_OBJECTS = 400


class Plan(NamedTuple):
    """Sizes and shared work of a batch. It is drawn up on the host, so that a GPU never has to report a size."""

    most_nodes: int
    most_pairs: int
    are_detected: bool
    union_index: Tensor  # [2, U] one for (i, j) and (j, i)
    union_of_pair: Tensor  # [E]
    layout_index: Tensor  # [2, M] one for all pairs with the same two boxes, as a graph and its fake have
    layout_of_pair: Tensor  # [E]


class Inputs(Data):
    """N boxes in one image or, as a PyG `Batch`, in B. It holds nothing that the task has to predict."""

    feature_map: Tensor  # [B, C, H, W], real or fake
    map_extent: Tensor  # [B, 2] the share of the map's width and height that is not padding
    unit_boxes: Tensor  # [N, 4] in fractions of the image
    map_boxes: Tensor  # [N, 4] in fractions of the map
    y: Tensor  # [N] the labels that the task gives, `UNLABELLED` elsewhere
    detector_score: Tensor  # [N], NaN for a box that was given
    edge_index: Tensor  # [2, E] the pairs to classify
    _plan: Any

    @classmethod
    def of(cls, graphs: GraphSet, extent: Tensor, *, labels: Tensor, pairs: Tensor, detected: bool = False) -> "Inputs":
        """The batch of these graphs' boxes, with empty maps as yet. `pairs` stand graph by graph."""
        boxes, scores = graphs.unit_boxes, graphs.score if detected else torch.full_like(graphs.score, torch.nan)
        in_map = boxes * extent[graphs.node_graph].repeat(1, 2)
        nodes = {"unit_boxes": boxes, "map_boxes": in_map, "y": labels, "detector_score": scores}
        images = {"feature_map": torch.zeros(len(graphs), 0, 0, 0), "map_extent": extent}
        return collated(cls, graphs.node_ptr, pairs, nodes=nodes, images=images)

    def with_maps(self, maps: Tensor) -> Self:
        """A copy with these maps, on their device."""
        moved = copy.copy(self).update({"feature_map": maps}).to(maps.device, non_blocking=True)
        moved._plan = Plan._make(
            part.to(maps.device, non_blocking=True) if torch.is_tensor(part) else part for part in self.plan
        )
        return moved

    @property
    def plan(self) -> Plan:
        if getattr(self, "_plan", None) is None:
            boxes = self.unit_boxes.cpu().contiguous().numpy().view("V16")[:, 0]
            _, first, same = np.unique(boxes, return_index=True, return_inverse=True)
            twin = torch.from_numpy(first[same]).to(self.edge_index.device)
            self._plan = Plan(
                int(self.ptr.diff().max()),
                int(torch.bincount(self.batch[self.edge_index[0]], minlength=1).max()),
                not self.detector_score.isnan().all(),
                *unions_of(self.edge_index, len(twin)),
                *distinct_pairs(twin[self.edge_index], len(twin)),
            )
        return self._plan

    @property
    def most_nodes(self) -> int:
        return self.plan.most_nodes

    @property
    def most_pairs(self) -> int:
        return self.plan.most_pairs

    @property
    def num_nodes(self) -> int:
        return len(self.y)

    def with_pairs(self, pairs: Tensor) -> Self:
        changed = copy.copy(self)
        changed.edge_index, changed._plan = pairs, None
        return changed


def collated(
    kind: type[Data],
    ptr: Tensor,
    pairs: Tensor,
    *,
    nodes: dict[str, Tensor],
    edges: dict[str, Tensor] | None = None,
    images: dict[str, Tensor] | None = None,
) -> Any:
    """What `Batch.from_data_list` gives for `kind`, from tensors that are concatenated already."""
    batch, count = torch.repeat_interleave(ptr.diff()), len(ptr) - 1
    edge_ptr = pointers(torch.bincount(batch[pairs[0]], minlength=count))
    groups = (nodes, ptr), ({"edge_index": pairs, **(edges or {})}, edge_ptr), (images or {}, torch.arange(count + 1))
    fields = {name: tensor for group, _ in groups for name, tensor in group.items()}
    result = Batch(_base_cls=kind, **fields, batch=batch, ptr=ptr)
    result._num_graphs = count
    result._slice_dict = {name: starts.cpu() for group, starts in groups for name in group}
    result._inc_dict = {name: ptr[:-1].cpu() * (name == "edge_index") for name in fields}
    return result


def all_pairs(node_ptr: Tensor) -> Tensor:
    """[2, Σ n(n − 1)] every ordered pair within each graph, graph by graph, with (j, i) right after (i, j)."""
    nodes = torch.arange(int(node_ptr[-1]))
    ends = node_ptr[1:].repeat_interleave(node_ptr.diff())
    one_way = torch.stack(expand_ranges(nodes + 1, ends - nodes - 1))
    return torch.stack([one_way, one_way.flip(0)], dim=2).flatten(1)


def refuse_crowded(graphs: GraphSet, most_pairs: int = MAX_OBJECTS**2) -> None:
    """Pairs grow with the square of the objects, so their number has a limit. Many predicates lower it."""
    sizes, limit = graphs.node_ptr.diff(), isqrt(most_pairs)
    if len(sizes) and sizes.max() > limit:
        place, cause = (
            graphs.place(int(sizes.argmax())),
            ", with this model and so many predicates" * (limit < MAX_OBJECTS),
        )
        raise InputError(f"{place}: {int(sizes.max()):,} objects, and the limit is {limit} in one image{cause}")


def unit_boxes(data: Data) -> Tensor:
    """The pixel `boxes` of a user's `Data` or `Batch`, in fractions of `image_size`."""
    if not (data.image_size > 0).all():
        raise InputError("a graph's image_size is not known; give its width and height")
    return to_unit(data.boxes, data.image_size[data.batch] if "batch" in data else data.image_size)
