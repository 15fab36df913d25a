"""Scene graphs from networkx."""

import json
import math
from collections.abc import Mapping
from typing import Any

import networkx as nx

from graphs.core.record_form import (
    FALSE_RELATIONS,
    NETWORK_ATTRIBUTES,
    NETWORK_EDGE_ATTRIBUTES,
    Record,
    put_false_back,
    unescaped,
)
from graphs.core.records import from_records
from graphs.core.scene_graph import SceneGraph
from graphs.errors import InputError


def from_networkx(network: nx.DiGraph) -> SceneGraph:
    """The way back from `to_networkx`, or from `networkx.read_graphml` on one exported graph.

    Nodes may have any names, and need a `box`; edges need a `predicate`. Edges without a `row` come last.
    """
    if not network.is_directed():
        raise InputError("the network is undirected, but a relation leads from its subject to its object")
    row_of_node = {node: row for row, node in enumerate(network)}
    edges = sorted(network.edges(data=True), key=lambda edge: edge[2].get("row", math.inf))
    relations = [
        unescaped(attributes, NETWORK_EDGE_ATTRIBUTES)
        | {"subject": row_of_node[subject], "object": row_of_node[target]}
        for subject, target, attributes in edges
    ]
    attributes = _with_lists(network.graph, ("stray", FALSE_RELATIONS), "the network")
    record = {
        **unescaped(attributes, NETWORK_ATTRIBUTES),
        "id": attributes.get("image_id", "graph"),
        "objects": [
            _with_lists(item, ("box", "not"), f"the network, node {node!r}") for node, item in network.nodes(data=True)
        ],
        "relations": put_false_back(relations, _renumbered(attributes.get(FALSE_RELATIONS, []), network)),
    }
    return from_records([record], source="the network")[0]


def _renumbered(false_relations: list[Record], network: nx.DiGraph) -> list[Record]:
    """The false relations that were set aside, between the objects' new rows. One that has lost a node goes too."""
    row_of_node = {str(node): row for row, node in enumerate(network)}  # GraphML makes text of a node's number
    kept = []
    try:
        for entry in false_relations:
            ends = {end: row_of_node.get(str(entry["relation"][end])) for end in ("subject", "object")}
            if None not in ends.values():
                kept.append({"row": int(entry["row"]), "relation": entry["relation"] | ends})
    except (KeyError, TypeError, ValueError):
        raise InputError(f"the network: {FALSE_RELATIONS} is not as `to_networkx` writes it") from None
    return kept


def _with_lists(attributes: Mapping[str, Any], names: tuple[str, ...], place: str) -> Record:
    """GraphML has no lists, so there the attributes with these names are JSON text."""
    parsed = dict(attributes)
    for name in names:
        text = attributes.get(name)
        if isinstance(text, str):
            try:
                parsed[name] = json.loads(text)
            except ValueError:
                raise InputError(f"{place}: the {name} {text!r} is not a list") from None
    return parsed
