"""Choosing objects among the cells' boxes, with no trained layer."""

from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from graphs.core.boxes import area
from sgg.data.names import Names
from sgg.layers.cells.scores import CellScores

PRIOR_WEIGHT = 0.35  # of a class's prior, beside the detector's logit
SUPPRESSING_IOU = 0.4  # from this overlap on, two boxes of one class are one object
_MOST_CANDIDATES = 1000  # (cell, class) entries of one map that enter the suppression
_SURVIVORS_PER_DETECTION = 4  # so many times more candidates are scored than are kept, as the score reorders them
_LOWEST_LEVEL = -3.5  # the level is subtracted, so without this floor a blank photo's detections would get a bonus

# A logistic regression of "is an annotated object" on GQA's training photos. experiments/detection_score.py fits it.
LOGIT_WEIGHT = 1.9
LEVEL_WEIGHT = -1.75
RANK_WEIGHT = -0.5
OFFSET = -1.8


class Detections(NamedTuple):
    """K detections, image by image and best first. One box may come under several names."""

    image: Tensor  # [K]
    boxes: Tensor  # [K, 4]
    labels: Tensor  # [K]
    logits: Tensor  # [K] of being an annotated object of that class


class Candidates(NamedTuple):
    """The K (box, class) entries of one map that survive the suppression, with what their score is made of."""

    boxes: Tensor  # [K, 4] in fractions of the map
    labels: Tensor  # [K]
    logits: Tensor  # [K] the detector's, with the class's prior
    level: Tensor  # of the map; see `CellScores.levels`
    rank: Tensor  # [K] log(1 + how many better candidates have the same class)

    def scores(self) -> Tensor:
        """[K] the logit of being an annotated object."""
        return LOGIT_WEIGHT * self.logits + LEVEL_WEIGHT * self.level + RANK_WEIGHT * self.rank + OFFSET


@torch.no_grad()
def detect(cells: CellScores, names: Names, extent: Tensor, *, most: int) -> Detections:
    """The `most` best candidates of each map. `image` counts the maps, and the boxes are in fractions of the map.

    Args:
        extent: [P, 2] the share of each map's width and height that is not padding.
    """
    by_map = []
    for image, found in enumerate(candidates(cells, names, extent, most=_SURVIVORS_PER_DETECTION * most)):
        scores = found.scores()
        best = scores.argsort(descending=True, stable=True)[:most]
        by_map.append(Detections(torch.full_like(best, image), found.boxes[best], found.labels[best], scores[best]))
    return Detections._make(torch.cat(column) for column in zip(*by_map, strict=True))


def candidates(cells: CellScores, names: Names, extent: Tensor, *, most: int) -> list[Candidates]:
    """For each map, the `most` entries with the highest logits that non-maximum suppression leaves in each class."""
    classes = len(names.prior)
    boxes = cells.boxes.minimum(extent.repeat(1, 2)[:, None])  # [P, T, 4] cut off at the padding
    is_usable = names.offered & (area(boxes) > 0)[:, :, None]  # [P, T, classes]
    logits = cells.logits if names.synonyms is None else names.synonyms.raise_logits(cells.logits)
    logits = (logits + PRIOR_WEIGHT * names.prior).masked_fill(~is_usable, -torch.inf)
    logits = logits.flatten(1)  # [P, T × classes]
    best_logits, best_entries = logits.topk(min(_MOST_CANDIDATES, logits.size(1)))
    levels = cells.levels().clamp(min=_LOWEST_LEVEL)

    by_map = []
    for image in range(len(boxes)):
        is_finite = best_logits[image].isfinite()
        its_logits = best_logits[image][is_finite]
        entries = best_entries[image][is_finite]
        its_boxes = boxes[image, entries // classes]
        labels = entries % classes
        kept = batched_nms(its_boxes, its_logits, labels, SUPPRESSING_IOU)[:most]  # best first

        is_same_class = labels[kept, None] == labels[kept]
        rank = is_same_class.float().tril(-1).sum(dim=1).log1p()
        by_map.append(Candidates(its_boxes[kept], labels[kept], its_logits[kept], levels[image], rank))
    return by_map
