"""The losses of a one-stage model, whose queries are first matched with the true objects (Im et al., 2024)."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torchvision.ops import box_convert, generalized_box_iou

from sgg.data.targets import Losses, Targets
from sgg.devices import on_host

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
    """On the host, so that a GPU never has to report a size."""

    node: Tensor  # [M] the true objects that have a query
    query: Tensor  # [M] rows of all images' queries
    entry: Tensor  # [T] the true relations between those, as positions in the flat `Scene.predicates`
    certainty: Tensor  # [T] the product of both ends' 1 − u


def uncertainty(cost: Tensor) -> Tensor:
    return (cost - PERFECT_COST + math.log(LEAST_UNCERTAINTY / (1 - LEAST_UNCERTAINTY))).sigmoid()


@torch.no_grad()
def match_queries(scene: Scene, graph: Targets) -> Matches:
    """Hungarian matching within each image, on the host. It is the losses' one wait for the device."""
    found = scene.objects.float().softmax(dim=2), scene.boxes.float()
    probabilities, boxes, labels, true, ptr, pairs, predicates = on_host(
        *found, graph.y, graph.unit_boxes, graph.ptr, graph.edge_index, graph.predicates
    )
    queries, kinds = scene.predicates.shape[2:]
    parts = []
    for image, (start, end) in enumerate(pairwise(ptr.tolist())):
        cost = (
            L1_WEIGHT * torch.cdist(_centred(true[start:end]), _centred(boxes[image]), p=1)
            - GIOU_WEIGHT * generalized_box_iou(true[start:end], boxes[image])
            - probabilities[image].T[labels[start:end]]
        ).nan_to_num(0)  # the losses report what is not finite
        node, query = map(torch.from_numpy, linear_sum_assignment(cost))
        parts.append((node + start, query + image * queries, 1 - uncertainty(cost[node, query])))
    node, query, certainty = map(torch.cat, zip(*parts, strict=True))
    ends = torch.full_like(labels, -1).index_put((node,), torch.arange(len(node)))[pairs]
    usable = (ends >= 0).all(dim=0) & (pairs[0] != pairs[1])
    subject, target = query[ends[:, usable]]
    entry = (subject * queries + target % queries) * kinds + predicates[usable] - 1
    return Matches(node, query, entry, certainty[ends[:, usable]].prod(dim=0))


def set_losses(scene: Scene, graph: Targets) -> Losses:
    """`graph` has all true relations, and no background: the negatives are found here."""
    matches, (images, queries, columns) = match_queries(scene, graph), scene.objects.shape
    node, query, entry, certainty = (part.to(graph.y.device, non_blocking=True) for part in matches)
    labels = graph.y.new_full((images * queries,), columns - 1).index_copy(0, query, graph.y[node])
    weights = torch.where(torch.arange(columns, device=labels.device) == columns - 1, NO_OBJECT_WEIGHT, 1.0)
    found, true = scene.boxes.flatten(0, 1).index_select(0, query).float(), graph.unit_boxes[node]
    box_loss = L1_WEIGHT * (_centred(found) - _centred(true)).abs().sum() + GIOU_WEIGHT * giou_losses(found, true).sum()

    logits = scene.predicates.flatten()
    targets = torch.zeros_like(logits, dtype=torch.float).index_put_((entry,), certainty)
    is_true = torch.zeros_like(logits, dtype=torch.bool).index_fill_(0, entry, True).view_as(scene.predicates)
    chosen = _chosen(scene.predicates.detach(), is_true, labels.view(images, queries) < columns - 1, matches)
    relation_loss = binary_cross_entropy_with_logits(
        logits.index_select(0, chosen).float(), targets[chosen], reduction="sum"
    )
    connectivity_loss = binary_cross_entropy_with_logits(scene.connectivity.float(), is_true.any(dim=3).float())
    return {
        "objects": cross_entropy(scene.objects.float().flatten(0, 1), labels, weights),
        "boxes": box_loss / max(len(found), 1),
        "predicates": RELATION_WEIGHT * relation_loss / max(len(chosen), 1),
        "connectivity": CONNECTIVITY_WEIGHT * connectivity_loss,
    }


def giou_losses(found: Tensor, true: Tensor) -> Tensor:
    """Row by row, 1 − generalised IoU. torchvision's selects by masks, and waits for a GPU at each."""
    (low, high), (true_low, true_high) = found.chunk(2, dim=1), true.chunk(2, dim=1)
    shared = _area((high.minimum(true_high) - low.maximum(true_low)).relu())
    union = _area(high - low) + _area(true_high - true_low) - shared
    iou, hull = shared / (union + 1e-7), _area(high.maximum(true_high) - low.minimum(true_low))
    return 1 - (iou - (hull - union) / (hull + 1e-7))


def _area(sides: Tensor) -> Tensor:
    return sides[:, 0] * sides[:, 1]  # the gradient of `prod` asks the device for zeros


def _chosen(logits: Tensor, is_true: Tensor, is_matched: Tensor, matches: Matches) -> Tensor:
    """Flat, the true entries and each image's best false ones: between matched queries, and with an unmatched one."""
    (images, queries, _, kinds), size = logits.shape, logits[0].numel()
    true = torch.bincount(matches.entry.unique() // size, minlength=images)
    between = torch.bincount(matches.query // queries, minlength=images) ** 2 * kinds
    both = (is_matched[:, :, None] & is_matched[:, None])[..., None]
    chosen, total = is_true.flatten(1), int(true.sum())
    for excluded, available in ((is_true | ~both, between - true), (both, size - between)):
        wanted = (NEGATIVES * true).minimum(available)
        entry = logits.masked_fill(excluded, -torch.inf).flatten(1).topk(min(NEGATIVES * int(true.max()), size)).indices
        is_wanted = (torch.arange(entry.size(1)) < wanted[:, None]).to(logits.device, non_blocking=True)
        chosen, total = chosen | torch.zeros_like(chosen).scatter_(1, entry, is_wanted), total + int(wanted.sum())
    return chosen.flatten().nonzero_static(size=total, fill_value=0)[:, 0]  # only logits that are not finite fill


def _centred(boxes: Tensor) -> Tensor:
    return box_convert(boxes, "xyxy", "cxcywh")
