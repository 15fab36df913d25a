"""The losses of a one-stage model, whose queries are first matched with the true objects (Im et al., 2024)."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torchvision.ops import box_convert, generalized_box_iou, generalized_box_iou_loss

from sgg.data.targets import Losses, Targets

L1_WEIGHT, GIOU_WEIGHT, RELATION_WEIGHT, CONNECTIVITY_WEIGHT = 5, 2, 15, 30
NO_OBJECT_WEIGHT = 0.1
NEGATIVES = 80  # of each of the two kinds, for every true relation
PERFECT_COST = -1 - GIOU_WEIGHT
LEAST_UNCERTAINTY = 0.01  # EGTR's α. Its 1e-14 suits a focal cost; with DETR's, nothing would be smoothed.


class Scene(NamedTuple):
    """What Q queries make of B images."""

    boxes: Tensor  # [B, Q, 4] in fractions of the image
    objects: Tensor  # [B, Q, classes + 1] logits; the last is "no object"
    predicates: Tensor  # [B, Q, Q, predicates] logits, each of its own sigmoid
    connectivity: Tensor  # [B, Q, Q] logits of "related at all"
    node_features: Tensor  # [B, Q, width]
    pair_features: Tensor  # [B, Q, Q, width]


class Matches(NamedTuple):
    node: Tensor  # [M] the true objects that have a query
    query: Tensor  # [M] within the image
    certainty: Tensor  # [M] 1 − u


def uncertainty(cost: Tensor) -> Tensor:
    return (cost - PERFECT_COST + math.log(LEAST_UNCERTAINTY / (1 - LEAST_UNCERTAINTY))).sigmoid()


@torch.no_grad()
def match_queries(scene: Scene, graph: Targets) -> Matches:
    """Hungarian matching within each image, on the host."""
    probabilities, boxes = scene.objects.float().softmax(dim=2).cpu(), scene.boxes.float().cpu()
    labels, true, ptr = graph.y.cpu(), graph.unit_boxes.cpu(), graph.ptr.tolist()
    parts = []
    for image, (start, end) in enumerate(pairwise(ptr)):
        cost = (
            L1_WEIGHT * torch.cdist(_centred(true[start:end]), _centred(boxes[image]), p=1)
            - GIOU_WEIGHT * generalized_box_iou(true[start:end], boxes[image])
            - probabilities[image].T[labels[start:end]]
        ).nan_to_num(0)  # the losses report what is not finite
        node, query = map(torch.from_numpy, linear_sum_assignment(cost))
        parts.append((node + start, query, 1 - uncertainty(cost[node, query])))
    return Matches(*(torch.cat(column).to(graph.y.device) for column in zip(*parts, strict=True)))


def set_losses(scene: Scene, graph: Targets) -> Losses:
    """`graph` has all true relations, and no background: the negatives are found here."""
    matches, (images, queries, columns) = match_queries(scene, graph), scene.objects.shape
    matched = graph.batch[matches.node], matches.query
    labels = graph.y.new_full((images, queries), columns - 1).index_put(matched, graph.y[matches.node])
    weights = torch.where(torch.arange(columns, device=labels.device) == columns - 1, NO_OBJECT_WEIGHT, 1.0)
    found, true = scene.boxes[matched].float(), graph.unit_boxes[matches.node]
    box_loss = L1_WEIGHT * (_centred(found) - _centred(true)).abs().sum()
    box_loss = box_loss + GIOU_WEIGHT * generalized_box_iou_loss(found, true, reduction="sum")

    query = torch.full_like(graph.y, -1).index_put((matches.node,), matches.query)
    certainty = graph.unit_boxes.new_zeros(len(query)).index_put((matches.node,), matches.certainty)
    usable = (query[graph.edge_index] >= 0).all(dim=0) & (graph.edge_index[0] != graph.edge_index[1])
    ends = graph.edge_index[:, usable]
    entries = graph.batch[ends[0]], *query[ends], graph.predicates[usable] - 1
    targets = torch.zeros_like(scene.predicates, dtype=torch.float).index_put_(entries, certainty[ends].prod(dim=0))
    is_true = torch.zeros_like(targets, dtype=torch.bool).index_put_(entries, usable.new_ones(()))
    chosen = is_true | _hardest_false(scene.predicates.detach(), is_true, labels < columns - 1)
    relation_loss = binary_cross_entropy_with_logits(scene.predicates[chosen].float(), targets[chosen], reduction="sum")
    connectivity_loss = binary_cross_entropy_with_logits(scene.connectivity.float(), is_true.any(dim=3).float())
    return {
        "objects": cross_entropy(scene.objects.float().flatten(0, 1), labels.flatten(), weights),
        "boxes": box_loss / max(len(found), 1),
        "predicates": RELATION_WEIGHT * relation_loss / chosen.sum().clamp(min=1),
        "connectivity": CONNECTIVITY_WEIGHT * connectivity_loss,
    }


def _hardest_false(logits: Tensor, is_true: Tensor, is_matched: Tensor) -> Tensor:
    """The best-scoring false entries of each image: between matched queries, and with an unmatched one."""
    both = (is_matched[:, :, None] & is_matched[:, None])[..., None]
    wanted = NEGATIVES * is_true.flatten(1).sum(dim=1, keepdim=True)
    chosen = torch.zeros_like(is_true).flatten(1)
    for excluded in (is_true | ~both, both):
        best, entry = logits.masked_fill(excluded, -torch.inf).flatten(1).topk(min(int(wanted.max()), chosen.size(1)))
        is_wanted = best.isfinite() & (torch.arange(best.size(1), device=best.device) < wanted)
        chosen |= torch.zeros_like(chosen).scatter_(1, entry, is_wanted)
    return chosen.view_as(is_true)


def _centred(boxes: Tensor) -> Tensor:
    return box_convert(boxes, "xyxy", "cxcywh")
