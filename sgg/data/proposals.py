"""Training on detected boxes: which true object each detection is, and which pairs of them are related."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from graphs.core.boxes import MIN_IOU, iou
from graphs.core.graph_set import GraphSet
from graphs.core.segments import best_in_groups, join
from graphs.core.vocabulary import UNLABELLED


def overlapping(found: GraphSet, truth: GraphSet) -> tuple[Tensor, Tensor, Tensor]:
    """The (found, true) objects of the same graphs whose boxes overlap enough, whatever their class, and their IoU."""
    guess, true = join(found.node_graph, truth.node_graph)
    overlap = iou(found.boxes[guess].double(), truth.boxes[true].double())
    enough = overlap >= MIN_IOU
    return guess[enough], true[enough], overlap[enough]


def match_proposals(truth: GraphSet, proposals: GraphSet, generator: torch.Generator) -> tuple[GraphSet, Tensor]:
    """Label the `proposals` for the same images, and give each true relation one pair of them.

    A proposal takes the class of the true box that it overlaps most, or stays `UNLABELLED`. True boxes that none
    covers join the proposals, with a score of NaN, so that every relation is still learned.

    Returns:
        Those graphs; and [2, L] all pairs that match a true relation, which are no background even if not drawn.
    """
    missed = torch.ones_like(truth.y, dtype=torch.bool).index_fill(0, overlapping(proposals, truth)[1], False)
    image, order = torch.cat([proposals.node_graph, truth.node_graph[missed]]).sort(stable=True)
    graphs = truth.with_new_objects(
        torch.bincount(image, minlength=len(truth)),
        torch.cat([proposals.boxes, truth.boxes[missed]])[order],
        score=torch.cat([proposals.score, torch.full((int(missed.sum()),), torch.nan)])[order],
    )
    found, true, overlap = overlapping(graphs, truth)
    best = best_in_groups(found, overlap)
    labels = torch.full_like(graphs.y, UNLABELLED).index_copy(0, found[best], truth.y[true[best]])

    matches = (labels[found] == truth.y[true]).nonzero()[:, 0]
    matches = matches[true[matches].argsort(stable=True)]
    relation, first = join(truth.edge_index[0], true[matches])
    row, second = join(truth.edge_index[1, relation], true[matches])
    ends, relation = matches[torch.stack([first[row], second])], relation[row]  # [2, L] rows of `found`
    distinct = found[ends[0]] != found[ends[1]]
    ends, relation = ends[:, distinct], relation[distinct]
    weight = overlap[ends].prod(dim=0)
    drawn = best_in_groups(relation, weight / torch.empty_like(weight).exponential_(generator=generator))
    return replace(graphs, y=labels).with_pairs(found[ends[:, drawn]], truth.edge_type[relation[drawn]]), found[ends]


def with_detections(graphs: GraphSet, detections: Sequence[Tensor]) -> GraphSet:
    """The same images with these [K, 5 or more] detections as unlabelled objects, in pixels, and no relations."""
    sizes, found = torch.tensor([len(rows) for rows in detections]), torch.cat(list(detections))
    scale = graphs.image_size.repeat_interleave(sizes, dim=0).repeat(1, 2)
    return graphs.with_new_objects(sizes, (found[:, :4] * scale).round(decimals=2), score=found[:, 4])
