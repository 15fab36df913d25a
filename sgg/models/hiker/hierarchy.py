"""HiKER-SGG's hierarchies and knowledge graph, built from word vectors and training counts."""

import numpy as np
import torch
from scipy.cluster.hierarchy import cut_tree, linkage
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from graphs.core.graph_set import GraphSet
from sgg.data.knowledge import Knowledge, centre_of
from sgg.layers.labels import FromTrainingData, spread_out

OBJECT_GROUPS, PREDICATE_GROUPS, LARGEST_PREDICATE_GROUP, NEIGHBOURS = 12, 9, 6, 5
EDGE_TYPES = 5  # parent, children, neighbours; and from the other hierarchy, by the subject's and the object's role


class Hierarchy(FromTrainingData):
    """K nodes: the L classes, then their groups and subgroups.

    Args:
        vectors: [L, D] the classes' word vectors.
        counts: [2, L, M] how often each class meets each class of the other kind, with the object class as the
            subject and as the object.
        groups: How many to cluster the classes into.
        largest: A group with more classes is split in two.
        apart: The first classes that belong to no group, such as "no relation".

    Attributes:
        parent: [K], where K stands for the root.
        vectors: [K, D], a group's being the mean of its classes'.
        within: [3, K, K] the weights with which a node reads its parent, children and nearest classes.
        across: [2, K, M] the weights with which it reads the other kind's classes.
    """

    parent: Tensor
    under: Tensor
    vectors: Tensor
    within: Tensor
    across: Tensor

    def __init__(
        self, vectors: Tensor, counts: Tensor, *, groups: int, largest: int | None = None, apart: int = 0
    ) -> None:
        super().__init__()
        self.classes, self._given = len(vectors), (vectors, counts, groups, largest, apart)
        for name in ("parent", "under", "vectors", "within", "across"):
            self.register_buffer(name, torch.zeros(0))
        self.register_load_state_dict_pre_hook(_take_stored_shapes)

    def fit(self, graphs: GraphSet | None = None) -> None:
        classes, (vectors, counts, groups, largest, apart) = self.classes, self._given
        traits = normalize(vectors.double()), normalize(counts.transpose(0, 1).flatten(1).double())
        # Rounded, so that ties fall alike on every machine.
        distance = (1 - sum(trait @ trait.T for trait in traits) / 2).round(decimals=6)  # type: ignore[union-attr]
        parent = _parents(distance.numpy(), groups=groups, largest=largest or classes, apart=apart)
        nodes = len(parent)
        to_parent = one_hot(parent, nodes + 1)[:, :-1].float()
        under = (torch.eye(nodes) + to_parent + to_parent @ to_parent)[:classes].T  # [K, L]
        nearest = distance.fill_diagonal_(torch.inf).argsort(dim=1, stable=True)[:, : min(NEIGHBOURS, classes - 1)]
        to_nearest = torch.zeros(nodes, nodes).scatter(1, nearest, 1)
        self.register_buffer("parent", parent)
        self.register_buffer("under", under)
        named = pad(spread_out(vectors[apart:], centre_of(vectors)), (0, 0, apart, 0))
        self.register_buffer("vectors", normalize(under, p=1) @ named)
        self.register_buffer("within", normalize(torch.stack([to_parent, to_parent.T, to_nearest]), p=1, dim=2))
        self.register_buffer("across", normalize(under @ counts, p=1, dim=2))

    def log_probabilities(self, scores: Tensor) -> Tensor:
        """[rows, K] scores to each node's log-probability: its parent's, plus a log-softmax among its siblings."""
        scores, parent = scores.float(), self.parent.expand_as(scores)
        empty = scores.new_zeros(len(scores), len(self.parent) + 1)
        scores = scores - empty.scatter_reduce(1, parent, scores.detach(), "amax", include_self=False).gather(1, parent)
        given_parent = pad(scores - empty.scatter_add(1, parent, scores.exp()).gather(1, parent).log(), (0, 1))
        return given_parent[:, :-1] + given_parent[:, self.parent] + given_parent[:, self._grandparent]

    def scores_of(self, logits: Tensor) -> Tensor:
        """[rows, K] the scores whose `log_probabilities` are the softmax of the classes' `logits` [rows, L]."""
        return (logits.float().softmax(dim=1) @ self.under.T).clamp(min=1e-30).log()

    def group_loss(self, log_probabilities: Tensor, classes: Tensor) -> Tensor:
        """[rows] the negative log-likelihood of the true classes' groups and subgroups."""
        above = torch.stack([self.parent[classes], self._grandparent[classes]], dim=1)
        return -pad(log_probabilities, (0, 1)).gather(1, above).sum(dim=1)

    @property
    def _grandparent(self) -> Tensor:
        return pad(self.parent, (0, 1), value=len(self.parent))[self.parent]


def _take_stored_shapes(tree: Hierarchy, stored: dict[str, Tensor], prefix: str, *_: object) -> None:
    """The clustering decides how many nodes there are, and a stored hierarchy is not clustered again."""
    for name, empty in list(tree.named_buffers()):
        if (tensor := stored.get(prefix + name)) is not None:
            setattr(tree, name, empty.new_empty(tensor.shape, dtype=torch.long if name == "parent" else torch.float))


def hierarchies(knowledge: Knowledge) -> tuple[Hierarchy, Hierarchy]:
    """Of the object classes, and of the predicates with "no relation" first."""
    vocabulary, (subject, predicate, target) = knowledge.vocabulary, knowledge.train_counts.triplets.T
    counts = torch.zeros(2, len(vocabulary.objects), 1 + len(vocabulary.predicates))
    for role, classes in enumerate((subject, target)):
        counts[role].index_put_((classes, predicate + 1), knowledge.train_counts.counts.float(), accumulate=True)
    return Hierarchy(knowledge.vectors, counts, groups=OBJECT_GROUPS), Hierarchy(
        pad(knowledge.predicate_vectors, (0, 0, 1, 0)),
        counts.transpose(1, 2),
        groups=PREDICATE_GROUPS,
        largest=LARGEST_PREDICATE_GROUP,
        apart=1,
    )


def _parents(distance: np.ndarray, *, groups: int, largest: int, apart: int) -> Tensor:
    parent = [-1] * len(distance)

    def add_node(above: int, members: np.ndarray) -> int:
        for member in members:
            parent[member] = len(parent)
        parent.append(above)
        return len(parent) - 1

    for members in _clusters(distance, np.arange(apart, len(distance)), groups):
        group = add_node(-1, members)
        for part in _clusters(distance, members, 2) if len(members) > largest else ():
            add_node(group, part)
    return torch.tensor(parent) % (len(parent) + 1)


def _clusters(distance: np.ndarray, members: np.ndarray, count: int) -> list[np.ndarray]:
    """By average linkage."""
    if len(members) <= count:
        return list(members[:, None])
    pairs = distance[np.ix_(members, members)][np.triu_indices(len(members), 1)].clip(min=0)
    cluster = cut_tree(linkage(pairs, "average"), count)[:, 0]
    return [members[cluster == index] for index in np.unique(cluster)]
