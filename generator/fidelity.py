"""How like real ones generated features and predicted boxes are (Knyazev et al., 2021, Tables 3 and 9)."""

from dataclasses import replace

import torch
from torch import Tensor

from generator.box_predictor import BoxPredictor
from graphs.core.boxes import MIN_IOU, iou
from graphs.core.graph_set import GraphSet
from graphs.core.segments import best_in_groups, pointers

MEASURES = ("precision", "recall", "density", "coverage")
NEIGHBOURS = 5
BOX_SOURCES = ("same_class", "wrong_label", "predicted")


def manifold_scores(reference: Tensor, samples: Tensor, *, neighbours: int = NEIGHBOURS) -> dict[str, float | None]:
    """Precision and recall (Kynkäänniemi et al., 2019), density and coverage (Naeem et al., 2020), as fractions.

    Each row of `reference` [R, D] and `samples` [S, D] has a ball that reaches its own set's `neighbours`-th nearest.
    """
    if min(len(reference), len(samples)) <= neighbours:
        return dict.fromkeys(MEASURES)
    reference, samples = reference.double(), samples.double()
    radii = [torch.cdist(rows, rows).kthvalue(neighbours + 1).values for rows in (reference, samples)]
    distance = torch.cdist(reference, samples)
    in_real_ball = distance < radii[0][:, None]
    scores = in_real_ball.any(dim=0), (distance < radii[1]).any(dim=1), in_real_ball.sum(dim=0).double() / neighbours
    return {
        name: values.double().mean().item()
        for name, values in zip(MEASURES, (*scores, in_real_ball.any(dim=1)), strict=True)
    }


def frechet_distance(first: Tensor, second: Tensor) -> float:
    """Between the Gaussians that fit two sets of rows. It is the square of the metric, as in FID."""
    first, second = first.double(), second.double()
    spreads = first.T.cov(), second.T.cov()
    shared = torch.linalg.eigvals(spreads[0] @ spreads[1]).real.clamp(min=0).sqrt().sum()
    return float((first.mean(dim=0) - second.mean(dim=0)).square().sum() + sum(map(torch.trace, spreads)) - 2 * shared)


@torch.no_grad()
def box_scores(
    predictor: BoxPredictor, training: GraphSet, graphs: GraphSet, *, rounds: int = 10, seed: int = 0
) -> dict[str, dict[str, float] | None]:
    """For random objects of `graphs`, the Fréchet distance to the true boxes and the percentage with IoU ≥ 0.5.

    Of a random training box of the `same_class`, the prediction under a `wrong_label`, and the `predicted` box.
    """
    generator = torch.Generator().manual_seed(seed)
    by_class, counts = training.y.argsort(), torch.bincount(training.y, minlength=len(training.vocabulary.objects))
    graphs = graphs.with_objects(counts[graphs.y] > 0)
    if not len(graphs.y):
        return dict.fromkeys(BOX_SOURCES)
    columns = []
    for _ in range(rounds):
        hidden = best_in_groups(graphs.node_graph, torch.rand(len(graphs.y), generator=generator))
        labels, draws = graphs.y[hidden], torch.randint(2**31, hidden.shape, generator=generator)
        relabelled = replace(graphs, y=graphs.y.index_copy(0, hidden, draws % len(counts)))
        same_class = training.unit_boxes[by_class[pointers(counts)[labels] + draws % counts[labels]]]
        columns.append(
            [graphs.unit_boxes[hidden], same_class, predictor(relabelled, hidden), predictor(graphs, hidden)]
        )
    true, *found = (torch.cat(column).clamp(0, 1) for column in zip(*columns, strict=True))
    return {
        name: {
            "frechet": frechet_distance(boxes, true),
            "iou": 100 * (iou(boxes, true) >= MIN_IOU).double().mean().item(),
        }
        for name, boxes in zip(BOX_SOURCES, found, strict=True)
    }
