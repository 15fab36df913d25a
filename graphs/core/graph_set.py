"""Many scene graphs in flat tensors."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import torch
from torch import Tensor

from graphs.core.boxes import to_unit
from graphs.core.record_form import with_plausibility
from graphs.core.segments import expand_ranges, pointers
from graphs.core.vocabulary import UNLABELLED, Vocabulary, positions, renumber
from graphs.errors import InputError

if TYPE_CHECKING:
    from graphs.core.scene_graph import SceneGraph

_GRAPH_LISTS = ("image_id", "image_path", "split", "extras")
_NODE_TENSORS = ("boxes", "y", "score", "original")
_EDGE_TENSORS = ("edge_type", "edge_score")


@dataclass(frozen=True, eq=False, repr=False)
class GraphSet(Sequence["SceneGraph"]):
    """G graphs with N objects and E relations in all. The fields are those of `SceneGraph`, concatenated.

    A few large tensors cost little memory, are shared by loader workers, and let statistics,
    perturbations and scoring run without a loop over images. As in a PyG dataset, a number gives a `SceneGraph` of
    views, after `transform`; a slice, a list of numbers or a mask gives a `GraphSet`.
    """

    source: str  # names the graphs in messages
    vocabulary: Vocabulary
    image_id: list[str]
    image_path: list[str]
    split: list[str]
    extras: list[str]
    image_size: Tensor  # [G, 2]
    node_ptr: Tensor  # [G + 1]
    boxes: Tensor
    y: Tensor
    score: Tensor
    original: Tensor
    edge_ptr: Tensor  # [G + 1]
    edge_index: Tensor  # [2, E] rows of the whole set
    edge_type: Tensor
    edge_score: Tensor
    transform: Callable[["SceneGraph"], Any] | None = None

    def __len__(self) -> int:
        return len(self.image_id)

    @overload
    def __getitem__(self, index: int) -> "SceneGraph": ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | Tensor) -> "GraphSet": ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        if np.ndim(index):
            return self.select(np.arange(len(self))[np.asarray(index) if len(index) else []].tolist())
        from graphs.core.scene_graph import SceneGraph  # PyG takes seconds to import, and whole sets do without it

        index = range(len(self))[index]
        nodes = slice(*self.node_ptr[index : index + 2].tolist())
        edges = slice(*self.edge_ptr[index : index + 2].tolist())
        graph = SceneGraph(
            **{name: getattr(self, name)[index] for name in _GRAPH_LISTS},
            **{name: getattr(self, name)[nodes] for name in _NODE_TENSORS},
            **{name: getattr(self, name)[edges] for name in _EDGE_TENSORS},
            edge_index=self.edge_index[:, edges] - nodes.start,
            image_size=self.image_size[index : index + 1],
            num_nodes=nodes.stop - nodes.start,
            vocabulary=self.vocabulary,
        )
        return self.transform(graph) if self.transform else graph

    def __repr__(self) -> str:
        return f"GraphSet({len(self)} graphs, {len(self.y)} objects, {len(self.edge_type)} relations)"

    @classmethod
    def from_graphs(cls, graphs: Sequence["SceneGraph"], *, source: str = "the graphs") -> "GraphSet":
        """Join one or more graphs. Their vocabularies may differ."""
        return cls.concatenate([cls._of_one(graph, source) for graph in graphs])

    @classmethod
    def concatenate(cls, parts: Sequence["GraphSet"]) -> "GraphSet":
        """Join one or more sets. Their vocabularies may differ."""
        vocabulary = reduce(Vocabulary.extended, dict.fromkeys(part.vocabulary for part in parts))
        parts = [part.in_vocabulary(vocabulary) for part in parts]
        first_node = pointers(torch.tensor([len(part.y) for part in parts]))
        return replace(
            parts[0],
            **{name: [item for part in parts for item in getattr(part, name)] for name in _GRAPH_LISTS},  # type: ignore[arg-type]
            **{
                name: torch.cat([getattr(part, name) for part in parts])  # type: ignore[arg-type]
                for name in ("image_size", *_NODE_TENSORS, *_EDGE_TENSORS)
            },
            node_ptr=pointers(torch.cat([part.node_ptr.diff() for part in parts])),
            edge_ptr=pointers(torch.cat([part.edge_ptr.diff() for part in parts])),
            edge_index=torch.cat([part.edge_index + first_node[row] for row, part in enumerate(parts)], dim=1),
        )

    @classmethod
    def _of_one(cls, graph: "SceneGraph", source: str) -> "GraphSet":
        return cls(
            source=source,
            **{name: [graph[name]] for name in _GRAPH_LISTS},  # type: ignore[arg-type]
            **{
                name: graph[name] for name in ("vocabulary", "image_size", "edge_index", *_NODE_TENSORS, *_EDGE_TENSORS)
            },
            node_ptr=torch.tensor([0, graph.num_nodes]),
            edge_ptr=torch.tensor([0, graph.num_edges]),
        )

    @property
    def num_classes(self) -> int:
        return len(self.vocabulary.objects)

    def shuffle(self) -> "GraphSet":
        """The graphs in an order that torch's seed decides."""
        return self.select(torch.randperm(len(self)))

    @property
    def node_graph(self) -> Tensor:
        """[N] the graph of each object: PyG's `batch`."""
        return torch.repeat_interleave(self.node_ptr.diff())

    @property
    def edge_graph(self) -> Tensor:
        """[E] the graph of each relation."""
        return torch.repeat_interleave(self.edge_ptr.diff())

    @property
    def degree(self) -> Tensor:
        """[N] how many relations start or end at each object."""
        return torch.bincount(self.edge_index.flatten(), minlength=len(self.y))

    @property
    def unit_boxes(self) -> Tensor:
        """[N, 4] the boxes in fractions of their `frame`, clipped."""
        return to_unit(self.boxes, self.frame[self.node_graph])

    @property
    def frame(self) -> Tensor:
        """[G, 2] each image's size. Where none is known, the boxes' far corner: no box is clipped."""
        if self.image_size.all():
            return self.image_size.float()
        rows = self.node_graph[:, None].expand(-1, 2)
        reach = torch.ones(len(self), 2).scatter_reduce(0, rows, self.boxes[:, 2:], "amax")
        return torch.where(self.image_size > 0, self.image_size, reach)

    @property
    def triplets(self) -> Tensor:
        """[E, 3] the subject's class, the predicate and the object's class of each relation."""
        return torch.stack([self.y[self.edge_index[0]], self.edge_type, self.y[self.edge_index[1]]], dim=1)

    def digest(self) -> str:
        """Of the ids, splits, names, boxes and relations."""
        digest = hashlib.sha256(repr((self.image_id, self.split, *vars(self.vocabulary).values())).encode())
        for tensor in (self.node_ptr, self.boxes, self.y, self.edge_index, self.edge_type):
            digest.update(tensor.numpy().tobytes())
        return digest.hexdigest()

    def place(self, index: int) -> str:
        """Names one graph in a message."""
        return f"{self.source}, id {self.image_id[index]!r}"

    def select(self, indices: Sequence[int] | Tensor) -> "GraphSet":
        """The graphs at `indices`, in that order."""
        chosen = torch.as_tensor(indices, dtype=torch.long)
        node_sizes = self.node_ptr[chosen + 1] - self.node_ptr[chosen]
        edge_sizes = self.edge_ptr[chosen + 1] - self.edge_ptr[chosen]
        _, nodes = expand_ranges(self.node_ptr[chosen], node_sizes)
        edge_graph, edges = expand_ranges(self.edge_ptr[chosen], edge_sizes)
        node_ptr, rows = pointers(node_sizes), chosen.tolist()
        return replace(
            self,
            **{name: [getattr(self, name)[row] for row in rows] for name in _GRAPH_LISTS},  # type: ignore[arg-type]
            **{name: getattr(self, name)[nodes] for name in _NODE_TENSORS},
            **{name: getattr(self, name)[edges] for name in _EDGE_TENSORS},
            image_size=self.image_size[chosen],
            node_ptr=node_ptr,
            edge_ptr=pointers(edge_sizes),
            edge_index=self.edge_index[:, edges] + (node_ptr[:-1] - self.node_ptr[chosen])[edge_graph],
        )

    def with_relations(self, rows: Tensor) -> "GraphSet":
        """The same graphs with only these relations. `rows` are sorted by graph, and may reorder within one."""
        return replace(
            self,
            **{name: getattr(self, name)[rows] for name in _EDGE_TENSORS},
            edge_ptr=pointers(torch.bincount(self.edge_graph[rows], minlength=len(self))),
            edge_index=self.edge_index[:, rows],
        )

    def without_relations(self) -> "GraphSet":
        bare = self.with_relations(torch.arange(0))
        return replace(bare, extras=[_without(extras, "relations") for extras in self.extras])

    def with_pairs(self, edge_index: Tensor, edge_type: Tensor) -> "GraphSet":
        """The same objects with these relations, which come to stand graph by graph, and have no scores."""
        graph, rows = self.node_graph[edge_index[0]].sort(stable=True)
        return replace(
            self,
            edge_ptr=pointers(torch.bincount(graph, minlength=len(self))),
            edge_index=edge_index[:, rows],
            edge_type=edge_type[rows],
            edge_score=torch.full((len(rows),), torch.nan),
        )

    def with_objects(self, kept: Tensor) -> "GraphSet":
        """The same graphs with only the objects that the mask [N] keeps, and the relations among those."""
        graphs = self.with_relations(kept[self.edge_index].all(dim=0).nonzero()[:, 0])
        return replace(
            graphs,
            **{name: getattr(self, name)[kept] for name in _NODE_TENSORS},
            node_ptr=pointers(kept.long())[self.node_ptr],
            edge_index=pointers(kept.long())[graphs.edge_index],
        )

    def with_new_objects(self, sizes: Tensor, boxes: Tensor, *, score: Tensor) -> "GraphSet":
        """The same images with `sizes` [G] other objects each, which have no labels and no relations."""
        unlabelled = torch.full((len(boxes),), UNLABELLED)
        return replace(
            self.with_relations(torch.arange(0)),
            extras=[_without(extras, "objects", "relations") for extras in self.extras],
            node_ptr=pointers(sizes),
            boxes=boxes,
            score=score,
            y=unlabelled,
            original=unlabelled,
        )

    def with_true_labels(self) -> "GraphSet":
        """The graphs as they were before any perturbation."""
        true = torch.where(self.original == UNLABELLED, self.y, self.original)
        return self.relabelled(true, torch.full_like(true, UNLABELLED))

    def relabelled(self, y: Tensor, original: Tensor) -> "GraphSet":
        """The same graphs with these labels and former labels, less the plausibility of earlier changes."""
        return replace(self, y=y, original=original, extras=[with_plausibility(text, {}) for text in self.extras])

    def in_split(self, *splits: str) -> "GraphSet":
        """The graphs of these splits; there may be none."""
        return self.select([index for index, split in enumerate(self.split) if split in splits])

    def require_split(self, split: str) -> "GraphSet":
        """The graphs of a split that has to be there."""
        if split not in self.split:
            raise InputError(f"{self.source} has no {split} split; it has: {', '.join(sorted(set(self.split)))}")
        return self.in_split(split)

    def require_labels(self) -> "GraphSet":
        """This set, if every object has a label."""
        unlabelled = (self.y == UNLABELLED).nonzero()
        if len(unlabelled):
            node = int(unlabelled[0])
            graph = int(self.node_graph[node])
            raise InputError(f"{self.place(graph)}: objects[{node - int(self.node_ptr[graph])}] has no label")
        return self

    def chunks(self, size: int) -> Iterator["GraphSet"]:
        for start in range(0, len(self), size):
            yield self.select(range(start, min(start + size, len(self))))

    def used_vocabulary(self) -> Vocabulary:
        """The names that occur in these graphs."""
        objects = torch.cat([self.y, self.original]).unique().tolist()
        return Vocabulary(
            tuple(self.vocabulary.objects[label] for label in objects if label != UNLABELLED),
            tuple(self.vocabulary.predicates[kind] for kind in self.edge_type.unique().tolist()),
        )

    def in_vocabulary(self, vocabulary: Vocabulary) -> "GraphSet":
        """The same graphs, numbered as in `vocabulary`. Names that occur here but not there are appended to it."""
        if vocabulary == self.vocabulary:
            return self
        vocabulary = vocabulary.extended(self.used_vocabulary())
        objects = positions(self.vocabulary.objects, vocabulary.objects)
        return replace(
            self,
            vocabulary=vocabulary,
            y=renumber(self.y, objects),
            original=renumber(self.original, objects),
            edge_type=positions(self.vocabulary.predicates, vocabulary.predicates)[self.edge_type],
        )


def _without(extras: str, *parts: str) -> str:
    """A graph's unknown keys, less those of its objects or relations."""
    kept = {key: value for key, value in json.loads(extras).items() if key not in parts} if extras else {}
    return json.dumps(kept) if kept else ""
