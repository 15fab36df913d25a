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
from sgg.features.onnx_form import traced
from sgg.features.open_detector import COMMON_NAMES, OpenDetector, tokens_of
from sgg.networks.interface import Question
from sgg.prediction.predictor import Predictor
from sgg.prediction.ranking import DEFAULT_TOP

OUTPUTS = {
    "objects": ("boxes", "labels", "scores"),
    "relations": ("pairs", "predicates", "predicate_scores", "triplet_scores"),
}


class AfterTower(nn.Module):
    """From what the `Tower` makes of one photo, and the photo's width and height, to the `OUTPUTS`."""

    def __init__(self, predictor: Predictor, reader: OpenDetector) -> None:
        super().__init__()
        names = predictor.names_to_find
        reader.queries(names.vocabulary.objects)  # now, or the text model would join the trace
        network: Any = copy.deepcopy(predictor.network).eval().requires_grad_(False)
        network.pairs_per_chunk = network.patches_per_chunk = sys.maxsize  # a trace would fix the number of chunks
        self.network, self.framing, self.common = network, reader.framing, reader.queries(COMMON_NAMES)
        self.question = Question(names, predictor._log_weights, finds=True, debias=predictor.debias)
        bare = from_records([{"id": "photo", "image": "photo"}])
        self.bare = Inputs.of(bare, torch.ones(1, 2), labels=bare.y)

    def forward(self, cells: Tensor, corners: Tensor, size: Tensor) -> tuple[Tensor, ...]:
        tokens = tokens_of(cells, corners, self.common)
        inputs = self.bare.with_maps(cells.half().float().permute(0, 3, 1, 2), tokens.permute(0, 3, 1, 2))
        inputs.map_extent = self.framing.extent(size[None])
        with Lowering():
            beliefs = self.network.beliefs(inputs, self.question)
            probability, predicate = beliefs.predicates.max(dim=1)
            scores = triplet_scores(beliefs.scores, beliefs.pairs, probability).float()
            best = scores.argsort(descending=True, stable=True)[:DEFAULT_TOP]
        labels = (self.question.names.offered.long().cumsum(0) - 1)[beliefs.labels]  # rows of the offered classes
        objects = beliefs.unit_boxes * size.repeat(2), labels, beliefs.scores
        return *objects, beliefs.pairs.T[best], predicate[best], probability[best], scores[best]

    def traced(self, rows: int) -> bytes:
        """For maps of `rows` × `rows` cells. Its example has many objects, so it takes no shortcut for one or none."""
        starts = torch.cartesian_prod(*[torch.arange(rows)] * 2).view(1, rows, rows, 2)
        example = {
            "cells": torch.ones(1, rows, rows, self.common.size(1) + 2),
            "corners": torch.cat([starts, starts + 1], dim=3) / rows,
            "size": torch.tensor([self.framing.side] * 2),
        }
        return traced(self, example, {name: {0: axis} for axis, names in OUTPUTS.items() for name in names})


def onnx_model(predictor: Predictor, reader: OpenDetector) -> onnx.ModelProto:
    rest, tower = map(onnx.load_from_string, (AfterTower(predictor, reader).traced(reader.rows), reader.onnx_tower()))
    compose.add_prefix(tower, "tower/", rename_inputs=False, inplace=True)
    return compose.merge_models(tower, rest, [("tower/cells", "cells"), ("tower/boxes", "corners")])
