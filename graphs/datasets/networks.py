"""Scene graphs from networkx."""

import json
from collections.abc import Mapping
from typing import Any

import networkx as nx

from graphs.core.records import from_records
from graphs.core.scene_graph import SceneGraph
from graphs.errors import InputError


def from_networkx(network: nx.DiGraph) -> SceneGraph:
    """The way back from `to_networkx`, or from `networkx.read_graphml` on one exported graph.

    Nodes may have any names, and need a `box`; edges need a `predicate`. Edges without a `row` come last.
    """
    if not network.is_directed():
        raise InputError("the network is undirected, but a relation leads from its subject to its object")
    number = {node: index for index, node in enumerate(network)}
    edges = sorted(network.edges(data=True), key=lambda edge: edge[2].get("row", float("inf")))
    record = {
        **_without(network.graph, "image_id", "node_default", "edge_default"),  # the last two come from GraphML
        "id": network.graph.get("image_id", "graph"),
        "objects": [_with_listed_box(node, item) for node, item in network.nodes(data=True)],
        "relations": [
            _without(relation, "row") | {"subject": number[subject], "object": number[target]}
            for subject, target, relation in edges
        ],
    }
    return from_records([record], source="the network")[0]


def _with_listed_box(node: object, item: dict[str, Any]) -> dict[str, Any]:
    """GraphML has no lists, so there a box is JSON text."""
    if not isinstance(item.get("box"), str):
        return item
    try:
        return item | {"box": json.loads(item["box"])}
    except ValueError:
        raise InputError(f"the network, node {node!r}: the box {item['box']!r} is not a list of numbers") from None


def _without(attributes: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in names}
