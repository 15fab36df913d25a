"""Semantic Diversity-aware Prototype-based Learning (Jeon et al., 2024), on Motifs."""

import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from sgg.data.inputs import Inputs
from sgg.data.knowledge import Knowledge
from sgg.data.regions import Regions
from sgg.data.targets import Losses, Targets
from sgg.layers.frequency import FrequencyTable
from sgg.layers.labels import by_name
from sgg.layers.predicate_head import pair_encoder
from sgg.models.motifs import Motifs
from sgg.networks.relation_model import Logits
from sgg.settings.settings import Settings

WIDTH, SAMPLES, RADIUS, MATCHING_WEIGHT, FIRST_SPREAD = 128, 20, 1, 10, 0.02


class PrototypeHead(nn.Module):
    """Classifies a pair by its distance to each predicate's prototype, which has a learned spread around it.

    Prediction measures distance in units of each spread, so that a predicate with varied uses reaches further.
    """

    def __init__(self, settings: Settings, knowledge: Knowledge, width: int) -> None:
        super().__init__()
        self.encoder = pair_encoder(settings, knowledge, width)
        self.projection = nn.Linear(self.encoder.width, WIDTH)
        self.prototypes = by_name(nn.Embedding(1 + len(knowledge.vocabulary.predicates), WIDTH), "predicates", first=1)
        nn.init.orthogonal_(self.prototypes.weight)
        self.log_spread = nn.Linear(WIDTH, WIDTH)
        # Near where training takes them. From 1, only frequent predicates would get there, and rare ones win all pairs.
        nn.init.constant_(self.log_spread.bias, math.log(FIRST_SPREAD))
        self.scale = nn.Parameter(
            torch.tensor(15.0)
        )  # the paper's offset is the same for all classes, so it is left out
        self.frequency = FrequencyTable(knowledge.train_counts) if settings.frequency_bias else None

    def forward(self, features: Tensor, graph: Regions, labels: Tensor) -> tuple[Tensor, Tensor]:
        z = self.projection(self.encoder(features, graph, labels)).float()
        with torch.autocast(z.device.type, enabled=False):  # differences of squares need the precision
            centres, spreads = self.shapes()
            distance = _distances(z, centres, torch.ones_like(centres))
            if not self.training:
                scaled = _distances(z, centres, spreads)
                distance = scaled * distance.amax(dim=1, keepdim=True) / scaled.amax(dim=1, keepdim=True)
        logits = -self.scale * distance
        return logits if self.frequency is None else logits + self.frequency(labels, graph.edge_index), z

    def shapes(self) -> tuple[Tensor, Tensor]:
        """The prototypes at unit length, and their spreads, both [K, WIDTH]."""
        centres = normalize(self.prototypes.weight)
        return centres, self.log_spread(centres).float().exp()


class Dpl(Motifs):
    """Motifs with a `PrototypeHead` as its predicate classifier."""

    chosen_by = ("mR@20", "mR@50", "mR@100")  # recall peaks before the rare predicates' spreads have settled
    head = PrototypeHead
    predicates: PrototypeHead

    def forward(self, graph: Regions) -> Logits:
        centres, spreads = self.predicates.shapes()
        return super().forward(graph)._replace(inner={"centres": centres, "spreads": spreads})

    def losses(self, logits: Logits, graph: Inputs, targets: Targets) -> Losses:
        centres, spreads, z = logits.inner["centres"], logits.inner["spreads"], cast(Tensor, logits.pair_features)
        samples = centres.detach()[:, None] + spreads[:, None] * torch.randn(
            len(centres), SAMPLES, WIDTH, device=z.device
        )
        squares = (z[:, None] - samples.index_select(0, targets.predicates)).square().sum(dim=2)
        beyond = (squares.amin(dim=1).clamp(min=1e-12).sqrt() - RADIUS).relu()
        return {
            "orthogonality": (centres @ centres.T).triu(1).abs().sum() / (len(centres) * (len(centres) - 1) / 2),
            "matching": targets.pair_mean(MATCHING_WEIGHT * beyond.square()),
        }


def _distances(z: Tensor, centres: Tensor, spreads: Tensor) -> Tensor:
    """[E, K] `‖(z − c_k) / s_k‖`, as two products instead of an [E, K, WIDTH] difference."""
    weights = spreads.square().reciprocal()
    squares = z.square() @ weights.T - 2 * z @ (centres * weights).T + (centres.square() * weights).sum(dim=1)
    return squares.clamp(min=1e-12).sqrt()
