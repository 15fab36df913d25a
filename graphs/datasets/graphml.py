"""Writing networks as GraphML."""

import json
import re
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import networkx as nx

from graphs.errors import InputError
from graphs.support.files import atomic

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_graphml(networks: Iterable[nx.MultiDiGraph], path: Path) -> None:
    """Write networks from `to_networkx` as one, since `networkx.read_graphml` reads a file's first graph alone.

    Each node gains its `image_id`. The attributes of a lone network stay; those of several go under `images`.
    """
    joined, images = nx.MultiDiGraph(), {}
    edge_ids = count()
    for network in networks:
        first, image_id = len(joined), network.graph["image_id"]
        images[image_id] = _storable(network.graph, image_id)
        joined.add_nodes_from(
            (first + node, _storable(item | {"image_id": image_id}, image_id))
            for node, item in network.nodes(data=True)
        )
        joined.add_edges_from(
            (first + subject, first + target, next(edge_ids), _storable(relation, image_id))
            for subject, target, relation in network.edges(data=True)
        )
    joined.graph.update(images.popitem()[1] if len(images) == 1 else {"images": json.dumps(images)})
    with atomic(path) as scratch:
        nx.write_graphml(joined, scratch, infer_numeric_types=True)


def _storable(attributes: Mapping[str, Any], image_id: str) -> dict[str, Any]:
    """GraphML has neither lists nor nulls: lists and dictionaries become JSON text, and nulls are left out."""
    stored = {
        name: json.dumps(value) if isinstance(value, list | dict) else value
        for name, value in attributes.items()
        if value is not None
    }
    for text in (*stored, *stored.values()):
        if isinstance(text, str) and _NOT_XML.search(text):
            raise InputError(f"id {image_id!r}: GraphML cannot hold the control character in {text!r:.60}")
    return stored
