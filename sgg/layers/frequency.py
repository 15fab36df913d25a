"""The predicate frequencies of class pairs."""

import torch
from torch import Tensor, nn

from graphs.core.boxes import overlap
from graphs.core.graph_set import GraphSet
from graphs.core.triplets import TripletCounts
from sgg.data.pairs import all_pairs
from sgg.layers.labels import FromTrainingData


class FrequencyTable(FromTrainingData):
    """`log(N[s, o, p] / Σ_q N[s, o, q] + 0.001)`, where p = 0 counts 1 + the overlapping pairs of those classes.

    Only class pairs with a training relation have a row of their own. All others share the last row, which says
    "no relation"; a full table for GQA's 1,700 classes would take 3.6 GB.
    """

    follows_triplets = True
    keys: Tensor

    def __init__(self, counts: TripletCounts) -> None:
        super().__init__()
        self.classes = len(counts.vocabulary.objects)
        subjects, predicates, targets = counts.triplets.unbind(dim=1)
        keys, rows = (subjects * self.classes + targets).unique(return_inverse=True)
        self.register_buffer("keys", torch.cat([keys, keys.new_tensor([self.classes**2])]), persistent=False)
        self._counts = torch.zeros(len(self.keys), 1 + len(counts.vocabulary.predicates))
        self._counts[rows, predicates + 1] = counts.counts.float()
        self.logits = nn.Parameter(torch.zeros_like(self._counts))

    @torch.no_grad()
    def fit(self, graphs: GraphSet) -> None:
        """Count the background pairs of the training graphs, and set the table."""
        counts = self._counts.clone()
        counts[:, 0] = 1
        for chunk in graphs.chunks(64):
            pairs = all_pairs(chunk.node_ptr)
            overlaps = overlap(chunk.boxes[pairs[0]], chunk.boxes[pairs[1]]) > 0
            image = chunk.node_graph[pairs[0]]
            none_overlap = torch.bincount(image[overlaps], minlength=len(chunk)) == 0
            rows = self._rows(chunk.y, pairs[:, overlaps | none_overlap[image]])
            counts[:, 0] += torch.bincount(rows, minlength=len(counts))
        self.logits.copy_((counts / counts.sum(dim=1, keepdim=True) + 1e-3).log())

    def forward(self, labels: Tensor, edge_index: Tensor) -> Tensor:
        """[E, 1 + predicates]"""
        return self.logits.index_select(0, self._rows(labels, edge_index))

    def by_class_pair(self, values: Tensor) -> Tensor:
        """One value for each row of `logits`, as a full [classes, classes] table."""
        full = values[-1].repeat(self.classes**2).index_copy(0, self.keys[:-1], values[:-1])
        return full.view(self.classes, self.classes)

    def _rows(self, labels: Tensor, edge_index: Tensor) -> Tensor:
        keys = labels[edge_index[0]] * self.classes + labels[edge_index[1]]
        rows = torch.searchsorted(self.keys, keys)
        return torch.where(self.keys[rows] == keys, rows, len(self.keys) - 1)
