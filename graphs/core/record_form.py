"""A graph's tensors as a record, the dictionary that a line of a graph file holds, and that as a network."""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from torch import Tensor

from graphs.core.rows.columns import json_values

if TYPE_CHECKING:
    import networkx

Record = dict[str, Any]

# The keys of a perturbed object that hold its plausibility before and after its change.
BEFORE = "original_plausibility"
AFTER = "plausibility"

# Where a network, a COCO-style file or a PSG file keeps false relations, which other tools would take for true.
FALSE_RELATIONS = "false_relations"

# The attributes that mean something of their own on a network and on its edges. GraphML adds the two defaults.
NETWORK_ATTRIBUTES = ("image_id", FALSE_RELATIONS, "node_default", "edge_default")
NETWORK_EDGE_ATTRIBUTES = ("row",)


def object_records(graphs: Any) -> list[Record]:
    """The objects of a `SceneGraph` or a `GraphSet`."""
    names = (*graphs.vocabulary.objects, None)  # UNLABELLED is -1, and so reads None
    rows = zip(
        graphs.y.tolist(), json_values(graphs.boxes), json_values(graphs.score), graphs.original.tolist(), strict=True
    )
    records = [
        _without_none(label=names[label], box=box, score=score, original=names[original])
        for label, box, score, original in rows
    ]
    graphs.object_columns.add_to(records)
    return records


def relation_records(graphs: Any, ends: Tensor) -> list[Record]:
    """The relations of a `SceneGraph` or a `GraphSet`. `ends` [2, E] count the objects within each graph."""
    names = graphs.vocabulary.predicates
    rows = zip(*ends.tolist(), graphs.edge_type.tolist(), json_values(graphs.edge_score), strict=True)
    records = [
        _without_none(subject=subject, predicate=names[predicate], object=target, score=score)
        for subject, target, predicate, score in rows
    ]
    graphs.relation_columns.add_to(records)
    for row in (~graphs.holds).nonzero()[:, 0].tolist():
        records[row]["holds"] = False
    return records


def graph_record(
    image_id: str, path: str, size: list[int], split: str, extras: str, objects: list[Record], relations: list[Record]
) -> Record:
    """One graph's record. What the graph does not know is left out."""
    width, height = size
    record = _without_none(
        id=image_id, image=path or None, width=width or None, height=height or None, split=split or None
    )
    return record | {"objects": objects, "relations": relations} | json.loads(extras or "{}")


def is_true(relation: Mapping[str, Any]) -> bool:
    """A relation is true unless its `holds` says otherwise."""
    return relation.get("holds") is not False


def set_false_aside(relations: list[Record]) -> tuple[list[Record], list[Record]]:
    """The true relations, and each false one as `{"row": its place among all, "relation": itself}`."""
    true = [relation for relation in relations if is_true(relation)]
    aside = [{"row": row, "relation": relation} for row, relation in enumerate(relations) if not is_true(relation)]
    return true, aside


def put_false_back(true: list[Record], aside: Iterable[Record]) -> list[Record]:
    """The way back from `set_false_aside`."""
    relations = list(true)
    for entry in aside:
        relations.insert(entry["row"], entry["relation"] | {"holds": False})
    return relations


def network_of(record: Record) -> "networkx.MultiDiGraph":
    """`SceneGraph.to_networkx` describes the network."""
    import networkx

    network = networkx.MultiDiGraph()
    network.add_nodes_from(enumerate({"label": None, "score": None} | item for item in record["objects"]))
    for row, relation in enumerate(record["relations"]):
        if is_true(relation):
            keys = _escaped(without(relation, "subject", "object"), NETWORK_EDGE_ATTRIBUTES)
            network.add_edges_from([(relation["subject"], relation["object"], {"score": None} | keys | {"row": row})])

    network.graph["image_id"] = record["id"]
    network.graph.update(_escaped(without(record, "id", "objects", "relations"), NETWORK_ATTRIBUTES))
    _, aside = set_false_aside(record["relations"])
    if aside:
        network.graph[FALSE_RELATIONS] = aside
    return network


def _escaped(keys: Record, taken: Collection[str]) -> Record:
    """A user's key whose name is taken gains an underscore: `row` becomes `_row`, and `_row` becomes `__row`."""
    return {f"_{key}" if key.lstrip("_") in taken else key: value for key, value in keys.items()}


def unescaped(attributes: Mapping[str, Any], taken: Collection[str]) -> Record:
    """The user's keys among the attributes of a network or an edge, under the names that they had in the record."""
    keys = without(attributes, *taken)
    return {key[1:] if str(key).lstrip("_") in taken else key: value for key, value in keys.items()}


def without(record: Mapping[str, Any], *keys: str) -> Record:
    return {key: value for key, value in record.items() if key not in keys}


def _without_none(**fields: Any) -> Record:
    return {key: value for key, value in fields.items() if value is not None}
