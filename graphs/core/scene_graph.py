"""One image's scene graph."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from graphs.core.record_form import Record, graph_record, network_of, object_records, relation_records
from graphs.core.rows.columns import NO_VALUE, Columns, is_column_name, packed
from graphs.core.rows.storage import EDGE_ATTRIBUTES, NODE_ATTRIBUTES, OWN_ATTRIBUTES, SceneStorage
from graphs.core.scores import triplet_scores
from graphs.core.vocabulary import UNLABELLED, Vocabulary
from graphs.errors import InputError

if TYPE_CHECKING:
    import networkx
    from PIL import Image

# `ToUndirected` merges the relations between two objects by adding up their columns, which makes nonsense of a
# predicate's number. `node_keys` and `edge_keys` count from this large number, so that a sum can be told from them.
_KEY_OFFSET = 2**40


class SceneGraph(Data):
    """A true, perturbed or predicted graph of N objects and E relations.

    Every graph has every field below, so any graphs batch together. `graphs.from_records` builds them from names.

    A tensor with a row for each object, such as `x`, is a further column. So is one with a row for each relation,
    whose name starts with `edge_`: the relations' column `probability` is `edge_probability`.
    """

    boxes: Tensor  # [N, 4] left, top, right, bottom in pixels
    y: Tensor  # [N] class, or UNLABELLED
    score: Tensor  # [N], NaN where none is given
    original: Tensor  # [N] class before a perturbation, or UNLABELLED
    node_keys: Tensor  # [N] where in `key_text` the object's other keys stand
    edge_index: Tensor  # [2, E] subject, object
    edge_type: Tensor  # [E] predicate
    edge_score: Tensor  # [E], NaN where none is given
    holds: Tensor  # [E] False for a relation that is known to be false
    edge_keys: Tensor  # [E] where in `key_text` the relation's other keys stand
    key_text: str  # JSON of the keys of objects and relations that only the file knows; `to_record` reads it
    image_size: Tensor  # [1, 2] width and height, 0 where not known
    image_id: str
    image_path: str  # "" without an image
    split: str  # "" without a split
    extras: str  # JSON of the graph's own keys that only the file knows, or ""
    vocabulary: Vocabulary

    def __init__(self, **kwargs: Any) -> None:
        super().__init__()
        storage = SceneStorage(_parent=self)
        storage.set_all(kwargs)
        self.__dict__["_store"] = storage

    def __setattr__(self, key: str, value: Any) -> None:
        if key == "edge_index":
            # Code that sets a graph's `edge_index` goes on to set its columns, so the storage must not move them.
            self[key] = value
        else:
            super().__setattr__(key, value)

    @classmethod
    def with_fields(cls, fields: dict[str, Any], objects: Columns, relations: Columns) -> "SceneGraph":
        """A graph from its fields and the further columns of its rows. It takes only its own part of their text."""
        object_count = fields["y"].size(0)
        lines = objects.lines(object_count) + relations.lines(fields["edge_type"].size(0))
        starts, key_text = packed(lines)
        key_start = torch.from_numpy(starts + _KEY_OFFSET)
        return cls(
            **fields,
            **objects.tensors,
            **{f"edge_{name}": column for name, column in relations.tensors.items()},
            node_keys=key_start[:object_count],
            edge_keys=key_start[object_count:],
            key_text=key_text,
            num_nodes=object_count,
        )

    @property
    def object_columns(self) -> Columns:
        """The objects' further columns, as a `GraphSet` holds them."""
        return self._columns(self.is_node_attr, self.node_keys)

    @property
    def relation_columns(self) -> Columns:
        """The relations' further columns, as a `GraphSet` holds them."""
        return self._columns(self.is_edge_attr, self.edge_keys)

    def _columns(self, belongs: Callable[[str], bool], key_start: Tensor) -> Columns:
        tensors = {}
        for key, value in self:
            name = key.removeprefix("edge_")
            if key not in OWN_ATTRIBUTES and isinstance(value, Tensor) and is_column_name(name) and belongs(key):
                tensors[name] = value
        return Columns(tensors, key_start - _KEY_OFFSET if self.key_text else None, self.key_text)

    @property
    def photo(self) -> "Image.Image | None":
        """For drawing, where the image is no file. It may be reduced, and is no field, so a batch leaves it out."""
        return getattr(self, "_photo", None)

    def require_whole_rows(self) -> None:
        """Refuse a graph in which a transform has left an object or a relation without its own values."""
        for names, size in ((NODE_ATTRIBUTES, self.num_nodes), (EDGE_ATTRIBUTES, self.num_edges)):
            for name in names:
                if self[name].size(0) != size:
                    raise InputError(
                        f"id {self.image_id!r}: {name} has {len(self[name])} rows where {size} are needed; "
                        "`subgraph` and `edge_subgraph` choose rows in all columns at once"
                    )
        key_start = self.edge_keys - _KEY_OFFSET
        texts = [self.key_text] if isinstance(self.key_text, str) else self.key_text  # a batch has one for each graph
        if ((key_start < NO_VALUE) | (key_start >= max(map(len, texts)))).any():
            raise InputError(
                f"id {self.image_id!r}: some edges have no predicate of their own, since a transform added them, "
                "as AddSelfLoops does, or merged several relations into one, as ToUndirected does"
            )

    def without_false_relations(self) -> "SceneGraph":
        """This graph with only the relations that hold."""
        self.require_whole_rows()
        return self if self.holds.all() else self.edge_subgraph(self.holds)

    def labels(self) -> list[str | None]:
        """Each object's name."""
        return [None if label == UNLABELLED else self.vocabulary.objects[label] for label in self.y.tolist()]

    def names(self) -> list[str]:
        """Each object's label, with a number where several share it: "man 1", "man 2", "hat"."""
        return numbered([_on_one_line(label or "?") for label in self.labels()])

    def triplets(self) -> list[tuple[str | None, str, str | None]]:
        """Each relation that holds, as the names of its subject, predicate and object."""
        graph = self.without_false_relations()
        labels = self.labels()
        predicates = self.vocabulary.predicates
        rows = zip(*graph.edge_index.tolist(), graph.edge_type.tolist(), strict=True)
        return [(labels[subject], predicates[predicate], labels[target]) for subject, target, predicate in rows]

    def triplet_scores(self) -> Tensor:
        """[E] subject score × predicate score × object score: the score that ranks, and that is shown."""
        return triplet_scores(self.score, self.edge_index, self.edge_score)

    def scored_triplets(self) -> list[tuple[str, str, str, float]]:
        """`triplets` under `names`, each with its triplet score."""
        graph = self.without_false_relations()
        names = self.names()
        predicates = [_on_one_line(self.vocabulary.predicates[predicate]) for predicate in graph.edge_type.tolist()]
        rows = zip(*graph.edge_index.tolist(), predicates, graph.triplet_scores().tolist(), strict=True)
        return [(names[subject], predicate, names[target], score) for subject, target, predicate, score in rows]

    def to_text(self, *, scores: bool = True) -> str:
        """A line for each true relation, such as "man 2 wearing hat (0.41)", then one for each object that has none."""
        graph = self.without_false_relations()
        has_score = (~graph.edge_score.isnan()).tolist()
        lines = []
        for (subject, predicate, target, score), is_scored in zip(graph.scored_triplets(), has_score, strict=True):
            line = f"{subject} {predicate} {target}"
            if scores and is_scored:
                line += f" ({score_text(score)})"
            lines.append(line)
        related = set(graph.edge_index.flatten().tolist())
        lines += [name for node, name in enumerate(self.names()) if node not in related]
        return "\n".join(lines)

    def to_json(self) -> str:
        """This graph's line of a graph file, in which each scored relation also has its `triplet_score`."""
        record = self.to_record()
        for relation, score in zip(record["relations"], self.triplet_scores().tolist(), strict=True):
            if "score" in relation:
                relation["triplet_score"] = score
        return json.dumps(record, ensure_ascii=False)

    def to_networkx(self) -> "networkx.MultiDiGraph":
        """A network whose nodes are the objects' numbers, and whose edges are the relations that hold.

        Nodes carry `label`, `box` and `score`; edges carry `predicate`, `score` and `row`, their place in the list
        of relations. A label or score that is not given is `None`. The network carries `image_id` and, where known,
        `image`, `width`, `height` and `split`. Any other key of the graph file, such as `original`, is an attribute.
        False relations are set aside in the network's attribute `false_relations`.
        """
        return network_of(self.to_record())

    def to_record(self) -> Record:
        """The dictionary that this graph's line of a graph file holds."""
        self.require_whole_rows()
        objects = object_records(self)
        relations = relation_records(self, self.edge_index)
        size = self.image_size[0].tolist()
        return graph_record(self.image_id, self.image_path, size, self.split, self.extras, objects, relations)


def numbered(labels: Sequence[str]) -> list[str]:
    """The labels, with a number where several are the same."""
    totals = Counter(labels)
    last_number: Counter[str] = Counter()
    names = []
    for label in labels:
        name = label
        # A numbered name is passed over if it is itself a label, as "dog 1" may be.
        while totals[label] > 1 and name in totals:
            last_number[label] += 1
            name = f"{label} {last_number[label]}"
        names.append(name)
    return names


def _on_one_line(name: str) -> str:
    return " ".join(name.split())


def score_text(score: float) -> str:
    return f"{score:.2f}" if score >= 0.01 else f"{score:.3f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
