"""The two-stage network on an open-vocabulary detector, which names and finds the objects from the start."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from graphs.core.boxes import MIN_IOU, iou
from graphs.core.segments import best_in_groups, join, pointers
from sgg.data.inputs import Inputs, spread
from sgg.data.knowledge import Knowledge
from sgg.data.names import Names
from sgg.data.regions import Regions
from sgg.data.targets import Losses, Targets, Term
from sgg.features.owl.detector import OpenDetector
from sgg.layers.cells.detection import Detections, detect
from sgg.layers.cells.scores import CellScores
from sgg.layers.cells.token_head import TokenHead
from sgg.networks.relation_model import RelationModel
from sgg.networks.two_stage import Objects, Output, TwoStage
from sgg.settings.settings import Settings

CORRECTION_WEIGHT = 0.1  # of the loss that keeps the token head's corrections small
FINDING_WEIGHT = 4  # of the loss that teaches it to rank detections
_FINDING_MAPS = 2  # so many of a step's maps teach that ranking: it has few weights, and detecting is slow
_OBJECT_EXPONENT = 0.8  # in a triplet's score, the predicate should count for a little more than each end


class OpenTwoStage(TwoStage):
    """Its object head is the detector's own score for each name, which a `TokenHead` corrects.

    The detector's scores read the map as it is. Only the RoI heads see the map after `--norm`.
    """

    def __init__(
        self,
        settings: Settings,
        knowledge: Knowledge,
        *,
        channels: int,
        model: type[RelationModel],
        detector: OpenDetector,
    ) -> None:
        super().__init__(settings, knowledge, channels=channels, model=model, matches=True)
        self._detector = detector
        layout = detector.cell_layout
        self.token_head = TokenHead(layout, other_channels=max(channels - layout.channels, 0))

    def name_objects(self, inputs: Inputs, names: Names, cells: CellScores | None = None) -> Objects:
        """`cells` spares scoring the maps again, if the caller has done so."""
        nodes = inputs.plan.photo_nodes
        if not len(nodes):  # without a photo, the prior is all that is known
            return self.with_head(self.pool_regions(inputs, names), names.prior.expand(inputs.num_nodes, -1))

        cells = cells or self._cell_scores(inputs, names)
        match = partial(cells.matched_cells, boxes=inputs.map_boxes[nodes], map_of_box=inputs.plan.map_of_node[nodes])
        matched = match(inputs.feature_map)
        # The RoI head reads the matched cells of the normalised map. Without a norm, those are the same.
        regions = self.pool_regions(inputs, names, match if self.settings.norm != "none" else lambda _: matched)
        logits, corrections = self.token_head(matched, self._queries(names), names)

        for_losses: dict[str, Any] = {}
        if self.training:
            for_losses["corrections"] = spread(corrections, nodes, inputs.num_nodes)
            for_losses["detections"] = self._detect(inputs, names, cells.first(_FINDING_MAPS))
        return self.with_head(regions, spread(logits, nodes, inputs.num_nodes), for_losses)

    def find_objects(self, inputs: Inputs, names: Names) -> tuple[Regions, Tensor]:
        cells = self._cell_scores(inputs, names)
        found = self._detect(inputs, names, cells)
        labelled = inputs.with_nodes(
            pointers(torch.bincount(found.image, minlength=inputs.num_graphs)),
            unit_boxes=found.boxes,
            map_boxes=found.boxes * inputs.map_extent[found.image].repeat(1, 2),
            y=found.labels,
            detector_score=torch.full_like(found.logits, torch.nan),
        )
        return self.name_objects(labelled, names, cells).regions, found.logits.sigmoid() ** _OBJECT_EXPONENT

    def losses(self, output: Output, inputs: Inputs, targets: Targets) -> Losses:
        """Those of every two-stage network, and two for the token head."""
        losses = super().losses(output, inputs, targets)
        if not output.for_losses:  # no graph has a photo; all processes must still report the same terms
            zeros = torch.zeros_like(targets.is_real, dtype=torch.float)
            return losses | {"correction": Term(zeros, zeros), "finding": Term(zeros, zeros)}
        size = CORRECTION_WEIGHT * output.for_losses["corrections"].float().square().mean(dim=1)
        return losses | {
            "correction": targets.node_mean(size, inputs.has_photo[inputs.batch]),
            "finding": _finding_loss(output.for_losses["detections"], targets, classes=output.head.size(1)),
        }

    def _detect(self, inputs: Inputs, names: Names, cells: CellScores) -> Detections:
        """Detections with corrected logits. `image` counts the batch's graphs, and boxes are fractions of the photo."""
        graphs = inputs.plan.photo_graphs[: len(cells.boxes)]
        on_map = detect(cells, names, inputs.map_extent[graphs], most=self.settings.detections)
        matched = cells.matched_cells(inputs.feature_map, on_map.boxes, on_map.image)
        image = graphs[on_map.image]
        boxes = (on_map.boxes / inputs.map_extent[image].repeat(1, 2)).clamp(0, 1)
        found = on_map._replace(image=image, boxes=boxes)
        return found._replace(logits=self.token_head.rescore(found, matched, self._queries(names), names).float())

    def _cell_scores(self, inputs: Inputs, names: Names) -> CellScores:
        return CellScores.of(inputs.feature_map, inputs.cell_boxes, self._queries(names), self.token_head.layout)

    def _queries(self, names: Names) -> Tensor:
        return self._detector.queries(names.vocabulary.objects).to(names.prior.device, non_blocking=True)


def _finding_loss(found: Detections, targets: Targets, *, classes: int) -> Term:
    """Binary cross-entropy. A detection is right if it is the first to hit a true object that has a relation."""
    detection, true = join(found.image, targets.batch)  # each detection with each true object of its graph
    is_hit = (
        targets.has_relation[true]
        & (found.labels[detection] == targets.y[true])
        & (iou(found.boxes[detection], targets.unit_boxes[true]) >= MIN_IOU)
    )
    hits = detection[is_hit]
    first_hits = hits[best_in_groups(true[is_hit], -hits)]
    is_right = torch.zeros_like(found.logits).index_fill(0, first_hits, 1)

    # A fake map teaches no detection, and a dataset says nothing about the classes that it does not annotate.
    is_annotated_class = targets.known_classes.expand(-1, classes)[found.image, found.labels]
    counted = (targets.is_real[found.image] & is_annotated_class).float()
    losses = FINDING_WEIGHT * binary_cross_entropy_with_logits(found.logits, is_right, counted, reduction="none")
    zeros = torch.zeros_like(targets.is_real, dtype=torch.float)
    return Term(zeros.index_add(0, found.image, losses), zeros.index_add(0, found.image, counted))
