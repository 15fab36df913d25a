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
from graphs.core.segments import pointers
from graphs.core.vocabulary import UNLABELLED
from graphs.errors import InputError

MAX_OBJECTS = 400


class Plan(NamedTuple):
    """Sizes and shared work of a batch. It is drawn up on the host, so that a GPU never has to report a size."""

    most_nodes: int
    most_pairs: int
    are_detected: bool
    every_pair: Tensor  # [2, A] as `all_pairs` lists them
    row_of_pair: Tensor  # [E] rows of that
    pictured_graphs: Tensor  # [P] those with a map
    pictured_ptr: Tensor  # [P + 1] rows of `pictured_nodes`
    pictured_nodes: Tensor
    pictured_pairs: Tensor  # [F]
    map_of_node: Tensor  # [N], for pictured ones
    union_index: Tensor  # [2, U] one for (i, j) and (j, i)
    union_of_pair: Tensor  # [F]
    layout_index: Tensor  # [2, M] one for all pairs with the same two boxes, as a graph and its fake have
    layout_of_pair: Tensor  # [F]

    @classmethod
    def of(cls, graph: "Inputs") -> "Plan":
        pairs, ptr, is_pictured = graph.edge_index, graph.ptr, graph.has_photo[graph.batch]
        boxes = graph.unit_boxes.cpu().contiguous().numpy().view("V16")[:, 0]
        _, first, same = np.unique(boxes, return_index=True, return_inverse=True)
        twin, pictured = torch.from_numpy(first[same]).to(ptr.device), is_pictured[pairs[0]].nonzero()[:, 0]
        later = ptr[1:][graph.batch] - torch.arange(graph.num_nodes, device=ptr.device) - 1  # the nodes after each
        low, high = pairs.amin(dim=0), pairs.amax(dim=0)
        return cls(
            int(ptr.diff().max()),
            int(torch.bincount(graph.batch[pairs[0]], minlength=1).max()),
            not graph.detector_score.isnan().all(),
            all_pairs(ptr),
            2 * (pointers(later)[low] + high - low - 1) + (pairs[0] > pairs[1]),
            graph.has_photo.nonzero()[:, 0],
            pointers(ptr.diff()[graph.has_photo]),
            is_pictured.nonzero()[:, 0],
            pictured,
            pointers(graph.has_photo.long())[graph.batch],
            *unions_of(pairs[:, pictured], graph.num_nodes),
            *distinct_pairs(twin[pairs[:, pictured]], graph.num_nodes),
        )


class Inputs(Data):
    """N boxes in one image or, as a PyG `Batch`, in B, of which P have a photo.

    It holds nothing that the task has to predict.
    """

    feature_map: Tensor  # [P, C, H, W], real or fake
    tokens: Tensor  # [P, 5, H, W] each cell's box and salience; no channels without an open-vocabulary detector
    has_photo: Tensor  # [B]
    map_extent: Tensor  # [B, 2] the share of the map's width and height that is not padding
    unit_boxes: Tensor  # [N, 4] in fractions of the image
    map_boxes: Tensor  # [N, 4] in fractions of the map
    y: Tensor  # [N] the labels that the task gives, `UNLABELLED` elsewhere
    detector_score: Tensor  # [N], NaN for a box that was given
    detector_label: Tensor  # [N] the detector's class, where the run knows it; `UNLABELLED` elsewhere
    edge_index: Tensor  # [2, E] the pairs to classify
    _plan: Any

    @classmethod
    def of(
        cls,
        graphs: GraphSet,
        extent: Tensor,
        *,
        labels: Tensor,
        has_photo: Tensor | None = None,
        detected: Tensor | None = None,
    ) -> "Inputs":
        """The batch of these graphs' boxes, with their relations as the pairs, and with empty maps as yet.

        Args:
            has_photo: By default, the graphs that name an image.
            detected: The detector's labels, if the boxes and scores are a detector's.
        """
        boxes, has_photo = graphs.unit_boxes, pictured(graphs) if has_photo is None else has_photo
        nodes = {
            "unit_boxes": boxes,
            "map_boxes": boxes * extent[graphs.node_graph].repeat(1, 2),
            "y": labels,
            "detector_score": torch.full_like(graphs.score, torch.nan) if detected is None else graphs.score,
            "detector_label": torch.full_like(labels, UNLABELLED) if detected is None else detected,
        }
        maps = dict.fromkeys(("feature_map", "tokens"), torch.zeros(int(has_photo.sum()), 0, 0, 0))
        images = {"map_extent": extent, "has_photo": has_photo}
        return collated(cls, graphs.node_ptr, graphs.edge_index, nodes=nodes, images=images, maps=maps)

    def with_maps(self, maps: Tensor, tokens: Tensor) -> Self:
        """A copy with these maps, on their device."""
        moved = copy.copy(self).update({"feature_map": maps, "tokens": tokens}).to(maps.device, non_blocking=True)
        moved._plan = Plan._make(
            part.to(maps.device, non_blocking=True) if torch.is_tensor(part) else part for part in self.plan
        )
        return moved

    def with_nodes(self, ptr: Tensor, **nodes: Tensor) -> Self:
        """The same images with other nodes, and no pairs."""
        images, maps = (
            {name: self[name] for name in names} for names in (("map_extent", "has_photo"), ("feature_map", "tokens"))
        )
        return collated(Inputs, ptr, self.edge_index[:, :0], nodes=nodes, images=images, maps=maps)

    @property
    def plan(self) -> Plan:
        if getattr(self, "_plan", None) is None:
            self._plan = Plan.of(self)
        return self._plan

    @property
    def most_nodes(self) -> int:
        return self.plan.most_nodes

    @property
    def most_pairs(self) -> int:
        return self.plan.most_pairs

    @property
    def num_nodes(self) -> int:
        return self.y.size(0)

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
    maps: dict[str, Tensor] | None = None,
) -> Any:
    """What `Batch.from_data_list` gives for `kind`, from tensors that are concatenated already."""
    batch, count = torch.repeat_interleave(ptr.diff()), len(ptr) - 1
    edge_ptr = pointers(torch.bincount(batch[pairs[0]], minlength=count))
    groups = [(nodes, ptr), ({"edge_index": pairs, **(edges or {})}, edge_ptr), (images or {}, torch.arange(count + 1))]
    groups += [(maps, pointers(images["has_photo"].long()))] if images and maps else []
    fields = {name: tensor for group, _ in groups for name, tensor in group.items()}
    result = Batch(_base_cls=kind, **fields, batch=batch, ptr=ptr)
    result._num_graphs = count
    result._slice_dict = {name: starts.cpu() for group, starts in groups for name in group}
    result._inc_dict = {name: ptr[:-1].cpu() * (name == "edge_index") for name in fields}
    return result


def pictured(graphs: GraphSet) -> Tensor:
    """[G] which graphs name an image."""
    return torch.tensor(list(map(bool, graphs.image_path)), dtype=torch.bool)


def spread(rows: Tensor, positions: Tensor, total: int) -> Tensor:
    """[total, ...] with `rows` at their sorted `positions`, and zeros for what has no photo."""
    return rows if len(rows) == total else rows.new_zeros(total, *rows.shape[1:]).index_copy(0, positions, rows)


def all_pairs(node_ptr: Tensor) -> Tensor:
    """[2, Σ n(n − 1)] every ordered pair within each graph, graph by graph, with (j, i) right after (i, j)."""
    ends = node_ptr[1:][torch.repeat_interleave(node_ptr.diff())]
    later = ends - torch.arange(ends.size(0), device=ends.device) - 1  # the nodes after each
    first = torch.repeat_interleave(later)
    one_way = torch.stack([first, torch.arange(first.size(0), device=ends.device) + (ends - later.cumsum(0))[first]])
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
