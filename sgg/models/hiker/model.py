"""HiKER-SGG (Zhang et al., 2024): messages pass between an image's graph and a knowledge graph of classes."""

import torch
from torch import Tensor, nn
from torch.nn.functional import nll_loss, normalize, pad
from torch_geometric.nn import SimpleConv

from graphs.core.padding import Padding
from graphs.core.triplets import TripletCounts
from graphs.core.vocabulary import UNLABELLED
from sgg.data.inputs import Inputs
from sgg.data.knowledge import Knowledge
from sgg.data.regions import Regions
from sgg.data.targets import Losses, Targets
from sgg.layers.averages import Average, ZeroBaseline
from sgg.layers.frequency import FrequencyTable
from sgg.layers.labels import FromTrainingData
from sgg.layers.naming import final_labels, label_probabilities
from sgg.layers.predicate_head import pair_encoder, predicate_classifier
from sgg.models.hiker.hierarchy import EDGE_TYPES, Hierarchy, hierarchies
from sgg.networks.relation_model import Logits, RelationModel
from sgg.settings.settings import Settings
from sgg.transforms import LEE

ROUNDS = 3
EPOCHS_BETWEEN_REFINEMENTS = 3
THINNED_SHARE = 15 / 50  # of the predicates, as on Visual Genome


class NodeType(nn.Module):
    """How one kind of node sends, receives from `sources` kinds of edges, and is compared with another."""

    def __init__(self, in_width: int, width: int, sources: int) -> None:
        super().__init__()
        self.input = nn.Linear(in_width, width)
        self.send = _mlp(width, width // 2, width // 4)
        self.receive = _mlp(sources * (width // 4), width, width)
        self.gru = nn.GRUCell(width, width)
        nn.init.constant_(self.gru.bias_hh[width : 2 * width], 3)  # the update gate: at first, a node keeps its state
        self.key = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))

    def forward(self, states: Tensor, *messages: Tensor) -> Tensor:
        received = self.receive(torch.cat(messages, dim=-1))
        return self.gru(received.flatten(0, -2), states.flatten(0, -2).to(received.dtype)).view_as(states)


class Refinement(FromTrainingData):
    """R, which mixes each predicate's logit with those of the predicates that the model takes it for."""

    matrix: Tensor
    confusions: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("matrix", torch.eye(classes))
        self.register_buffer("confusions", torch.zeros(classes, classes))  # of this epoch, with true classes as rows

    def count(self, logits: Tensor, targets: Tensor) -> None:
        guesses = logits[:, 1:].argmax(dim=1) + 1
        self.confusions.index_put_((targets, guesses), (targets > 0).float(), accumulate=True)

    def update(self) -> None:
        own = torch.eye(len(self.matrix), device=self.matrix.device)
        self.matrix.lerp_(normalize(normalize(self.confusions, p=1) + own, p=1), 0.1)


class Hiker(RelationModel, ZeroBaseline):
    """Objects, pairs, object classes and predicate classes exchange messages; class nodes are copied for each image.

    Its logits are log-probabilities: a class's is its group's, plus its subgroup's in that, plus its own in that.
    """

    chosen_by = ("mR@20", "mR@50", "mR@100")
    pairs_interact = True
    logit_copies = 14
    most_names = 3000  # the knowledge graph has weights for each pair of them
    thinning: Tensor

    def __init__(self, settings: Settings, knowledge: Knowledge) -> None:
        super().__init__(settings, knowledge)
        width, label_width = 2 * settings.hidden_width, knowledge.vectors.size(1)
        self.object_tree, self.predicate_tree = hierarchies(knowledge)
        self.node_average = Average(settings.node_width)
        self.encoder = pair_encoder(settings, knowledge, settings.edge_width)
        self.objects, self.pairs = NodeType(settings.node_width, width, 3), NodeType(self.encoder.width, width, 3)
        self.object_classes, self.predicate_classes = (NodeType(label_width, width, EDGE_TYPES + 1) for _ in range(2))
        self.first_guess = None
        if settings.refine_head:  # the reasoning corrects a direct guess, for pairs as for objects, and starts at zero
            self.first_guess = predicate_classifier(self.encoder.width, knowledge)
            for weight in (*self.objects.key[-1].parameters(), *self.pairs.key[-1].parameters()):
                nn.init.zeros_(weight)
        self.mean = SimpleConv("mean")
        self.lee = LEE(width, width) if settings.lee else None
        self.refinement = Refinement(self.predicate_tree.classes)
        self.frequency = FrequencyTable(knowledge.train_counts) if settings.frequency_bias else None
        self.register_buffer("thinning", thinning_weights(knowledge.train_counts), persistent=False)

    def finish_epoch(self, epoch: int) -> None:
        if epoch % EPOCHS_BETWEEN_REFINEMENTS == 0:
            self.refinement.update()
        self.refinement.confusions.zero_()

    def forward(self, graph: Regions) -> Logits:
        seen = self.observed(graph)
        features = self.encoder(seen.edge_attr, graph, final_labels(graph, graph.head_logits))
        objects, pairs = self.objects.input(self.node_average(seen.x)), self.pairs.input(features)
        if self.lee is not None:
            objects = self.lee.nodes(objects, graph.unit_boxes)
            pairs = self.lee.edges(pairs, graph.unit_boxes, graph.edge_index)
        guess = 0 if self.first_guess is None else self.predicate_tree.scores_of(self.first_guess(features))
        object_scores, pair_scores, pairs = self._reason(objects, pairs, guess, seen)

        of_objects = self.object_tree.log_probabilities(object_scores)
        object_logits = of_objects[:, : self.object_tree.classes]
        leaves, groups = pair_scores.tensor_split([self.predicate_tree.classes], dim=1)
        pair_scores = torch.cat([leaves @ self.refinement.matrix.T, groups], dim=1)
        if self.frequency is not None:
            bias = self.frequency(final_labels(graph, object_logits), graph.edge_index)
            pair_scores = pair_scores + self.predicate_tree.scores_of(bias)
        of_pairs = self.predicate_tree.log_probabilities(pair_scores)
        inner = {"of_objects": of_objects, "of_pairs": of_pairs}
        return Logits(object_logits, of_pairs[:, : self.predicate_tree.classes], pairs, inner=inner)

    def losses(self, logits: Logits, graph: Inputs, targets: Targets) -> Losses:
        self.refinement.count(logits.predicates.detach(), targets.predicates)
        of_objects = self.object_tree.group_loss(logits.inner["of_objects"], targets.y.clamp(min=0))
        of_pairs = self.predicate_tree.group_loss(logits.inner["of_pairs"], targets.predicates)
        of_leaves = nll_loss(logits.predicates, targets.predicates, reduction="none")
        weights, per_relation = self.thinning[targets.predicates], self.settings.loss == "dnorm"
        return {
            "object_groups": targets.node_mean(of_objects, graph.y == UNLABELLED),
            "predicates": targets.pair_mean(weights * of_leaves, per_relation=per_relation),
            "predicate_groups": targets.pair_mean(weights * of_pairs, per_relation=per_relation),
        }

    def _reason(
        self, objects: Tensor, pairs: Tensor, guess: Tensor | int, graph: Regions
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The scores of objects [N, K] and of pairs [E, K'] over their class nodes, and the pairs' states."""
        by_node, by_pair, ends = Padding(graph), Padding.of_pairs(graph), graph.edge_index
        links = [torch.stack([torch.arange(len(pairs), device=end.device), end]) for end in ends]
        classes = self.object_classes.input(self.object_tree.vectors).expand(graph.num_graphs, -1, -1)
        predicates = self.predicate_classes.input(self.predicate_tree.vectors).expand(graph.num_graphs, -1, -1)
        first_bridge = pad(
            label_probabilities(graph.y, graph.head_logits), (0, classes.size(1) - self.object_tree.classes)
        )
        object_bridge, pair_bridge = first_bridge, pairs.new_zeros(len(pairs), predicates.size(1))
        prior = self.object_tree.scores_of(graph.head_logits)
        for _ in range(ROUNDS):
            from_objects, from_pairs = self.objects.send(objects), self.pairs.send(pairs)
            from_classes, from_predicates = self.object_classes.send(classes), self.predicate_classes.send(predicates)
            to_objects, to_classes = _across(object_bridge, by_node, from_objects, from_classes)
            to_pairs, to_predicates = _across(pair_bridge, by_pair, from_pairs, from_predicates)
            from_roles = (self.mean((from_pairs, None), link, size=(len(pairs), len(objects))) for link in links)
            objects = self.objects(objects, to_objects, *from_roles)
            pairs = self.pairs(pairs, to_pairs, *(from_objects.index_select(0, end) for end in ends))
            classes = self.object_classes(classes, to_classes, _known(self.object_tree, from_classes, from_predicates))
            known = _known(self.predicate_tree, from_predicates, from_classes)
            predicates = self.predicate_classes(predicates, to_predicates, known)

            own = by_node.unpad(by_node.pad(self.objects.key(objects)) @ self.object_classes.key(classes).mT)
            object_scores = self.object_logits(prior, own)
            own = by_pair.unpad(by_pair.pad(self.pairs.key(pairs)) @ self.predicate_classes.key(predicates).mT)
            pair_scores = guess + own
            object_bridge = torch.where(graph.y[:, None] == UNLABELLED, object_scores.softmax(dim=1), first_bridge)
            pair_bridge = pair_scores.softmax(dim=1)
        return object_scores, pair_scores, pairs


def thinning_weights(seen: TripletCounts) -> Tensor:
    """[1 + predicates] loss weights that equal, on average, cutting the commonest predicates down to one count.

    The relations' mean weight stays 1, as is that of "no relation", whose pairs are drawn in proportion to them.
    """
    counts = torch.bincount(seen.triplets[:, 1], seen.counts.float(), minlength=len(seen.vocabulary.predicates))
    kept = counts.clamp(max=counts[counts > 0].quantile(1 - THINNED_SHARE))
    return pad(kept / counts.clamp(min=1) * counts.sum() / kept.sum(), (1, 0), value=1)


def _across(bridge: Tensor, padding: Padding, from_rows: Tensor, from_classes: Tensor) -> tuple[Tensor, Tensor]:
    """What crosses a `bridge` [rows, K]: to each row from its image's classes, and to those from its rows.

    A class takes a mean, not a sum, since prediction sees many more pairs than training samples.
    """
    weights = padding.pad(bridge)
    to_classes = weights.mT @ padding.pad(from_rows) / weights.sum(dim=1)[..., None].clamp(min=1)
    return padding.unpad(weights @ from_classes), to_classes


def _known(tree: Hierarchy, own: Tensor, other: Tensor) -> Tensor:
    """[B, K, EDGE_TYPES × width] the messages along the knowledge graph's fixed edges."""
    edges = (tree.within, own), (tree.across, other[:, : tree.across.size(2)])
    return torch.cat([torch.einsum("tkm,bmw->bktw", weights, sent).flatten(2) for weights, sent in edges], dim=2)


def _mlp(in_width: int, hidden_width: int, out_width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(in_width, hidden_width), nn.ReLU(), nn.Linear(hidden_width, out_width), nn.ReLU())
