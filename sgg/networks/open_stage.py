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
from sgg.features.open_detector import OpenDetector
from sgg.layers.token_head import Found, Scan, TokenHead, detect
from sgg.networks.relation_model import RelationModel
from sgg.networks.two_stage import Output, TwoStage
from sgg.settings.settings import Settings

CORRECTION_WEIGHT, FINDING_WEIGHT = 0.1, 4
_FINDING_MAPS = 2  # of a step's maps, so many teach the ranking of detections: it has few weights
_OBJECT_EXPONENT = 0.8  # in a triplet's score, the predicate should count for a little more than each end


class OpenTwoStage(TwoStage):
    """The detector's own scores read the map as it is. Only what is learned from the regions sees the norm."""

    def __init__(
        self,
        settings: Settings,
        knowledge: Knowledge,
        *,
        channels: int,
        model: type[RelationModel],
        reader: OpenDetector,
    ) -> None:
        super().__init__(settings, knowledge, channels=channels, model=model, matches=True)
        self._reader, self.token_head = reader, TokenHead(reader.width, max(channels - reader.width - 2, 0))

    def objects(self, inputs: Inputs, names: Names, scan: Scan | None = None) -> tuple[Regions, Tensor, dict[str, Any]]:
        rows = inputs.plan.pictured_nodes
        if not len(rows):
            return *self.with_head(self.regions_of(inputs, names), names.prior.expand(inputs.num_nodes, -1)), {}
        queries = self._queries(names)
        scan = scan or Scan.of(inputs.feature_map, inputs.tokens, queries)
        match = partial(scan.matched, boxes=inputs.map_boxes[rows], image=inputs.plan.map_of_node[rows])
        matched = match(inputs.feature_map)
        graph = self.regions_of(inputs, names, match if self.settings.norm != "none" else lambda _: matched)
        logits, by_name = self.token_head(matched[:, : self._channels], queries, names)
        inner = (
            {
                "by_name": spread(by_name, rows, inputs.num_nodes),
                "found": self._detected(inputs, names, scan.first(_FINDING_MAPS)),
            }
            if self.training
            else {}
        )
        return *self.with_head(graph, spread(logits, rows, inputs.num_nodes)), inner

    def found(self, inputs: Inputs, names: Names) -> tuple[Regions, Tensor]:
        scan = Scan.of(inputs.feature_map, inputs.tokens, self._queries(names))
        image, boxes, labels, logits = self._detected(inputs, names, scan)
        nodes = {"unit_boxes": boxes, "map_boxes": boxes * inputs.map_extent[image].repeat(1, 2), "y": labels}
        ptr = pointers(torch.bincount(image, minlength=inputs.num_graphs))
        labelled = inputs.with_nodes(ptr, **nodes, detector_score=torch.full_like(logits, torch.nan))
        return self.objects(labelled, names, scan)[0], logits.sigmoid() ** _OBJECT_EXPONENT

    def losses(self, output: Output, inputs: Inputs, targets: Targets) -> Losses:
        """Also: a detection is right if it is the first to hit an object that has a relation."""
        losses, nothing = super().losses(output, inputs, targets), torch.zeros_like(targets.is_real, dtype=torch.float)
        if not output.inner:
            return losses | dict.fromkeys(("correction", "finding"), Term(nothing, nothing))
        found: Found = output.inner["found"]
        row, true = join(found.image, targets.batch)
        hits = (
            targets.related[true]
            & (found.labels[row] == targets.y[true])
            & (iou(found.boxes[row], targets.unit_boxes[true]) >= MIN_IOU)
        )
        is_right = torch.zeros_like(found.logits).index_fill(0, row[hits][best_in_groups(true[hits], -row[hits])], 1)
        counted = (
            targets.is_real[found.image]
            & targets.known_classes.expand(-1, output.head.size(1))[found.image, found.labels]
        ).float()
        finding = FINDING_WEIGHT * binary_cross_entropy_with_logits(found.logits, is_right, counted, reduction="none")
        size = CORRECTION_WEIGHT * output.inner["by_name"].float().square().mean(dim=1)
        return losses | {
            "correction": targets.node_mean(size, inputs.has_photo[inputs.batch]),
            "finding": Term(*(nothing.index_add(0, found.image, part) for part in (finding, counted))),
        }

    @property
    def _channels(self) -> int:
        """Those that the head reads: without a training photo, the detector's alone."""
        return self.token_head.naming.in_features + 2

    def _detected(self, inputs: Inputs, names: Names, scan: Scan) -> Found:
        """With the batch's graphs as their `image`, boxes in fractions of that, and corrected logits."""
        graphs = inputs.plan.pictured_graphs[: len(scan.boxes)]
        found = detect(scan, names, inputs.map_extent[graphs], most=self.settings.detections)
        boxes = (found.boxes / inputs.map_extent[graphs[found.image]].repeat(1, 2)).clamp(0, 1)
        matched = scan.matched(inputs.feature_map, found.boxes, found.image)[:, : self._channels]
        logits = self.token_head.rescored(found, matched, boxes, self._queries(names), names)
        return Found(graphs[found.image], boxes, found.labels, logits.float())

    def _queries(self, names: Names) -> Tensor:
        return self._reader.queries(names.vocabulary.objects).to(names.prior.device, non_blocking=True)
