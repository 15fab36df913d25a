"""From object logits to labels, and the two passes of non-maximum suppression (NMS) that detected boxes need."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from graphs.core.boxes import iou
from graphs.core.padding import Padding
from graphs.core.segments import order_in_groups, rank_in_group
from graphs.core.vocabulary import UNLABELLED
from sgg.data.regions import Regions
from sgg.data.targets import IMPOSSIBLE

LOWEST_SCORE = 0.01  # a box is no candidate for a class in which it scores no higher

_SUPPRESSING_IOU = 0.3  # above this overlap, the better of two boxes suppresses the other within a class
_RENAMING_IOU = 0.5  # from this overlap on, two boxes that were kept get different labels

# `distinct_labels` marks padding and finished boxes with 0. It keeps all other scores above that, and a label that
# an overlapping box has taken below every label that is still free.
_FREE_LABEL_FLOOR = 1e-12
_TAKEN_LABEL_SCORE = 1e-13


def chosen_labels(given: Tensor, logits: Tensor) -> Tensor:
    """The label that the task gives, or else the class with the highest logit."""
    return torch.where(given == UNLABELLED, logits.argmax(dim=-1), given)


def label_probabilities(given: Tensor, logits: Tensor) -> Tensor:
    """`[N, classes]` rows that are one-hot where the task gives the label, and the softmax of `logits` elsewhere."""
    one_hot = given[:, None] == torch.arange(logits.size(1), device=logits.device)
    return torch.where(given[:, None] == UNLABELLED, logits.float().softmax(dim=1), one_hot)


def final_labels(graph: Regions, logits: Tensor) -> Tensor:
    """The labels `[N]` under which a model classifies pairs, given its object `logits [N, classes]`, in any task."""
    naming = graph.naming
    if naming.fixed is not None:  # the counterfactual pass of TDE keeps the labels of the real pass
        return naming.fixed
    if naming.objectness is None:  # the boxes were given
        return chosen_labels(graph.y, logits)

    # The boxes are a detector's. The model and then the network ask for their labels, so the answer is remembered.
    if naming.last is not None:
        last_logits, last_labels = naming.last
        if last_logits is logits:
            return last_labels
    scores = logits.float().softmax(dim=1) * naming.objectness[:, None]
    labels = distinct_labels(scores, graph)
    naming.last = (logits, labels)
    return labels


def distinct_labels(scores: Tensor, graph: Regions) -> Tensor:
    """Label the boxes one by one, the surest first, so that boxes which overlap get different labels.

    Each round labels one box of every image. A box repeats the label of one that it overlaps only if no other is left.

    Shapes:
        - input: `scores [N, classes]`
        - output: `[N]`
    """
    padding = Padding(graph)
    num_classes = scores.size(1)
    overlaps = padding.pairs(graph.unit_boxes, iou) >= _RENAMING_IOU  # [images, most_nodes, most_nodes]
    remaining = padding.pad(scores + _FREE_LABEL_FLOOR)  # [images, most_nodes, classes]
    labels = torch.zeros(padding.shape, dtype=torch.long, device=scores.device)  # [images, most_nodes]
    images = torch.arange(len(labels), device=scores.device)

    for _ in range(graph.most_nodes):
        best_score, best_cell = remaining.flatten(1).max(dim=1)  # [images]
        box = best_cell // num_classes
        label = best_cell % num_classes
        has_box_left = best_score > 0
        labels[images, box] = torch.where(has_box_left, label, labels[images, box])

        scores_for_label = remaining[images, :, label]  # [images, most_nodes]
        lowered = scores_for_label.clamp(max=_TAKEN_LABEL_SCORE)
        remaining[images, :, label] = torch.where(overlaps[images, box], lowered, scores_for_label)
        remaining[images, box] = 0
    return padding.unpad(labels)


def surviving_boxes(scores: Tensor, boxes: Tensor, batch: Tensor, *, most: int) -> Tensor:
    """Choose which of a detector's proposals to keep.

    NMS runs within each class of each image. A box then has the score of its best class that survived, and each
    image keeps its `most` best boxes.

    Shapes:
        - input: `scores [N, classes]`, `boxes [N, 4]`, `batch [N]` with each box's image
        - output: `[N]`, true for the boxes to keep
    """
    box, label = (scores > LOWEST_SCORE).nonzero().unbind(dim=1)  # [candidates]
    candidate_scores = scores[box, label]
    image_and_class = batch[box] * scores.size(1) + label
    survivors = batched_nms(boxes[box].double(), candidate_scores.double(), image_and_class, _SUPPRESSING_IOU)

    best_scores = scores.new_zeros(len(boxes)).scatter_reduce(0, box[survivors], candidate_scores[survivors], "amax")
    best_first = order_in_groups(batch, best_scores)
    rank_in_image = torch.empty_like(batch).index_copy(0, best_first, rank_in_group(batch))
    return (best_scores > 0) & (rank_in_image < most)


def among_known(logits: Tensor, correction: Tensor, known: Tensor) -> Tensor:
    """Add a learned `correction` to the logits of the `known` classes, without changing how other classes fare.

    The corrected logits are shifted so that the best known class is as high as the best one was before. Any other
    class therefore wins exactly where it would win without the correction.

    Shapes:
        - input: `logits [N, classes]`, `correction [N, classes]`, the mask `known [classes]`
        - output: `[N, classes]`
    """
    best_after = (logits + correction).masked_fill(~known, IMPOSSIBLE).amax(dim=1, keepdim=True)
    best_before = logits.masked_fill(~known, IMPOSSIBLE).amax(dim=1, keepdim=True)
    return logits + (correction - best_after + best_before) * known
