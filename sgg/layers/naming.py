"""From object logits to labels, and the two passes of non-maximum suppression that detected boxes need."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from graphs.core.boxes import iou
from graphs.core.padding import Padding
from graphs.core.segments import order_in_groups, rank_in_group
from graphs.core.vocabulary import UNLABELLED
from sgg.data.regions import Regions

LOWEST_SCORE = 0.01
_SUPPRESSING_IOU, _RENAMING_IOU = 0.3, 0.5


def chosen_labels(given: Tensor, logits: Tensor) -> Tensor:
    """The label that the task gives, or else the best guess."""
    return torch.where(given == UNLABELLED, logits.argmax(dim=-1), given)


def label_probabilities(given: Tensor, logits: Tensor) -> Tensor:
    """[N, classes] one-hot where the task gives the label, the softmax elsewhere."""
    one_hot = given[:, None] == torch.arange(logits.size(1), device=logits.device)
    return torch.where(given[:, None] == UNLABELLED, logits.float().softmax(dim=1), one_hot)


def final_labels(graph: Regions, logits: Tensor) -> Tensor:
    """[N] the labels under which a model classifies pairs, given its object logits, in any task."""
    naming = graph.naming
    if naming.fixed is not None:
        return naming.fixed
    if naming.objectness is None:
        return chosen_labels(graph.y, logits)
    if naming.last is None or naming.last[0] is not logits:
        naming.last = logits, distinct_labels(logits.float().softmax(dim=1) * naming.objectness[:, None], graph)
    return naming.last[1]


def distinct_labels(scores: Tensor, graph: Regions) -> Tensor:
    """[N] labels from `scores` [N, classes], the surest first. Boxes that overlap get different ones."""
    padding = Padding(graph)
    overlaps = padding.pairs(graph.unit_boxes, iou) >= _RENAMING_IOU
    left = padding.pad(scores + 1e-12)  # above the padding's zeros, and those of the boxes that are done
    labels = torch.zeros(padding.shape, dtype=torch.long, device=scores.device)
    images = torch.arange(len(labels), device=scores.device)
    for _ in range(graph.most_nodes):
        score, best = left.flatten(1).max(dim=1)
        box, label = best // scores.size(1), best % scores.size(1)
        labels[images, box] = torch.where(score > 0, label, labels[images, box])
        taken = left[images, :, label]
        left[images, :, label] = torch.where(overlaps[images, box], taken.clamp(max=1e-13), taken)
        left[images, box] = 0
    return padding.unpad(labels)


def surviving_boxes(scores: Tensor, boxes: Tensor, batch: Tensor, *, most: int) -> Tensor:
    """[N] which proposals to keep: in each image the `most` best, by their best class that survives per-class NMS."""
    box, label = (scores > LOWEST_SCORE).nonzero().unbind(dim=1)
    group = batch[box] * scores.size(1) + label
    kept = batched_nms(boxes[box].double(), scores[box, label].double(), group, _SUPPRESSING_IOU)
    best = scores.new_zeros(len(boxes)).scatter_reduce(0, box[kept], scores[box[kept], label[kept]], "amax")
    rank = torch.empty_like(batch).index_copy(0, order_in_groups(batch, best), rank_in_group(batch))
    return (best > 0) & (rank < most)


def among_known(logits: Tensor, correction: Tensor, known: Tensor) -> Tensor:
    """`logits` [N, classes], corrected for the `known` classes alone.

    The best of those keeps its height, so that any other name wins exactly where it would without the correction.
    """
    after, before = (part.masked_fill(~known, -1e4).amax(dim=1, keepdim=True) for part in (logits + correction, logits))
    return logits + (correction - after + before) * known
