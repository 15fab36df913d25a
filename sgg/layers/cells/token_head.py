"""The trained corrections to an open-vocabulary detector's scores."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from sgg.data.names import Names
from sgg.fast import Linear, linear
from sgg.features.owl.heads import CellLayout
from sgg.layers.cells.detection import PRIOR_WEIGHT, Detections
from sgg.layers.geometry import BOX_GEOMETRY_WIDTH, box_geometry
from sgg.layers.naming import among_known

SHARPNESS = 2  # the inverse temperature of the softmax over the detector's logits
_CORRECTION_SCALE = 0.08  # slows the corrections down; at the network's own rate they overfit a few hundred photos
_FEATURE_NORM = 16  # of each part of a cell as the layers read it, so that its entries are near 1
_GEOMETRY_SCALE = 3  # or a box's seven numbers would be lost beside the embedding's hundreds


class TokenHead(nn.Module):
    """Corrects the detector's scores, by what the training photos show. It starts at zero, which changes nothing.

    A cell is what the detector's class head makes of one of its tokens. Let x be a box's matched cell (see
    `CellScores.matched_cells`), scaled to the norm 16. For a class c with the query q_c:

        correction(c) = 0.08 · (W x) · (q_c − mean q)

    W is the layer `naming`. It moves the cell in the space of the queries, so no weight belongs to a class, and any
    list of classes fits. The mean is over the classes that `Names.has_correction` marks; any other gets no correction.

    `forward` names boxes that are given. `rescore` ranks detections, and also uses the layer `finding`.

    Args:
        layout: How to read the detector's part of a cell.
        other_channels: How many channels of another backbone it also reads.
    """

    def __init__(self, layout: CellLayout, other_channels: int) -> None:
        super().__init__()
        self.layout = layout
        self.other_channels = other_channels
        self.naming = Linear(layout.width + other_channels, layout.width)
        self.finding = Linear(layout.width + BOX_GEOMETRY_WIDTH, 1)
        for weight in self.parameters():
            nn.init.zeros_(weight)

    def forward(self, cells: Tensor, queries: Tensor, names: Names) -> tuple[Tensor, Tensor]:
        """logit(c) = 2 · (the detector's logit(c) + 0.35 · prior(c)) + correction(c)

        `among_known` applies the correction, and then shifts the corrected classes so that their best logit is as
        high as before. So it reorders them, and never changes whether a class without a correction wins.

        Shapes:
            - input: matched `cells [N, C]`, `queries [classes, D]`
            - output: the logits `[N, classes]`, and the corrections alone, whose size training penalises
        """
        corrections = linear(self._shift(cells), _centred_queries(queries, names)).float()
        uncorrected = SHARPNESS * (self.layout.name_logits(cells, queries) + PRIOR_WEIGHT * names.prior)
        return among_known(uncorrected, corrections, names.has_correction & names.offered), corrections

    def rescore(self, found: Detections, cells: Tensor, queries: Tensor, names: Names) -> Tensor:
        """logit = the detection's logit + correction(its class) + 0.08 · finding(its embedding, its box)

        The last term learns which detections annotators leave out, such as duplicates and parts.

        Shapes:
            - input: K detections with boxes in fractions of the photo, their matched `cells [K, C]`
            - output: `[K]`
        """
        by_class = (self._shift(cells) * _centred_queries(queries, names)[found.labels]).sum(dim=1)
        embedding = _FEATURE_NORM * normalize(self.layout.embedding(cells))
        features = torch.cat([embedding, _GEOMETRY_SCALE * box_geometry(found.boxes)], dim=1)
        by_looks = _CORRECTION_SCALE * self.finding(features)[:, 0] * names.has_correction[found.labels]
        return found.logits + by_class + by_looks

    def _shift(self, cells: Tensor) -> Tensor:
        """[N, D] 0.08 · W x. The slice is empty for a run without a training photo, whose `other_channels` is 0."""
        embedding = normalize(self.layout.embedding(cells))
        others = normalize(self.layout.other_channels(cells)[:, : self.other_channels])
        return _CORRECTION_SCALE * self.naming(_FEATURE_NORM * torch.cat([embedding, others], dim=1))


def _centred_queries(queries: Tensor, names: Names) -> Tensor:
    """[classes, D] q_c − mean q, so that the corrections add up to zero. A class without a correction gets zeros."""
    has_correction = names.has_correction[:, None]
    mean = (queries * has_correction).sum(dim=0) / has_correction.sum().clamp(min=1)
    return (queries - mean) * has_correction
