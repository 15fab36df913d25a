"""The default model. The pair alone says which predicate holds, and the scene says whether any does."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from graphs.core.boxes import sides
from graphs.support.console import note
from sgg.data.inputs import Inputs
from sgg.data.knowledge import Knowledge
from sgg.data.names import Substitutes
from sgg.data.regions import Regions
from sgg.data.targets import IMPOSSIBLE, Losses, Targets
from sgg.features.encoder import Encoder
from sgg.layers.averages import Average
from sgg.layers.fast import Dropout, Linear, linear
from sgg.layers.geometry import BOX_GEOMETRY_WIDTH, box_geometry
from sgg.layers.labels import FromTrainingData, by_name
from sgg.layers.naming import among_known, final_labels, label_probabilities
from sgg.models.open.scene import EDGE_WIDTH, HEADS, LAYOUT_WIDTH, Rivals, Surroundings, at_ends, layout, placement
from sgg.networks.relation_model import Logits, RelationModel
from sgg.settings.settings import Settings
from sgg.transforms import LEE

NAME_NOISE, BOX_NOISE = 0.8, 0.05
MOST_CONFUSED = 256
LOOKS_PACE = 0.1  # scales what the pixels add, which would overfit a few hundred photos at the others' rate
PRIOR_KEPT = 0.9  # at prediction; the rest buys mean recall at next to no cost
_UNUSED: tuple[str, ...] = ("object_layers", "edge_layers", "refine_head", "label_dropout", "frequency_bias")
_UNUSED += ("pair_geometry", "pair_labels", "pair_rivalry", "pair_similarity")


class NameScores(nn.Module):
    """Predicates' logits. A name's weights are a map of its vector, which names share, plus a residual of its own."""

    vectors: Tensor

    def __init__(self, vectors: Tensor, width: int) -> None:
        super().__init__()
        self.shared = nn.Parameter(torch.zeros(vectors.size(1), width))
        self.own = by_name(
            nn.Embedding.from_pretrained(torch.zeros(len(vectors), width + 1), freeze=False), "predicates"
        )
        self.register_buffer("vectors", 0.15 * normalize(vectors - vectors.mean(dim=0)), persistent=False)

    def forward(self, hidden: Tensor) -> Tensor:
        return linear(hidden, self.vectors @ self.shared + self.own.weight[:, 1:]).float() + self.own.weight[:, 0]


class Confusions(FromTrainingData):
    """Among the commonest predicates, what else the model has lately said where each is annotated: "on" for "of"."""

    common: Tensor
    said: Tensor

    def __init__(self, shares: Tensor) -> None:
        super().__init__()
        common = shares.argsort(descending=True, stable=True)[:MOST_CONFUSED]
        self.register_buffer("common", common)
        self.register_buffer("said", torch.zeros(len(common), len(common)))

    @torch.no_grad()
    def count(self, logits: Tensor, predicates: Tensor) -> None:
        """Of pairs' `logits` [E, predicates], and their true `predicates`, which are -1 for background."""
        with torch.autocast(logits.device.type, enabled=False):
            self.said += (self.common[:, None] == predicates).float() @ logits.float().softmax(dim=1)[:, self.common]


class OpenModel(RelationModel):
    """It reads each label's word vector, so it has no layer for a class, and graphs without photos train it."""

    reads_names = learns_reverses = settles = exports = True
    centre: Tensor
    log_prior: Tensor

    def __init__(self, settings: Settings, knowledge: Knowledge) -> None:
        super().__init__(settings, knowledge)
        width, node_width, dropout = settings.predicate_width, 2 * settings.hidden_width, settings.dropout
        self.trained_classes = len(knowledge.vectors)
        self.register_buffer("centre", knowledge.vector_centre, persistent=False)
        self.register_buffer("log_prior", knowledge.predicate_shares.log(), persistent=False)
        self.name, self.box = (
            Linear(len(self.centre), node_width, bias=False),
            Linear(BOX_GEOMETRY_WIDTH, node_width),
        )
        self.ends, self.layout, self.average = (
            Linear(node_width, 2 * width),
            Linear(3 * LAYOUT_WIDTH, width),
            Average(width),
        )
        self.pair = nn.Sequential(nn.GELU(), Dropout(dropout), Linear(width, width), nn.GELU(), Dropout(dropout))
        self.forwards, self.backwards = (NameScores(knowledge.predicate_vectors, width) for _ in range(2))
        self.rivals, self.in_scene = Rivals(node_width), Linear(width + EDGE_WIDTH + 2 * HEADS, node_width)
        self.related, self.related_average = (
            nn.Sequential(nn.GELU(), Dropout(0.1), Linear(node_width, 1)),
            Average(1),
        )
        self.surroundings, self.trust = Surroundings(node_width, BOX_GEOMETRY_WIDTH), nn.Parameter(torch.tensor(0.3))
        self.confusions = Confusions(knowledge.predicate_shares)
        self.lee = LEE(settings.node_width, settings.edge_width) if settings.lee else None
        # Pixels start without a say. Some pairs train without them, as those of a graph without a photo do.
        self.node_looks, self.pair_looks = (
            Linear(settings.node_width, 2 * width, bias=False),
            Linear(settings.edge_width, width, bias=False),
        )
        self.looks_dropout = nn.Dropout1d(settings.feature_dropout)
        for layer in (self.node_looks, self.pair_looks):
            nn.init.zeros_(layer.weight)

    @classmethod
    def require_supported(cls, settings: Settings, encoder: Encoder) -> None:
        if unused := [name for name in _UNUSED if getattr(settings, name) != getattr(Settings(), name)]:
            note(f"The model open has no use for {', '.join(unused)}; --model motifs has.")

    @classmethod
    def needs_photos(cls, settings: Settings) -> bool:
        return False

    @classmethod
    def sizes(cls, graphs: int, relations: int, *, is_child: bool) -> dict[str, Any]:
        return {
            "precision": "auto",
            "degraded_share": 0.2,
            # At the full rate, a few hundred relations make it forget what its parent knew.
            "learning_rate": round(0.002 * (min(1, max(0.2, (relations / 25_000) ** 0.5)) if is_child else 1), 5),
            "epochs": max(4, min(14, round(14 * (30_000 / relations) ** 0.25))),
            "batch_size": max(8, min(32, graphs // 100)),
            "predicate_width": 256 if relations < 100_000 else 384,
        }

    def finish_epoch(self, epoch: int) -> None:
        self.confusions.said /= 4

    def substitutes(self) -> Substitutes:
        return self.confusions.common.cpu(), normalize(self.confusions.said.cpu().clone().fill_diagonal_(0), p=1)

    def forward(self, graph: Regions) -> Logits:
        boxes, pairs, scene, rows = graph.unit_boxes, graph.edge_index, graph.plan.every_pair, graph.plan.row_of_pair
        if self.training:
            boxes = (boxes + BOX_NOISE * torch.randn_like(boxes) * sides(boxes).repeat(1, 2)).clamp(0, 1)
        vectors = normalize(graph.names.vectors - self.centre) * len(self.centre) ** 0.5
        table, placed, shapes = self.name(vectors), placement(boxes, scene), box_geometry(boxes)
        guesses = linear(label_probabilities(graph.y, graph.head_logits), table.detach().T)
        hints = linear(self.surroundings(guesses, shapes, placed, scene), table.detach()).float() / len(table.T) ** 0.5
        known = (torch.arange(table.size(0), device=table.device) < self.trained_classes) & graph.names.offered
        objects = among_known(graph.head_logits, self.trust * hints.detach(), known)

        labels = final_labels(graph, objects)
        names = (
            table[labels]
            if not self.training
            else self.name(vectors[labels] + NAME_NOISE * torch.randn_like(vectors[labels]))
        )
        layouts = layout(placed, boxes, labels, scene, len(vectors))
        own = layouts[rows]
        first = at_ends(self.ends(names), pairs) + self.layout(
            torch.cat([own, (2 * own).sin(), (2 * own).cos()], dim=1)
        )
        hidden = self.pair(self._with_looks(self.average(first), graph))
        nodes, shares, score = self.rivals(names + self.box(shapes), layouts, scene, rows)
        related = (
            self.related(self.in_scene(torch.cat([hidden, shares], dim=1)) + at_ends(nodes, pairs)) + score[:, None]
        )
        which = self.forwards(hidden).float() + self.log_prior * (1 if self.training else PRIOR_KEPT)
        inner = (
            {"hints": hints + graph.names.prior, "backwards": self.backwards(hidden) + self.log_prior}
            if self.training
            else {}
        )
        return Logits(
            objects, pad(self.related_average(related) + which.log_softmax(dim=1), (1, 0)), hidden, inner=inner
        )

    def losses(self, logits: Logits, graph: Inputs, targets: Targets) -> Losses:
        """A pair read backwards must still tell its predicate, which helps most with unseen compositions."""
        self.confusions.count(logits.predicates[:, 1:], targets.predicates - 1)
        backwards = targets.predicate_losses(
            pad(logits.inner["backwards"], (1, 0), value=IMPOSSIBLE), targets.reverse + 1
        )
        return {
            "backwards": targets.pair_mean(backwards * (targets.reverse >= 0), per_relation=True),
            "surroundings": targets.node_mean(targets.class_losses(logits.inner["hints"])),
        }

    def _with_looks(self, first: Tensor, graph: Regions) -> Tensor:
        nodes, rows = graph.plan.pictured_nodes, graph.plan.pictured_pairs
        if not len(rows):
            return first
        x, edges, pairs = graph.x[nodes], graph.edge_attr[rows], graph.edge_index[:, rows]
        if self.lee is not None:
            x, edges = self.lee.nodes(x, graph.unit_boxes[nodes]), self.lee.edges(edges, graph.unit_boxes, pairs)
        looks = at_ends(self.node_looks(x), torch.searchsorted(nodes, pairs)) + self.pair_looks(edges)
        return first.index_add(0, rows, (LOOKS_PACE * self.looks_dropout(looks)).to(first.dtype))
