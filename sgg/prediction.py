"""From boxes and a feature map to ranked, named triplets."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch_geometric.data import Batch

from graphs.errors import InputError
from graphs.graph_set import GraphSet
from graphs.segments import order_in_groups, pointers, rank_in_group
from graphs.triplets import triplet_scores
from graphs.vocabulary import UNLABELLED, Vocabulary, positions, renumber
from sgg.choices import Task
from sgg.devices import loaded_ahead
from sgg.features.maps import Fetched, MapSource
from sgg.inputs import MAX_OBJECTS, all_pairs, network_input
from sgg.models.base import label_probabilities
from sgg.network import Network

DEFAULT_TOP = 100
DEFAULT_BATCH_SIZE = 8


@dataclass(frozen=True)
class Beliefs:
    """What the network makes of some graphs."""

    graphs: GraphSet  # the objects, named and scored, without relations
    pairs: Tensor  # [2, E] every ordered pair
    predicates: Tensor  # [E, predicates] probabilities; "no relation" has the rest

    def ranked(self, *, top: int = DEFAULT_TOP, unconstrained: bool = False) -> GraphSet:
        """The graphs with their `top` relations, best first; one predicate a pair unless `unconstrained`."""
        if top < 1:
            raise InputError(f"top must be at least 1, got {top}")
        probability, predicate = self.predicates.max(dim=1)
        pair = self._best(torch.arange(len(predicate)), probability, top)
        predicate = predicate[pair]
        if unconstrained:  # the best `top` of all lie on the best `top` pairs
            pair, predicate = torch.cartesian_prod(pair, torch.arange(self.predicates.size(1))).unbind(dim=1)
            rows = self._best(pair, self.predicates[pair, predicate], top)
            pair, predicate = pair[rows], predicate[rows]
        edge_graph = self.graphs.node_graph[self.pairs[0, pair]]
        return replace(
            self.graphs,
            edge_ptr=pointers(torch.bincount(edge_graph, minlength=len(self.graphs))),
            edge_index=self.pairs[:, pair],
            edge_type=predicate,
            edge_score=self.predicates[pair, predicate],
        )

    def _best(self, pair: Tensor, probability: Tensor, top: int) -> Tensor:
        ends = self.pairs[:, pair]
        image = self.graphs.node_graph[ends[0]]
        rows = order_in_groups(image, triplet_scores(self.graphs.score, ends, probability))
        return rows[rank_in_group(image[rows]) < top]


class Predictor:
    """Runs a network on graphs whose `image_size` is known. It never reads their relations."""

    def __init__(self, network: Network, maps: MapSource, vocabulary: Vocabulary) -> None:
        self.network, self.maps, self.vocabulary = network, maps, vocabulary

    def stream(self, graphs: GraphSet, *, task: Task, batch_size: int = DEFAULT_BATCH_SIZE) -> Iterator[Beliefs]:
        """The beliefs of one batch after another, in the order of `graphs`."""
        load = partial(_load, graphs, self.maps)
        batches = _batches(graphs, batch_size)
        for rows, fetched in zip(batches, loaded_ahead(load, batches, self.maps.device), strict=True):
            yield self(graphs.select(rows), self.maps.complete(fetched), task=task)

    @torch.no_grad()
    def __call__(self, graphs: GraphSet, feature_map: Tensor, *, task: Task) -> Beliefs:
        """In PredCls, an object without a label that the run knows is named as in SGCls."""
        labels = renumber(graphs.y, positions(graphs.vocabulary.objects, self.vocabulary.objects))
        given = labels if task == "predcls" else torch.full_like(labels, UNLABELLED)
        pairs = all_pairs(graphs.node_ptr)
        scores, predicates = torch.ones(len(given)), torch.zeros(0, len(self.vocabulary.predicates))
        if len(given):
            graph: Batch = network_input(graphs, given_labels=given, pairs=pairs, framing=self.maps.backbone.framing)
            graph.feature_map = feature_map
            output = self.network.eval()(graph.to(feature_map.device, non_blocking=True))
            scores, given = label_probabilities(given, output.objects.cpu()).max(dim=1)
            predicates = output.predicates.softmax(dim=1)[:, 1:].cpu()
        named = replace(
            graphs.with_relations(torch.zeros(0, dtype=torch.long)),
            vocabulary=self.vocabulary,
            extras=[""] * len(graphs),
            y=given,
            score=scores,
            original=torch.full_like(given, UNLABELLED),
        )
        return Beliefs(named, pairs, predicates)


def _load(graphs: GraphSet, maps: MapSource, rows: range) -> list[Fetched]:
    return maps.fetch([graphs.image_path[row] for row in rows])


def _batches(graphs: GraphSet, batch_size: int) -> list[range]:
    """At most `batch_size` graphs each, and no more pairs than one graph at the limit of objects has."""
    batches, start, pairs = [], 0, 0
    for row, size in enumerate(graphs.node_ptr.diff().tolist()):
        if row > start and (row - start == batch_size or pairs + size**2 > MAX_OBJECTS**2):
            batches.append(range(start, row))
            start, pairs = row, 0
        pairs += size**2
    return [*batches, range(start, len(graphs))] if len(graphs) else []
