"""VCTree (Tang et al., 2019), as Tang et al. (2020) implement it: learned trees in place of Motifs' chains."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from graphs.core.boxes import area, iou, overlap
from graphs.core.graph_set import GraphSet
from graphs.core.padding import Padding
from graphs.core.triplets import TripletCounts
from graphs.core.vocabulary import UNLABELLED
from sgg.data.inputs import Inputs
from sgg.data.knowledge import Knowledge
from sgg.data.regions import Regions
from sgg.data.targets import BACKGROUND, Losses, Targets, Term
from sgg.layers.description import BOX_NUMBERS, box_numbers
from sgg.layers.frequency import FrequencyTable
from sgg.layers.labels import FromTrainingData
from sgg.layers.naming import chosen_labels, label_probabilities
from sgg.models.context import ContextModel
from sgg.models.vctree.trees import TreeContext, Trees
from sgg.networks.relation_model import Logits
from sgg.settings.settings import Settings


class ClassPairPrior(FromTrainingData):
    """k: one trainable number for each pair of classes."""

    def __init__(self, counts: TripletCounts) -> None:
        super().__init__()
        self._counts, classes = counts, len(counts.vocabulary.objects)
        self.table = nn.Parameter(torch.zeros(classes, classes))

    @torch.no_grad()
    def fit(self, graphs: GraphSet) -> None:
        frequency = FrequencyTable(self._counts)
        frequency.fit(graphs)
        prior = frequency.by_class_pair(frequency.logits.mean(dim=1))
        self.table.copy_(prior + prior.T)


class PairScorer(nn.Module):
    """`t_ij = k_ij σ(w·[p_j ⊙ q_i; p_j; q_i; k_ij])` for all pairs of each image, `[B, T, T]`."""

    def __init__(self, node_width: int, width: int, knowledge: Knowledge) -> None:
        super().__init__()
        part, label_width = max(width // 4, 1), knowledge.vectors.size(1)
        self.parts = nn.ModuleList(nn.Linear(size, part) for size in (node_width, label_width, BOX_NUMBERS, 6))
        self.roles = nn.Sequential(nn.ReLU(), nn.Linear(4 * part, width), nn.ReLU(), nn.Linear(width, 2 * width))
        self.prior = ClassPairPrior(knowledge.train_counts)
        self.weigh = nn.Linear(3 * width + 1, 1)

    def forward(self, graph: Regions, label_vectors: Tensor) -> Tensor:
        padding, guesses = Padding(graph), label_probabilities(graph.y, graph.head_logits)
        boxes = graph.unit_boxes
        inputs = graph.x.detach(), guesses @ label_vectors.detach(), box_numbers(boxes), _overlaps(boxes, padding)
        described = torch.cat([layer(given) for layer, given in zip(self.parts, inputs, strict=True)], dim=1)
        p, q = padding.pad(self.roles(described).relu()).chunk(2, dim=2)
        prior = padding.pad(guesses @ self.prior.table) @ padding.pad(guesses).mT
        on_product, on_p, on_q, on_prior = self.weigh.weight[0].split(p.size(2))
        weighed = (q * on_product) @ p.mT + (p @ on_p)[:, None] + (q @ on_q)[:, :, None] + prior * on_prior
        return prior * (weighed + self.weigh.bias).sigmoid()


class VcTree(ContextModel):
    """The trees are discrete, so the scorer learns from its own loss alone: which pairs are related either way."""

    most_names = 5000  # the prior has a number for each pair of classes

    def __init__(self, settings: Settings, knowledge: Knowledge) -> None:
        super().__init__(settings, knowledge)
        self.roles.append(nn.ReLU())
        self.scorer = PairScorer(settings.node_width, settings.hidden_width, knowledge)

    def context(self, in_width: int, *, layers: int) -> nn.Module:
        return TreeContext(in_width, self.settings.hidden_width, dropout=self.settings.dropout)

    def arrange(self, graph: Regions) -> tuple[Trees, dict[str, Tensor]]:
        logits = self.scorer(graph, self.description.labels.weight).float()
        return Trees.grow(logits, graph), {"related": logits}

    def losses(self, logits: Logits, graph: Inputs, targets: Targets) -> Losses:
        scores, image = logits.inner["related"], graph.batch[graph.edge_index[0]]
        pairs = image, *(graph.edge_index - graph.ptr[image])
        related = torch.zeros_like(scores).index_put_(pairs, (targets.predicates != BACKGROUND).float())
        is_real = Padding(graph).pad(torch.ones_like(graph.batch, dtype=torch.float))
        weight = is_real[:, :, None] * is_real[:, None]
        losses = binary_cross_entropy_with_logits(scores, related.maximum(related.mT), weight, reduction="none")
        return {"tree": Term(losses.sum(dim=(1, 2)), weight.sum(dim=(1, 2)))}

    def decode(self, inputs: Tensor, head_logits: Tensor, graph: Regions, structure: Trees) -> Tensor:
        """Each node reads its parent's label: the one given, or else in training a draw from the prediction."""
        width, classes = self.decoder.width, head_logits.size(1)
        by_slot, given, head = (structure.order.pad(rows).unbind(dim=1) for rows in (inputs, graph.y, head_logits))

        def step(slot: int, parent: Tensor) -> Tensor:
            state, cell, label = parent[:, 0].split([width, width, 1], dim=1)  # 1 + the label, or 0 above the root
            state, cell = self.decoder(by_slot[slot] + self.previous_label(label[:, 0].long()), state, cell)
            with torch.no_grad():
                logits = self.object_logits(head[slot], self.objects(state)).float()
                if self.training:
                    logits = logits - torch.empty_like(logits).exponential_().log()  # the Gumbel-max trick
            return torch.cat([state, cell, (chosen_labels(given[slot], logits) - UNLABELLED)[:, None]], dim=1)

        states = structure.scan(step, torch.zeros(graph.num_graphs, 2 * width + 1, device=inputs.device))
        return self.object_logits(head_logits, self.objects(states[:, :width])).view(-1, classes)


def _overlaps(boxes: Tensor, padding: Padding) -> Tensor:
    """[N, 6] how many boxes each overlaps; the total and mean shared area and IoU; and its own area."""
    others = 1 - torch.eye(padding.shape[1], device=boxes.device)
    shared, ratio = (padding.unpad(padding.pairs(boxes, measure) * others) for measure in (overlap, iou))
    count, totals = (shared > 0).sum(dim=1, keepdim=True), torch.stack([shared, ratio], dim=2).sum(dim=1)
    return torch.cat([count / 10, totals, totals / count.clamp(min=1), area(boxes)[:, None]], dim=1)
