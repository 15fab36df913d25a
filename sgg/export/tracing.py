"""The way of a photo as one ONNX model. It is a trace of the code that `predict` runs."""

import copy
import sys
from typing import Any

import onnx
import torch
from onnx import compose
from torch import Tensor, nn

from graphs.core.records import from_records
from graphs.core.triplets import triplet_scores
from sgg.data.inputs import Inputs
from sgg.export.lowering import Lowering
from sgg.features.owl.detector import OpenDetector
from sgg.features.owl.onnx_form import traced
from sgg.features.owl.queries import COMMON_NAMES
from sgg.prediction.predictor import Predictor
from sgg.prediction.ranking import DEFAULT_TOP

OUTPUTS = {
    "objects": ("boxes", "labels", "scores"),
    "relations": ("pairs", "predicates", "predicate_scores", "triplet_scores"),
}


class AfterTower(nn.Module):
    """From the `Tower`'s hidden tokens for one photo, and the photo's width and height, to the `OUTPUTS`."""

    def __init__(self, predictor: Predictor, detector: OpenDetector) -> None:
        super().__init__()
        self.question = predictor.question(predictor.names_to_find, finds=True)
        detector.queries(self.question.names.vocabulary.objects)  # now, or the text model would join the trace
        self.common_queries = detector.queries(COMMON_NAMES)
        self.heads = detector.heads
        self.cell_layout = detector.cell_layout
        self.framing = detector.framing
        self.rows = detector.rows

        # The copy shares the detector, which holds the names' queries.
        network: Any = copy.deepcopy(predictor.network, {id(detector): detector}).eval().requires_grad_(False)
        network.pairs_per_chunk = network.patches_per_chunk = sys.maxsize  # a trace would fix the number of chunks
        self.network = network
        no_objects = from_records([{"id": "photo", "image": "photo"}])
        self.bare = Inputs.of(no_objects, torch.ones(1, 2), labels=no_objects.y)

    def forward(self, hidden: Tensor, size: Tensor) -> tuple[Tensor, ...]:
        cells, corners = self.heads(hidden)
        cell_boxes = self.cell_layout.cell_boxes(cells, corners, self.common_queries)
        maps = cells.half().float()  # rounded as in `predict`
        inputs = self.bare.with_maps(maps.permute(0, 3, 1, 2), cell_boxes.permute(0, 3, 1, 2))
        inputs.map_extent = self.framing.extent(size[None])
        with Lowering():
            beliefs = self.network.beliefs(inputs, self.question)
            probability, predicate = beliefs.predicates.max(dim=1)
            scores = triplet_scores(beliefs.scores, beliefs.pairs, probability).float()
            best = scores.argsort(descending=True, stable=True)[:DEFAULT_TOP]
        row_among_offered = self.question.names.offered.long().cumsum(0) - 1
        objects = beliefs.unit_boxes * size.repeat(2), row_among_offered[beliefs.labels], beliefs.scores
        return *objects, beliefs.pairs.T[best], predicate[best], probability[best], scores[best]

    def traced(self) -> bytes:
        """In the example, each cell has a box of its own. So the trace takes no shortcut for one object or none."""
        example = {
            "hidden": torch.zeros(1, self.rows, self.rows, self.heads.cell.in_features),
            "size": torch.tensor([self.framing.side] * 2),
        }
        return traced(self, example, {name: {0: axis} for axis, names in OUTPUTS.items() for name in names})


def onnx_model(predictor: Predictor, detector: OpenDetector) -> onnx.ModelProto:
    tower = onnx.load_from_string(detector.onnx_tower())
    rest = onnx.load_from_string(AfterTower(predictor, detector).traced())
    compose.add_prefix(tower, "tower/", rename_inputs=False, inplace=True)
    return compose.merge_models(tower, rest, [("tower/hidden", "hidden")])
