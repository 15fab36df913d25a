"""VTransE (Zhang et al., 2017) in the form of Tang et al. (2020): a pair is the difference of its two ends."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from graphs.core.boxes import intersection, union
from sgg.data.inputs import Inputs
from sgg.data.knowledge import Knowledge
from sgg.data.regions import Regions
from sgg.data.targets import Losses, Targets
from sgg.layers.averages import Average
from sgg.layers.description import POSITION_WIDTH, Description, box_numbers
from sgg.layers.frequency import FrequencyTable
from sgg.layers.labels import label_embedding
from sgg.layers.naming import final_labels
from sgg.layers.predicate_head import pair_encoder, predicate_classifier, start_at_prior
from sgg.networks.relation_model import Logits, RelationModel
from sgg.settings.settings import Settings
from sgg.transforms import LEE

_PAIR_NUMBERS = 32


class VTransE(RelationModel):
    """`W_c((s_i − o_j) ⊙ geo_ij) + W_v u_ij + FREQ`. Each of the branches also has a loss of its own."""

    def __init__(self, settings: Settings, knowledge: Knowledge) -> None:
        super().__init__(settings, knowledge)
        width, pair_width, (classes, label_width) = settings.hidden_width, settings.edge_width, knowledge.vectors.shape
        self.description = Description(settings.node_width, knowledge)
        self.object_average = Average(self.description.width + classes)
        self.objects = self.object_classifier(self.description.width, classes)
        self.labels = label_embedding(knowledge)
        self.nodes = nn.Sequential(nn.Linear(settings.node_width + POSITION_WIDTH + label_width, width), nn.ReLU())
        self.roles = nn.Linear(width, 2 * pair_width)
        self.geometry = nn.Sequential(
            Average(_PAIR_NUMBERS), nn.Linear(_PAIR_NUMBERS, width), nn.ReLU(), nn.Linear(width, pair_width), nn.ReLU()
        )
        self.lee = LEE(width, pair_width) if settings.lee else None
        self.encoder = pair_encoder(settings, knowledge, pair_width)
        self.context_branch = predicate_classifier(self.encoder.width, knowledge)
        self.visual_branch = predicate_classifier(pair_width, knowledge)
        self.frequency = FrequencyTable(knowledge.train_counts) if settings.frequency_bias else None
        start_at_prior(self.context_branch, settings, knowledge)

    def forward(self, graph: Regions) -> Logits:
        read = self.object_average(torch.cat([self.description(graph), graph.head_logits], dim=1))
        described, head_logits = read.tensor_split([self.description.width], dim=1)
        objects = self.object_logits(head_logits.detach(), self.objects(described))
        labels = final_labels(graph, objects)
        x, _, position = described.tensor_split([self.settings.node_width, -POSITION_WIDTH], dim=1)
        is_counterfactual = self.object_average.mode == "replace"  # then the names follow from the means alone
        named = objects.softmax(dim=1) @ self.labels.weight if is_counterfactual else self.labels(labels)
        nodes = self.nodes(torch.cat([x, position, named], dim=1))
        if self.lee is not None:
            nodes = self.lee.nodes(nodes, graph.unit_boxes)

        (subject, target), (subjects, targets) = graph.edge_index, self.roles(nodes).chunk(2, dim=1)
        pairs = subjects.index_select(0, subject) - targets.index_select(0, target)
        pairs = pairs * self.geometry(_pair_numbers(graph.unit_boxes[subject], graph.unit_boxes[target]))
        if self.lee is not None:
            pairs = self.lee.edges(pairs, graph.unit_boxes, graph.edge_index)
        pairs = self.encoder(pairs, graph, labels)
        branches = {"context_branch": self.context_branch(pairs), "visual_branch": self.visual_branch(graph.edge_attr)}
        if self.frequency is not None:
            branches["frequency_branch"] = self.frequency(labels, graph.edge_index)
        return Logits(objects, torch.stack(list(branches.values())).sum(dim=0), pairs, inner=branches)

    def losses(self, logits: Logits, graph: Inputs, targets: Targets) -> Losses:
        return {
            name: targets.pair_mean(cross_entropy(branch.float(), targets.predicates, reduction="none"))
            for name, branch in logits.inner.items()
        }


def _pair_numbers(subjects: Tensor, targets: Tensor) -> Tensor:
    """[E, 32] size, centre and corners of both boxes, their union and their intersection."""
    boxes = subjects, targets, union(subjects, targets), intersection(subjects, targets)
    return torch.cat([box_numbers(box)[:, :-1] for box in boxes], dim=1)
