"""What there is to say about a graph's relations: their rank, training count and verdict against the truth."""

from typing import Any

import networkx as nx
import torch
from torch import Tensor

from graphs.core.boxes import MIN_IOU, iou
from graphs.core.graph_set import GraphSet
from graphs.core.scene_graph import SceneGraph
from graphs.core.triplets import TripletCounts, triplet_scores
from graphs.core.vocabulary import UNLABELLED
from graphs.errors import InputError

Edge = tuple[int, int, dict[str, Any]]
# What people read. Annotations are incomplete, so a relation that the truth lacks may well hold.
VERDICT_WORDS = {"right": "right", "wrong": "not annotated", "missed": "missed"}


def is_predicted(graphs: SceneGraph | GraphSet) -> bool:
    """Whether any relation that holds has a score."""
    return bool((graphs.holds & ~graphs.edge_score.isnan()).any())


def edges_in_order(network: nx.MultiDiGraph) -> list[Edge]:
    return sorted(network.edges(data=True), key=lambda edge: edge[2]["row"])


def marked_network(
    graph: SceneGraph,
    *,
    counts: TripletCounts | None = None,
    test_counts: TripletCounts | None = None,
    truth: SceneGraph | None = None,
    top: int | None = None,
) -> nx.MultiDiGraph:
    """`to_networkx` with more attributes. A prediction keeps its best `top` relations, and `row` is their rank.

    With `truth`, an edge has a `verdict`: right, wrong or missed. Missed relations are added as edges, and those
    of their objects that the graph lacks as nodes with the verdict missed.

    With `counts`, an edge has its triplet's `count`, and `zero_shot` says that the count is 0 although the triplet
    is real: by the verdict, or because people labelled it, or because it occurs in `test_counts`.
    """
    if top is not None and top < 1:
        raise InputError(f"top must be at least 1, got {top}")
    network = graph.to_networkx()
    edges = edges_in_order(network)
    graph = graph.without_false_relations()  # so that its rows are the network's edges
    shown = GraphSet.from_graphs([graph]).without_columns()
    is_guess = is_predicted(graph) or truth is not None
    if is_guess:
        scores = triplet_scores(graph.score, graph.edge_index, graph.edge_score)
        best = scores.argsort(descending=True, stable=True)[:top]
        shown, edges = shown.with_relations(best), [edges[row] for row in best.tolist()]

    is_real = (shown.original[shown.edge_index] == UNLABELLED).all(dim=0) & (not is_guess)
    if truth is not None:
        true = GraphSet.from_graphs([truth.without_false_relations()]).without_columns().in_vocabulary(shown.vocabulary)
        overlap = _same_class_iou(shown, true)
        hits = _hits(shown, true, overlap >= MIN_IOU)
        is_real, missed = hits.any(dim=1), (~hits.any(dim=0)).nonzero().flatten()
        _set(edges, "verdict", ["right" if right else "wrong" for right in is_real.tolist()])
        edges += _missed_edges(network, truth.to_networkx(), missed, overlap)
        shown = GraphSet.concatenate([shown, true.with_relations(missed)])
        is_real = torch.cat([is_real, is_real.new_ones(len(missed))])
        if truth.image_path and not graph.image_path:
            network.graph["image"] = truth.image_path
    elif test_counts is not None:
        is_real |= test_counts.of_relations(shown) > 0

    if counts is not None:
        seen = counts.of_relations(shown)
        is_named = (shown.triplets != UNLABELLED).all(dim=1)
        _set(edges, "count", seen.tolist())
        _set(edges, "zero_shot", ((seen == 0) & is_real & is_named).tolist())
    _set(edges, "row", list(range(len(edges))))
    network.clear_edges()
    network.add_edges_from(edges)
    return network


def _same_class_iou(shown: GraphSet, true: GraphSet) -> Tensor:
    """[N, true N] the overlap of objects of one class, and 0 for other pairs."""
    rows, columns = (shown.y[:, None] == true.y).nonzero().t()
    overlap = torch.zeros(len(shown.y), len(true.y), dtype=torch.double)
    overlap[rows, columns] = iou(shown.boxes[rows].double(), true.boxes[columns].double())
    return overlap


def _hits(shown: GraphSet, true: GraphSet, same_object: Tensor) -> Tensor:
    """[E, true E] whether a relation has a true one's predicate, and the same object at either end."""
    (subjects, targets), (true_subjects, true_targets) = shown.edge_index, true.edge_index
    same_ends = same_object[subjects[:, None], true_subjects] & same_object[targets[:, None], true_targets]
    return same_ends & (shown.edge_type[:, None] == true.edge_type)


def _missed_edges(network: nx.MultiDiGraph, truth: nx.MultiDiGraph, rows: Tensor, overlap: Tensor) -> list[Edge]:
    """These rows of the truth, between nodes of `network`, which gains a node for each object that it lacks."""
    true_edges = edges_in_order(truth)
    missed = [true_edges[row] for row in rows.tolist()]
    node_of = {}
    for true_node in sorted({node for edge in missed for node in edge[:2]}):
        if (overlap[:, true_node] >= MIN_IOU).any():
            node_of[true_node] = int(overlap[:, true_node].argmax())
        else:
            node_of[true_node] = len(network)
            network.add_nodes_from([(len(network), truth.nodes[true_node] | {"verdict": "missed"})])
    return [(node_of[subject], node_of[target], edge | {"verdict": "missed"}) for subject, target, edge in missed]


def _set(edges: list[Edge], name: str, values: list[Any]) -> None:
    for (_, _, attributes), value in zip(edges, values, strict=True):
        attributes[name] = value
