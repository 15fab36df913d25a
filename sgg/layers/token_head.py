"""Naming and finding objects among an open-vocabulary detector's tokens."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, normalize
from torchvision.ops import batched_nms

from graphs.core.boxes import area
from sgg.data.names import Names
from sgg.features.open_detector import name_logits
from sgg.layers.fast import Linear, linear
from sgg.layers.geometry import BOX_GEOMETRY_WIDTH, box_geometry
from sgg.layers.naming import among_known

MATCHED_TOKENS, CANDIDATES, SUPPRESSING_IOU = 4, 1000, 0.4
PRIOR_WEIGHT, SHARPNESS = 0.35, 2
# Fitted by logistic regression of "is an annotated object", on training photos of GQA.
OF_LOGIT, OF_LEVEL, OF_RANK, OFFSET = 1.9, -1.75, -0.5, -1.8
# All of a photo's logits rise and fall together, which its level takes out; but a blank one must not be lifted.
LOWEST_LEVEL = -3.5
_PACE = 0.08  # scales the corrections, which would overfit a few hundred photos at the network's own rate


class Scan(NamedTuple):
    """What the detector makes of P maps of T cells."""

    boxes: Tensor  # [P, T, 4] in fractions of the map
    logits: Tensor  # [P, T, classes]
    salience: Tensor  # [P, T] each cell's best logit

    @classmethod
    def of(cls, maps: Tensor, tokens: Tensor, queries: Tensor) -> "Scan":
        cells, tokens = (part.flatten(2).mT for part in (maps[:, : queries.size(1) + 2], tokens))
        logits = name_logits(cells, queries, exact=False)
        return cls(tokens[..., :4], logits, logits.amax(dim=2).maximum(tokens[..., 4]))

    def first(self, maps: int) -> "Scan":
        return Scan(*(part[:maps] for part in self))

    def matched(self, maps: Tensor, boxes: Tensor, image: Tensor) -> Tensor:
        """[N, C] for each box, the mean cell of the few tokens that predict it. Pooling over it would lose them."""
        count = self.boxes.size(1)
        (left, top, right, bottom), theirs = boxes.T[:, :, None], self.boxes.permute(2, 0, 1).contiguous()[:, image]
        shared = (right.minimum(theirs[2]) - left.maximum(theirs[0])).relu_() * (
            bottom.minimum(theirs[3]) - top.maximum(theirs[1])
        ).relu_()
        overlap = shared / (
            (right - left) * (bottom - top) + (theirs[2] - theirs[0]) * (theirs[3] - theirs[1]) - shared
        ).clamp(min=1e-12)
        fit, token = (12 * (overlap + 1e-4).log() + 1.5 * self.salience[image]).topk(min(MATCHED_TOKENS, count))
        table = maps.permute(0, 2, 3, 1).reshape(-1, maps.size(1)).float()
        return embedding_bag(token + count * image[:, None], table, per_sample_weights=fit.softmax(dim=1), mode="sum")


class Found(NamedTuple):
    """Detections, map by map and best first. One box may come under several names."""

    image: Tensor  # [K] rows of the maps
    boxes: Tensor  # [K, 4] in fractions of the map
    labels: Tensor  # [K]
    logits: Tensor  # [K] of being an annotated object of that name


@torch.no_grad()
def detect(scan: Scan, names: Names, extent: Tensor, *, most: int) -> Found:
    """Per-class NMS, and a score that needs no training. `extent` [P, 2] is the share of each map that is image."""
    classes, parts = len(names.prior), []
    boxes = scan.boxes.minimum(extent.repeat(1, 2)[:, None])
    usable = names.offered & (area(boxes.flatten(0, 1)).view(len(boxes), -1, 1) > 0)
    logits = (names.lifted(scan.logits) + PRIOR_WEIGHT * names.prior).masked_fill(~usable, -torch.inf).flatten(1)
    levels = scan.salience.topk(min(32, boxes.size(1))).values.mean(dim=1).clamp(min=LOWEST_LEVEL)
    for image, (scores, entry) in enumerate(zip(*logits.topk(min(CANDIDATES, logits.size(1))), strict=True)):
        scores, entry = scores[scores.isfinite()], entry[scores.isfinite()]
        its, labels = boxes[image, entry // classes], entry % classes
        kept = batched_nms(its, scores, labels, SUPPRESSING_IOU)[: 4 * most]
        better_namesakes = (labels[kept, None] == labels[kept]).float().tril(-1).sum(dim=1)
        scores = OF_LOGIT * scores[kept] + OF_LEVEL * levels[image] + OF_RANK * better_namesakes.log1p() + OFFSET
        best = scores.argsort(descending=True, stable=True)[:most]
        parts.append((torch.full_like(best, image), its[kept[best]], labels[kept[best]], scores[best]))
    return Found(*map(torch.cat, zip(*parts, strict=True)))


class TokenHead(nn.Module):
    """Corrections to the detector's scores. They start at zero, and no shape depends on the names.

    Args:
        width: Of the detector's embeddings.
        others: The map's channels besides the detector's.
    """

    def __init__(self, width: int, others: int) -> None:
        super().__init__()
        self.width = width
        self.naming, self.finding = Linear(width + others, width), Linear(width + BOX_GEOMETRY_WIDTH, 1)
        for weight in self.parameters():
            nn.init.zeros_(weight)

    def forward(self, matched: Tensor, queries: Tensor, names: Names) -> tuple[Tensor, Tensor]:
        """[N, classes] logits for boxes with these `matched` cells, and the correction that is part of them."""
        by_name = linear(self._towards(matched), _directions(queries, names)).float()
        plain = SHARPNESS * (name_logits(matched[:, : self.width + 2], queries) + PRIOR_WEIGHT * names.prior)
        return among_known(plain, by_name, names.pictured & names.offered), by_name

    def rescored(self, found: Found, matched: Tensor, boxes: Tensor, queries: Tensor, names: Names) -> Tensor:
        """[K] the detections' logits, corrected for duplicates, parts and rival names. `boxes` are of the image."""
        by_name = (self._towards(matched) * _directions(queries, names)[found.labels]).sum(dim=1)
        described = torch.cat([16 * normalize(matched[:, : self.width]), 3 * box_geometry(boxes)], dim=1)
        return found.logits + by_name + _PACE * self.finding(described)[:, 0] * names.pictured[found.labels]

    def _towards(self, matched: Tensor) -> Tensor:
        parts = matched[:, : self.width], matched[:, self.width + 2 :]
        return _PACE * self.naming(16 * torch.cat([normalize(part) for part in parts], dim=1))


def _directions(queries: Tensor, names: Names) -> Tensor:
    """Centred, so that the corrections leave the known names' level alone; and zero for any other name."""
    known = names.pictured[:, None]
    return (queries - (queries * known).sum(dim=0) / known.sum().clamp(min=1)) * known
