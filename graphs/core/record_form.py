"""A graph's tensors as a record, the dictionary that a line of a graph file holds, and that as a network."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

if TYPE_CHECKING:
    import networkx

Record = dict[str, Any]
BEFORE, AFTER = "original_plausibility", "plausibility"  # a changed object's scores, which `extras` hold


def row_records(graphs: Any, ends: Tensor) -> tuple[list[Record], list[Record]]:
    """The objects and relations of a `SceneGraph` or `GraphSet`. `ends` [2, E] count within each graph."""
    objects, predicates = (*graphs.vocabulary.objects, None), graphs.vocabulary.predicates  # UNLABELLED reads None
    nodes = zip(
        graphs.y.tolist(), _numbers(graphs.boxes), _numbers(graphs.score), graphs.original.tolist(), strict=True
    )
    edges = zip(*ends.tolist(), graphs.edge_type.tolist(), _numbers(graphs.edge_score), strict=True)
    return (
        [
            _present(label=objects[label], box=box, score=score, original=objects[was])
            for label, box, score, was in nodes
        ],
        [
            _present(subject=first, predicate=predicates[kind], object=second, score=score)
            for first, second, kind, score in edges
        ],
    )


def graph_record(
    image_id: str, path: str, size: list[int], split: str, extras: str, objects: list[Record], relations: list[Record]
) -> Record:
    """What a graph does not know is left out."""
    record = _present(
        id=image_id, image=path or None, width=size[0] or None, height=size[1] or None, split=split or None
    )
    record |= {"objects": objects, "relations": relations}
    unknown = json.loads(extras or "{}")
    for part in ("objects", "relations"):
        for row, keys in unknown.pop(part, {}).items():
            record[part][int(row)].update(keys)
    return record | unknown


def network_of(record: Record) -> "networkx.MultiDiGraph":
    import networkx

    network = networkx.MultiDiGraph()
    network.add_nodes_from(enumerate({"label": None, "score": None} | item for item in record.pop("objects")))
    for row, relation in enumerate(record.pop("relations")):
        ends = relation.pop("subject"), relation.pop("object")
        network.add_edges_from([(*ends, {"score": None} | relation | {"row": row})])
    network.graph.update({"image_id": record.pop("id")} | record)
    return network


def with_plausibility(extras: str, scores: Mapping[int, tuple[float, float]]) -> str:
    """A graph's `extras`, in which just these objects have a score before and after their change."""
    if not scores and BEFORE not in extras:
        return extras
    unknown = json.loads(extras or "{}")
    objects = {
        row: {key: value for key, value in keys.items() if not (BEFORE in keys and key in (BEFORE, AFTER))}
        for row, keys in unknown.pop("objects", {}).items()
    }
    for node, (before, after) in scores.items():
        objects.setdefault(str(node), {}).update({BEFORE: before, AFTER: after})
    return json.dumps(unknown | {"objects": objects})


def _numbers(values: Tensor) -> list[Any]:
    """float32 values as they were written: 193.8, not 193.8000030517578. NaN becomes None."""
    floats = values.numpy()
    whole, missing = floats == floats.round(), np.isnan(floats)
    numbers = np.full(floats.shape, None, dtype=object)
    numbers[whole] = floats[whole].astype(int)
    numbers[~whole & ~missing] = floats[~whole & ~missing].astype(str).astype(float)
    return numbers.tolist()


def _present(**fields: Any) -> Record:
    return {key: value for key, value in fields.items() if value is not None}
