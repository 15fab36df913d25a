"""Where a `SceneGraph` keeps its attributes, so that PyG's transforms move each column with its row."""

from collections import defaultdict, deque
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data.storage import GlobalStorage

from graphs.core.rows.columns import GRAPH_FIELDS, OBJECT_FIELDS, RELATION_FIELDS, no_values

NODE_ATTRIBUTES = (*OBJECT_FIELDS, "node_keys")
EDGE_ATTRIBUTES = (*RELATION_FIELDS, "edge_keys")
OWN_ATTRIBUTES = frozenset((*NODE_ATTRIBUTES, *EDGE_ATTRIBUTES, *GRAPH_FIELDS, "image_size", "vocabulary", "key_text"))


class SceneStorage(GlobalStorage):
    """PyG's storage, with two changes.

    PyG guesses from an attribute's length whether it belongs to nodes or edges, which fails for a graph with one
    object, or with as many objects as relations. Here the fields of a scene graph are known by name.

    `RemoveSelfLoops`, `RemoveDuplicatedEdges` and `AddSelfLoops` set a storage's `edge_index` and leave `edge_type`
    and the other columns as they were. Here the columns follow.
    """

    def set_all(self, attributes: dict[str, Any]) -> None:
        """Fill a new storage. PyG's `update` would look for each key in a cache, which a new storage does not have."""
        self._mapping.update({key: value for key, value in attributes.items() if value is not None})

    def is_node_attr(self, key: str) -> bool:
        if key in OWN_ATTRIBUTES:
            return key in NODE_ATTRIBUTES and len(self[key]) == self.num_nodes
        return super().is_node_attr(key)

    def is_edge_attr(self, key: str) -> bool:
        if key in OWN_ATTRIBUTES:
            return key in EDGE_ATTRIBUTES and len(self[key]) == self.num_edges
        return super().is_edge_attr(key)

    def __setattr__(self, key: str, value: Any) -> None:
        if key == "edge_index" and key in self and value is not None:
            self._move_edge_columns(value)
        super().__setattr__(key, value)

    def _move_edge_columns(self, edge_index: Tensor) -> None:
        old_pairs = list(zip(*self.edge_index.tolist(), strict=True))
        new_pairs = list(zip(*edge_index.tolist(), strict=True))
        if len(new_pairs) == len(old_pairs) and new_pairs != sorted(old_pairs):
            return  # the objects were renumbered, as by `RemoveIsolatedNodes`, and each relation kept its row
        rows = _source_rows(old_pairs, new_pairs).to(edge_index.device)  # [E']
        for key, column in list(self.items()):
            # A column of another length may have been moved already, as by `RandomLinkSplit`. PyG must not be asked
            # about it, since it would remember for good that this is no column of the edges.
            has_old_length = isinstance(column, Tensor) and column.shape[:1] == (len(old_pairs),)
            if has_old_length and "index" not in key and self.is_edge_attr(key):
                self[key] = torch.cat([column, no_values(column, 1)])[rows]


def _source_rows(old_pairs: list[tuple[int, int]], new_pairs: list[tuple[int, int]]) -> Tensor:
    """The old row of each new pair. Equal pairs keep their order, and an added pair gets the row after the last."""
    rows_of_pair: defaultdict[tuple[int, int], deque[int]] = defaultdict(deque)
    for row, pair in enumerate(old_pairs):
        rows_of_pair[pair].append(row)
    rows = [rows_of_pair[pair].popleft() if rows_of_pair[pair] else len(old_pairs) for pair in new_pairs]
    return torch.tensor(rows, dtype=torch.long)
