"""What a network receives."""

import copy
from math import isqrt
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from graphs.core.boxes import to_unit
from graphs.core.graph_set import GraphSet
from graphs.core.segments import pointers
from graphs.core.vocabulary import UNLABELLED
from graphs.errors import InputError
from sgg.data.plan import Plan

MAX_OBJECTS = 400  # in one image, since pairs grow with their square

Fields = dict[str, Tensor]


class Inputs(Data):
    """A PyG `Batch` of B graphs with N objects and E pairs to classify. P of the graphs have a photo.

    It holds nothing that the task has to predict. `Inputs.of` makes it from graphs, without pixels, so that a loader
    worker can do that. `with_maps` then adds what the encoder made of the photos.

    A photo that is padded to a square covers only a part of its map, so there are `unit_boxes` and `map_boxes`.
    """

    has_photo: Tensor  # [B] the graph has a map, which in training may be a fake one
    map_extent: Tensor  # [B, 2] the share of the map's width and height that is not padding
    feature_map: Tensor  # [P, C, H, W], real or fake
    cell_boxes: Tensor  # [P, 5, H, W] each cell's box and salience; no channels without an open-vocabulary detector
    unit_boxes: Tensor  # [N, 4] in fractions of the photo
    map_boxes: Tensor  # [N, 4] in fractions of the map
    y: Tensor  # [N] the labels that the task gives, and `UNLABELLED` elsewhere
    detector_score: Tensor  # [N] of a proposal; NaN for any other box
    detector_label: Tensor  # [N] a proposal's class, if the run knows the detector's name for it; else `UNLABELLED`
    edge_index: Tensor  # [2, E] the pairs to classify
    _plan: Plan | None

    @classmethod
    def of(
        cls,
        graphs: GraphSet,
        extent: Tensor,
        *,
        labels: Tensor,
        has_photo: Tensor | None = None,
        detector_labels: Tensor | None = None,
    ) -> "Inputs":
        """The batch of these graphs' boxes. Their relations become the pairs, without the predicates.

        Args:
            extent: [B, 2] the `map_extent`.
            labels: [N] the labels that the network may read.
            has_photo: [B] by default, the graphs that name an image.
            detector_labels: [N] given only if the graphs' boxes and scores are a detector's proposals.
        """
        if has_photo is None:
            has_photo = photo_mask(graphs)
        detector_scores = graphs.score
        if detector_labels is None:
            detector_scores = torch.full_like(graphs.score, torch.nan)
            detector_labels = torch.full_like(labels, UNLABELLED)

        boxes = graphs.unit_boxes
        no_maps = torch.zeros(int(has_photo.sum()), 0, 0, 0)
        return as_batch(
            cls,
            graphs.node_ptr,
            graphs.edge_index,
            by_node={
                "unit_boxes": boxes,
                "map_boxes": boxes * extent[graphs.node_graph].repeat(1, 2),
                "y": labels,
                "detector_score": detector_scores,
                "detector_label": detector_labels,
            },
            by_graph={"map_extent": extent, "has_photo": has_photo},
            by_photo={"feature_map": no_maps, "cell_boxes": no_maps},
        )

    def with_maps(self, maps: Tensor, cell_boxes: Tensor) -> Self:
        """A copy with these outputs of the encoder, on their device."""
        changed = copy.copy(self)
        changed.feature_map = maps
        changed.cell_boxes = cell_boxes
        changed = changed.to(maps.device, non_blocking=True)
        changed._plan = self.plan.to(maps.device)
        return changed

    def with_nodes(self, ptr: Tensor, **by_node: Tensor) -> Self:
        """The same photos with other objects, and no pairs. `ptr` [B + 1] says where each graph's objects start."""
        return as_batch(
            Inputs,
            ptr,
            self.edge_index[:, :0],
            by_node=by_node,
            by_graph={"map_extent": self.map_extent, "has_photo": self.has_photo},
            by_photo={"feature_map": self.feature_map, "cell_boxes": self.cell_boxes},
        )

    def with_pairs(self, pairs: Tensor) -> Self:
        """A copy with these pairs [2, E] to classify."""
        changed = copy.copy(self)
        changed.edge_index = pairs
        changed._plan = None
        return changed

    @property
    def plan(self) -> Plan:
        """Indices that many layers need, computed once: all pairs, and the graphs and objects that have a photo."""
        plan = getattr(self, "_plan", None)
        if plan is None:
            plan = self._plan = Plan.of(self)
        return plan

    @property
    def most_nodes(self) -> int:
        return self.plan.most_nodes

    @property
    def most_pairs(self) -> int:
        return self.plan.most_pairs

    @property
    def num_nodes(self) -> int:
        return self.y.size(0)


def as_batch(
    kind: type[Data],
    ptr: Tensor,
    pairs: Tensor,
    *,
    by_node: Fields,
    by_graph: Fields,
    by_pair: Fields | None = None,
    by_photo: Fields | None = None,
) -> Any:
    """What `Batch.from_data_list` gives for graphs of this `kind`, made from tensors that are concatenated already.

    Args:
        ptr: [B + 1] where each graph's objects start.
        pairs: [2, E] the `edge_index`, graph by graph.
        by_node, by_graph, by_pair, by_photo: The fields that have a row for each of those.
    """
    graph_count = len(ptr) - 1
    graph_of_node = torch.repeat_interleave(ptr.diff())
    by_pair = {"edge_index": pairs, **(by_pair or {})}
    by_photo = by_photo or {}
    batch = Batch(_base_cls=kind, **by_node, **by_pair, **by_graph, **by_photo, batch=graph_of_node, ptr=ptr)

    # To take a batch apart again, PyG needs to know where each graph starts in each field...
    pair_ptr = pointers(torch.bincount(graph_of_node[pairs[0]], minlength=graph_count))
    starts = dict.fromkeys(by_node, ptr.cpu())
    starts |= dict.fromkeys(by_pair, pair_ptr.cpu())
    starts |= dict.fromkeys(by_graph, torch.arange(graph_count + 1))
    if by_photo:
        starts |= dict.fromkeys(by_photo, pointers(by_graph["has_photo"].long()).cpu())
    # ...and what batching has added to each graph's values.
    offsets = dict.fromkeys(starts, torch.zeros(graph_count, dtype=torch.long))
    offsets["edge_index"] = starts["y"][:-1]

    batch._num_graphs = graph_count
    batch._slice_dict = starts
    batch._inc_dict = offsets
    return batch


def photo_mask(graphs: GraphSet) -> Tensor:
    """[G] which graphs name an image."""
    return torch.tensor([bool(path) for path in graphs.image_path], dtype=torch.bool)


def spread(rows: Tensor, positions: Tensor, total: int) -> Tensor:
    """[total, ...] with `rows` at their sorted `positions`, and zeros elsewhere, as for objects without a photo."""
    if len(rows) == total:
        return rows
    return rows.new_zeros(total, *rows.shape[1:]).index_copy(0, positions, rows)


def refuse_crowded(graphs: GraphSet, most_pairs: int = MAX_OBJECTS**2) -> None:
    """Refuse a graph with more pairs than a network can hold at once."""
    sizes = graphs.node_ptr.diff()
    limit = isqrt(most_pairs)
    if not len(sizes) or sizes.max() <= limit:
        return
    message = f"{int(sizes.max()):,} objects, and the limit is {limit} in one image"
    if limit < MAX_OBJECTS:
        message += ", with this model and so many predicates"
    raise InputError(f"{graphs.place(int(sizes.argmax()))}: {message}")


def unit_boxes(data: Data) -> Tensor:
    """The pixel `boxes` of a user's `Data` or `Batch`, in fractions of its `image_size`."""
    if not (data.image_size > 0).all():
        raise InputError("a graph's image_size is not known; give its width and height")
    return to_unit(data.boxes, data.image_size[data.batch] if "batch" in data else data.image_size)
