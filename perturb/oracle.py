"""Oracle-ZS: the test split's own zero-shot triplets."""

import torch
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.triplets import TripletCounts
from graphs.datasets.counts import counted_splits
from graphs.errors import InputError
from perturb.base import Perturbation, Queue, Scenes
from perturb.fillers import Fillers, Places
from perturb.sampling import NOTHING, draw_weighted

UPPER_BOUND = "Oracle-ZS reads the labels of the test split: what it gives is an upper bound, not a fair result."


class OracleZS(Perturbation):
    """Relabels nodes so that every changed triplet is a zero-shot triplet of the test split. An upper bound.

    A node takes a class, drawn uniformly, that turns all of its relations into such triplets. Many nodes have none,
    so a graph offers further nodes until enough have changed or none is left.

    Args:
        dataset: Has a training and a test split.
        num_classes: Draw among the first classes of the vocabulary alone.
    """

    method = "oracle"

    def __init__(
        self, dataset: GraphSet, *, num_classes: int | None = None, fraction: float = 0.2, seed: int = 0
    ) -> None:
        super().__init__(dataset.vocabulary, fraction=fraction, seed=seed)
        dataset.require_split("train")
        test = TripletCounts.of(dataset.require_split("test")).triplets
        unseen = test[TripletCounts.of(dataset.in_split(*counted_splits("test"))).lookup(test) == 0]
        if not len(unseen):
            raise InputError(f"{dataset.source}: the test split has no zero-shot triplet for Oracle-ZS to use")
        num_classes = len(dataset.vocabulary.objects) if num_classes is None else num_classes
        self._fillers = Fillers(unseen, torch.ones(len(unseen)), num_classes=num_classes)

    def _relabel(self, scenes: Scenes, queue: Queue, y: Tensor) -> None:
        places = Places(scenes)
        uniform, wanted = self._uniform(len(y)), queue.quota.clone()
        for nodes in queue.rounds(places.degree.nonzero()[:, 0]):
            for tally in self._fillers.tally(places, nodes[wanted[scenes.node_graph[nodes]] > 0], y):
                drawn = draw_weighted(tally.support == places.degree[tally.nodes, None], uniform[tally.nodes])
                changed = tally.nodes[drawn != NOTHING]
                y[changed] = drawn[drawn != NOTHING]
                wanted[scenes.node_graph[changed]] -= 1
