"""Fit the four numbers of a detection's score again, and print them beside those in sgg/layers/cells/detection.py.

python experiments/detection_score.py DATASET [--run RUN]

It is a logistic regression of "is an annotated object" on the candidates of the dataset's training photos.
"""

from pathlib import Path

import torch
import typer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from torch import Tensor
from torchvision.ops import box_iou

import sgg
from graphs import GraphSet, load_dataset
from graphs.core.boxes import MIN_IOU
from graphs.images.reading import with_image_sizes
from graphs.support.console import print_table, progress
from sgg.features.photos import photos_of
from sgg.layers.cells import detection
from sgg.layers.cells.scores import CellScores

CANDIDATES = 256  # as many as a run with 64 detections scores


def candidates_of(run: sgg.Run, graph: GraphSet) -> detection.Candidates:
    """Those of one graph's photo, with their boxes in pixels."""
    predictor = run.predictor
    detector = predictor.encoder.open_detector
    assert detector is not None
    encoded = predictor.source(photos_of(graph))
    queries = detector.queries(predictor.names.vocabulary.objects)
    cells = CellScores.of(encoded.maps, encoded.cell_boxes, queries, detector.cell_layout)
    extent = predictor.encoder.extent(graph.image_size)
    (found,) = detection.candidates(cells, predictor.names, extent, most=CANDIDATES)
    return found._replace(boxes=found.boxes * (graph.image_size / extent).repeat(1, 2))


def are_annotated(found: detection.Candidates, graph: GraphSet) -> Tensor:
    """[K] whether a candidate is the best one that hits some true object."""
    hits = (box_iou(found.boxes, graph.boxes) >= MIN_IOU) & (found.labels[:, None] == graph.y)  # [K, N]
    return (hits & (hits.cumsum(dim=0) == 1)).any(dim=1)


def main(dataset: Path, run: str = "starter") -> None:
    loaded = sgg.load(run, device="cpu")
    graphs = with_image_sizes(load_dataset(dataset).require_split("train")).in_vocabulary(loaded.vocabulary)
    terms = []
    targets = []
    for row in progress(range(len(graphs)), "Detecting"):
        graph = graphs.select([row])
        found = candidates_of(loaded, graph)
        terms.append(torch.stack([found.logits, found.level.expand_as(found.logits), found.rank], dim=1))
        targets.append(are_annotated(found, graph))

    x = torch.cat(terms).numpy()
    y = torch.cat(targets).numpy()
    regression = LogisticRegression().fit(x, y)
    weights = {
        "in the source": [detection.LOGIT_WEIGHT, detection.LEVEL_WEIGHT, detection.RANK_WEIGHT, detection.OFFSET],
        "fitted": [*regression.coef_[0].tolist(), regression.intercept_.item()],
    }
    rows = []
    for name, values in weights.items():
        precision = 100 * average_precision_score(y, x @ values[:3])
        rows.append([name, *(f"{value:.2f}" for value in values), precision])
    print_table(["", "logit", "level", "rank", "offset", "average precision"], rows)


if __name__ == "__main__":
    typer.run(main)
