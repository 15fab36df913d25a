"""Many scene graphs in flat tensors."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import torch
from torch import Tensor

from graphs.core.boxes import to_unit
from graphs.core.record_form import AFTER, BEFORE, without
from graphs.core.rows.columns import GRAPH_FIELDS, OBJECT_FIELDS, RELATION_FIELDS, Columns, json_values
from graphs.core.segments import expand_ranges, pointers
from graphs.core.vocabulary import UNLABELLED, Vocabulary, positions, renumber
from graphs.errors import InputError

if TYPE_CHECKING:
    from graphs.core.scene_graph import SceneGraph


@dataclass(frozen=True, eq=False, repr=False)
class GraphSet(Sequence["SceneGraph"]):
    """G graphs with N objects and E relations in all. The fields are those of `SceneGraph`, concatenated.

    A few large tensors cost little memory, are shared by loader workers, and let statistics,
    perturbations and scoring run without a loop over images. As in a PyG dataset, a number gives a `SceneGraph` of
    views, after `transform`; a slice, a list of numbers or a mask gives a `GraphSet`.

    A relation that is known to be false is a row like any other, so every [E] tensor has it. Code that takes rows
    for facts starts with `without_false_relations`.
    """

    source: str  # names the graphs in messages
    vocabulary: Vocabulary

    # One entry for each graph.
    image_id: list[str]
    image_path: list[str]
    split: list[str]
    extras: list[str]
    image_size: Tensor  # [G, 2]

    # One row for each object. Graph g has the rows from `node_ptr[g]` up to `node_ptr[g + 1]`.
    node_ptr: Tensor  # [G + 1]
    boxes: Tensor  # [N, 4]
    y: Tensor  # [N]
    score: Tensor  # [N]
    original: Tensor  # [N]
    object_columns: Columns

    # One row for each relation, which `edge_ptr` divides in the same way.
    edge_ptr: Tensor  # [G + 1]
    edge_index: Tensor  # [2, E] the subject's and the object's row in the whole set
    edge_type: Tensor  # [E]
    edge_score: Tensor  # [E]
    holds: Tensor  # [E]
    relation_columns: Columns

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
            # NumPy resolves masks and negative numbers. It would take an empty array for one of floats.
            chosen = np.arange(len(self))[np.asarray(index)].tolist() if len(index) else []
            return self.select(chosen)
        graph = self._graph(range(len(self))[index])
        return self.transform(graph) if self.transform else graph

    def __repr__(self) -> str:
        return f"GraphSet({len(self)} graphs, {len(self.y)} objects, {len(self.edge_type)} relations)"

    def _graph(self, index: int) -> "SceneGraph":
        from graphs.core.scene_graph import SceneGraph  # PyG takes seconds to import, and whole sets do without it

        nodes = slice(*self.node_ptr[index : index + 2].tolist())
        edges = slice(*self.edge_ptr[index : index + 2].tolist())
        fields = {
            "edge_index": self.edge_index[:, edges] - nodes.start,
            **{name: getattr(self, name)[index] for name in GRAPH_FIELDS},
            **{name: getattr(self, name)[nodes] for name in OBJECT_FIELDS},
            **{name: getattr(self, name)[edges] for name in RELATION_FIELDS},
            "image_size": self.image_size[index : index + 1],
            "vocabulary": self.vocabulary,
        }
        return SceneGraph.with_fields(fields, self.object_columns[nodes], self.relation_columns[edges])

    @classmethod
    def from_graphs(cls, graphs: Sequence["SceneGraph"], *, source: str = "the graphs") -> "GraphSet":
        """Join one or more graphs. Their vocabularies and columns may differ."""
        return cls.concatenate([cls._of_one(graph, source) for graph in graphs])

    @classmethod
    def _of_one(cls, graph: "SceneGraph", source: str) -> "GraphSet":
        graph.require_whole_rows()
        fields: dict[str, Any] = {name: [graph[name]] for name in GRAPH_FIELDS}
        for name in ("vocabulary", "image_size", "edge_index", *OBJECT_FIELDS, *RELATION_FIELDS):
            fields[name] = graph[name]
        return cls(
            source=source,
            node_ptr=torch.tensor([0, graph.num_nodes]),
            edge_ptr=torch.tensor([0, graph.num_edges]),
            object_columns=graph.object_columns,
            relation_columns=graph.relation_columns,
            **fields,
        )

    @classmethod
    def concatenate(cls, parts: Sequence["GraphSet"]) -> "GraphSet":
        """Join one or more sets. Their vocabularies and columns may differ."""
        if len(parts) == 1:
            return parts[0]
        vocabulary = reduce(Vocabulary.extended, dict.fromkeys(part.vocabulary for part in parts))
        parts = [part.in_vocabulary(vocabulary) for part in parts]
        object_counts = [len(part.y) for part in parts]
        relation_counts = [len(part.edge_type) for part in parts]
        first_node = pointers(torch.tensor(object_counts))

        fields: dict[str, Any] = {}
        for name in GRAPH_FIELDS:
            fields[name] = [entry for part in parts for entry in getattr(part, name)]
        for name in ("image_size", *OBJECT_FIELDS, *RELATION_FIELDS):
            fields[name] = torch.cat([getattr(part, name) for part in parts])
        return replace(
            parts[0],
            node_ptr=pointers(torch.cat([part.node_ptr.diff() for part in parts])),
            edge_ptr=pointers(torch.cat([part.edge_ptr.diff() for part in parts])),
            edge_index=torch.cat([part.edge_index + first_node[row] for row, part in enumerate(parts)], dim=1),
            object_columns=Columns.concatenate([part.object_columns for part in parts], object_counts),
            relation_columns=Columns.concatenate([part.relation_columns for part in parts], relation_counts),
            **fields,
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
        """[N] how many true relations start or end at each object."""
        ends = self.edge_index if self.holds.all() else self.edge_index[:, self.holds]
        return torch.bincount(ends.flatten(), minlength=len(self.y))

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
        """[E, 3] the subject's class, the predicate and the object's class of each relation, true or false."""
        subjects, targets = self.edge_index
        return torch.stack([self.y[subjects], self.edge_type, self.y[targets]], dim=1)

    def digest(self) -> str:
        """A hash of the ids, splits, names, boxes and relations."""
        texts = (self.image_id, self.split, self.vocabulary.objects, self.vocabulary.predicates)
        digest = hashlib.sha256(repr(texts).encode())
        false_rows = (~self.holds).nonzero()
        for tensor in (self.node_ptr, self.boxes, self.y, self.edge_index, self.edge_type, false_rows):
            digest.update(tensor.numpy().tobytes())
        return digest.hexdigest()

    def place(self, index: int) -> str:
        """Names one graph in a message."""
        return f"{self.source}, id {self.image_id[index]!r}"

    def select(self, indices: Sequence[int] | Tensor) -> "GraphSet":
        """The graphs at `indices`, in that order."""
        chosen = torch.as_tensor(indices, dtype=torch.long)
        first_node = self.node_ptr[chosen]
        first_edge = self.edge_ptr[chosen]
        node_counts = self.node_ptr[chosen + 1] - first_node
        edge_counts = self.edge_ptr[chosen + 1] - first_edge
        _, nodes = expand_ranges(first_node, node_counts)
        edge_graph, edges = expand_ranges(first_edge, edge_counts)

        node_ptr = pointers(node_counts)
        shift = node_ptr[:-1] - first_node  # [G'] how far each graph's objects move
        rows = chosen.tolist()
        lists: dict[str, Any] = {name: [getattr(self, name)[row] for row in rows] for name in GRAPH_FIELDS}
        return replace(
            self,
            image_size=self.image_size[chosen],
            node_ptr=node_ptr,
            edge_ptr=pointers(edge_counts),
            edge_index=self.edge_index[:, edges] + shift[edge_graph],
            **lists,
            **self._object_rows(nodes),
            **self._relation_rows(edges),
        )

    def _object_rows(self, rows: Tensor) -> dict[str, Any]:
        """These rows of everything that belongs to an object."""
        return {name: getattr(self, name)[rows] for name in (*OBJECT_FIELDS, "object_columns")}

    def _relation_rows(self, rows: Tensor) -> dict[str, Any]:
        """These rows of everything that belongs to a relation, except `edge_index`."""
        return {name: getattr(self, name)[rows] for name in (*RELATION_FIELDS, "relation_columns")}

    def with_columns(
        self, *, objects: Mapping[str, Tensor] | None = None, relations: Mapping[str, Tensor] | None = None
    ) -> "GraphSet":
        """The same graphs with further columns by name: [N, ...] for the objects, and [E, ...] for the relations.

        A column with one number a row is written to records under its name, except where it is NaN or -1.
        """
        object_columns = self.object_columns
        for name, column in (objects or {}).items():
            object_columns = object_columns.with_tensor(name, column, len(self.y))
        relation_columns = self.relation_columns
        for name, column in (relations or {}).items():
            relation_columns = relation_columns.with_tensor(name, column, len(self.edge_type))
        return replace(self, object_columns=object_columns, relation_columns=relation_columns)

    def without_columns(self) -> "GraphSet":
        """The same graphs with only the fields that every graph has."""
        return replace(self, extras=[""] * len(self), object_columns=Columns(), relation_columns=Columns())

    def with_relations(self, rows: Tensor) -> "GraphSet":
        """The same graphs with only these relations. `rows` are sorted by graph, and may reorder within one."""
        return replace(
            self,
            edge_ptr=pointers(torch.bincount(self.edge_graph[rows], minlength=len(self))),
            edge_index=self.edge_index[:, rows],
            **self._relation_rows(rows),
        )

    def without_false_relations(self) -> "GraphSet":
        """The same graphs with only the relations that hold. Names keep their numbers."""
        return self if self.holds.all() else self.with_relations(self.holds.nonzero()[:, 0])

    def without_relations(self) -> "GraphSet":
        """The same objects, with no relation and none of the relations' columns."""
        return replace(self.with_relations(torch.arange(0)), relation_columns=Columns())

    def with_pairs(self, edge_index: Tensor, edge_type: Tensor, *, score: Tensor | None = None) -> "GraphSet":
        """The same objects with new relations in place of theirs. The relations come to stand graph by graph."""
        edge_graph, rows = self.node_graph[edge_index[0]].sort(stable=True)
        return replace(
            self,
            edge_ptr=pointers(torch.bincount(edge_graph, minlength=len(self))),
            edge_index=edge_index[:, rows],
            edge_type=edge_type[rows],
            edge_score=torch.full((len(rows),), torch.nan) if score is None else score[rows],
            holds=torch.ones(len(rows), dtype=torch.bool),
            relation_columns=Columns(),
        )

    def with_objects(self, kept: Tensor) -> "GraphSet":
        """The same graphs with only the objects that the mask [N] keeps, and the relations among those."""
        has_both_ends = kept[self.edge_index].all(dim=0)  # [E]
        graphs = self.with_relations(has_both_ends.nonzero()[:, 0])
        kept_before = pointers(kept.long())  # [N + 1], which is the new row of an object that is kept
        return replace(
            graphs,
            node_ptr=kept_before[self.node_ptr],
            edge_index=kept_before[graphs.edge_index],
            **self._object_rows(kept),
        )

    def with_new_objects(self, sizes: Tensor, boxes: Tensor, *, score: Tensor) -> "GraphSet":
        """The same images with `sizes` [G] other objects each, which have no labels and no relations.

        What was known of the former boxes goes with them: their columns, and the `stray` boxes.
        """
        unlabelled = torch.full((len(boxes),), UNLABELLED)
        return replace(
            self.without_relations(),
            extras=[_without_stray(extras) for extras in self.extras],
            node_ptr=pointers(sizes),
            boxes=boxes,
            score=score,
            y=unlabelled,
            original=unlabelled,
            object_columns=Columns(),
        )

    def stray_boxes(self) -> tuple[Tensor, Tensor]:
        """The `stray` boxes [K, 4] of all graphs, and the graph of each [K]."""
        boxes = []
        box_graph = []
        for index, text in enumerate(self.extras):
            keys = json.loads(text) if '"stray"' in text else {}
            for item in keys.get("stray") or []:
                boxes.append(item["box"])
                box_graph.append(index)
        return torch.tensor(boxes, dtype=self.boxes.dtype).view(-1, 4), torch.tensor(box_graph, dtype=torch.long)

    def with_moved_boxes(self, move: Callable[[Tensor, Tensor], Tensor]) -> "GraphSet":
        """The same graphs after their images were scaled, shifted or mirrored. The `stray` boxes move too.

        Args:
            move: Takes boxes [K, 4] and the graph of each [K], and gives the new boxes.
        """
        extras = list(self.extras)
        for index, text in enumerate(self.extras):
            keys = json.loads(text) if '"stray"' in text else {}
            if keys.get("stray"):
                boxes = torch.tensor([item["box"] for item in keys["stray"]], dtype=self.boxes.dtype)
                moved = move(boxes, torch.full((len(boxes),), index))
                for item, box in zip(keys["stray"], json_values(moved), strict=True):
                    item["box"] = box
                extras[index] = json.dumps(keys)
        return replace(self, boxes=move(self.boxes, self.node_graph), extras=extras)

    def with_true_labels(self) -> "GraphSet":
        """The graphs as they were before any perturbation."""
        true = torch.where(self.original == UNLABELLED, self.y, self.original)
        return self.relabelled(true, torch.full_like(true, UNLABELLED))

    def relabelled(self, y: Tensor, original: Tensor) -> "GraphSet":
        """The same graphs with these labels and former labels, less the plausibility of earlier changes."""
        return replace(self, y=y, original=original, object_columns=self.object_columns.without_keys(BEFORE, AFTER))

    def split_mask(self, *splits: str) -> Tensor:
        """[G] which graphs are in one of these splits."""
        return torch.tensor([split in splits for split in self.split], dtype=torch.bool)

    def in_split(self, *splits: str) -> "GraphSet":
        """The graphs of these splits; there may be none."""
        return self[self.split_mask(*splits)]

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
        """The graphs in order, `size` at a time."""
        for start in range(0, len(self), size):
            yield self.select(range(start, min(start + size, len(self))))

    def true_vocabulary(self) -> Vocabulary:
        """`vocabulary` without the predicates that occur in false relations alone."""
        if self.holds.all():
            return self.vocabulary
        only_false = set(self.edge_type.unique().tolist()) - set(self.edge_type[self.holds].unique().tolist())
        predicates = tuple(name for number, name in enumerate(self.vocabulary.predicates) if number not in only_false)
        return Vocabulary(self.vocabulary.objects, predicates)

    def used_vocabulary(self) -> Vocabulary:
        """The names of these graphs' objects and of their true relations."""
        return self._vocabulary_with(self.edge_type[self.holds])

    def _vocabulary_with(self, edge_type: Tensor) -> Vocabulary:
        """The names of these graphs' objects, and of these predicates."""
        classes = torch.cat([self.y, self.original]).unique().tolist()
        return Vocabulary(
            tuple(self.vocabulary.objects[label] for label in classes if label != UNLABELLED),
            tuple(self.vocabulary.predicates[predicate] for predicate in edge_type.unique().tolist()),
        )

    def in_vocabulary(self, vocabulary: Vocabulary) -> "GraphSet":
        """The same graphs, numbered as in `vocabulary`. Names that occur here but not there are appended to it."""
        if vocabulary == self.vocabulary:
            return self
        vocabulary = vocabulary.extended(self._vocabulary_with(self.edge_type))
        new_class = positions(self.vocabulary.objects, vocabulary.objects)
        new_predicate = positions(self.vocabulary.predicates, vocabulary.predicates)
        return replace(
            self,
            vocabulary=vocabulary,
            y=renumber(self.y, new_class),
            original=renumber(self.original, new_class),
            edge_type=new_predicate[self.edge_type],
        )


def _without_stray(extras: str) -> str:
    if '"stray"' not in extras:
        return extras
    keys = without(json.loads(extras), "stray")
    return json.dumps(keys) if keys else ""
