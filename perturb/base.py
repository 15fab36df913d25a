"""What all perturbations share: the choice of nodes, the seed, and the record of former labels."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from graphs.core.graph_set import GraphSet
from graphs.core.record_form import AFTER, BEFORE
from graphs.core.rows.columns import blank_keys
from graphs.core.segments import order_in_groups, rank_in_group
from graphs.core.vocabulary import UNLABELLED, Vocabulary
from graphs.errors import InputError

ISOLATED_WEIGHT = 0.01


@dataclass(frozen=True)
class Scenes:
    """What a perturbation reads of one or more graphs. All of these relations hold."""

    y: Tensor  # [N]
    edge_index: Tensor  # [2, E]
    edge_type: Tensor  # [E]
    node_graph: Tensor  # [N] sorted


@dataclass(frozen=True)
class Queue:
    """The order in which each graph offers its nodes. Its first `quota` nodes are the chosen ones."""

    turn: Tensor  # [N] a node's position in its graph's order
    quota: Tensor  # [G]
    chosen: Tensor  # [K] nodes

    @classmethod
    def draw(cls, scenes: Scenes, fraction: float, generator: torch.Generator) -> "Queue":
        """Order the nodes by drawing without replacement, in proportion to their degree."""
        degree = torch.bincount(scenes.edge_index.flatten(), minlength=len(scenes.y)).double()
        # Sorting by weight / Exp(1) equals drawing one after another (Efraimidis and Spirakis, 2006).
        priority = degree.clamp(min=ISOLATED_WEIGHT) / torch.empty_like(degree).exponential_(generator=generator)
        turn = torch.empty_like(scenes.y)
        turn[order_in_groups(scenes.node_graph, priority)] = rank_in_group(scenes.node_graph)
        quota = (torch.bincount(scenes.node_graph).double() * fraction).round().long().clamp(min=1)
        return cls(turn, quota, (turn < quota[scenes.node_graph]).nonzero()[:, 0])

    def rounds(self, nodes: Tensor) -> tuple[Tensor, ...]:
        """`nodes` grouped by turn. A round holds at most one node of a graph, so its nodes can change at once."""
        turns, order = self.turn[nodes].sort(stable=True)
        return nodes[order].split(turns.unique_consecutive(return_counts=True)[1].tolist())


class Perturbation(BaseTransform):
    """Relabels max(1, round(fraction · n)) of each graph's n nodes (Knyazev et al., 2021, section 3.1.1).

    Call it on a `SceneGraph` or a `Batch` on the CPU, or `apply` it to a `GraphSet`. Relations and boxes never change.
    False relations have no say in which nodes are chosen, or in their new labels.

    Args:
        vocabulary: How the graphs number their classes and predicates.
        fraction: The share of nodes to relabel, the paper's L.
        seed: Starts the transform's own generator. Global random state is neither read nor changed.

    Shapes:
        - input: ``y [N]``, ``edge_index [2, E]``, ``edge_type [E]``, and ``batch [N]`` for several graphs
        - output: new ``y [N]``, and ``original [N]``: a changed node's true class, `UNLABELLED` elsewhere
    """

    method: ClassVar[str]

    def __init__(self, vocabulary: Vocabulary, *, fraction: float = 0.2, seed: int = 0) -> None:
        if not 0 < fraction <= 1:
            raise InputError(f"the fraction of nodes to perturb must be above 0 and at most 1, got {fraction}")
        self.vocabulary = vocabulary
        self.fraction = fraction
        self.generator = torch.Generator().manual_seed(seed)

    @property
    def settings(self) -> dict[str, Any]:
        return {"fraction": self.fraction}

    def reseed(self, seed: int) -> None:
        """Restart the generator: the same seed and graphs give the same labels."""
        self.generator.manual_seed(seed)

    def forward(self, data: Data) -> Data:
        self._check(data)
        node_graph = torch.zeros_like(data.y) if data.batch is None else data.batch
        original = data.original if "original" in data else torch.full_like(data.y, UNLABELLED)
        true_rows = data.holds if "holds" in data else slice(None)
        scenes = Scenes(data.y, data.edge_index[:, true_rows], data.edge_type[true_rows], node_graph)
        data.y, data.original = self._perturb(scenes, original)

        # The plausibility of an earlier change no longer applies. A batch has a text for each of its graphs.
        if "key_text" in data and isinstance(data.key_text, str):
            data.key_text = blank_keys(data.key_text, BEFORE, AFTER)
        elif "key_text" in data:
            data.key_text = [blank_keys(text, BEFORE, AFTER) for text in data.key_text]
        return data

    def apply(self, graphs: GraphSet) -> GraphSet:
        """Perturb every graph of a set, which may have any vocabulary."""
        graphs = graphs.require_labels().in_vocabulary(self.vocabulary)
        true = graphs.without_false_relations()
        scenes = Scenes(true.y, true.edge_index, true.edge_type, true.node_graph)
        return graphs.relabelled(*self._perturb(scenes, graphs.original))

    def __getstate__(self) -> dict[str, Any]:
        """torch cannot hand a generator to a spawned loader worker, so its state travels as bytes."""
        return vars(self) | {"generator": self.generator.get_state().numpy().tobytes()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        generator = torch.Generator()
        generator.set_state(torch.frombuffer(bytearray(state["generator"]), dtype=torch.uint8))
        self.__dict__.update(state, generator=generator)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value}' for name, value in self.settings.items())})"

    @abstractmethod
    def _relabel(self, scenes: Scenes, queue: Queue, y: Tensor) -> None:
        """Write the new classes into `y`, a copy of the labels."""

    def _uniform(self, count: int) -> Tensor:
        return torch.rand(count, dtype=torch.double, generator=self.generator)

    def _perturb(self, scenes: Scenes, original: Tensor) -> tuple[Tensor, Tensor]:
        y = scenes.y.clone()
        if len(y):
            self._relabel(scenes, Queue.draw(scenes, self.fraction, self.generator), y)
        true = torch.where(original == UNLABELLED, scenes.y, original)  # a second pass keeps the first one's record
        return y, true.masked_fill(y == true, UNLABELLED)

    def _check(self, data: Data) -> None:
        if (data.y == UNLABELLED).any():
            raise InputError(f"{self} needs a label on every object")
        given = getattr(data, "vocabulary", self.vocabulary)
        for vocabulary in given if isinstance(given, list) else [given]:
            if vocabulary is not self.vocabulary and not _numbered_alike(vocabulary, self.vocabulary):
                raise InputError(
                    f"the graph numbers its names otherwise than the dataset that {self} was made from; "
                    "use `apply`, or renumber with `GraphSet.in_vocabulary`"
                )


def _numbered_alike(first: Vocabulary, second: Vocabulary) -> bool:
    """Whether the shorter list of each pair is the start of the longer."""
    pairs = (first.objects, second.objects), (first.predicates, second.predicates)
    return all(ours[: len(theirs)] == theirs[: len(ours)] for ours, theirs in pairs)
