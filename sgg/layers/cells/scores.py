"""The detector's own scores for each cell of its map, and the cells that stand for a given box."""

from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import embedding_bag

from graphs.core.boxes import iou
from sgg.features.owl.heads import CellLayout

MATCHED_CELLS = 4
_LEVEL_CELLS = 32
# The weights of a cell's fit to a box. A tenth less IoU costs about as much as 0.8 less salience.
_OVERLAP_WEIGHT = 12
_SALIENCE_WEIGHT = 1.5
_LEAST_IOU = 1e-4  # keeps the logarithm finite


class CellScores(NamedTuple):
    """What the detector says of P maps, each of T = H × W cells. Every cell predicts one box."""

    boxes: Tensor  # [P, T, 4] in fractions of the map
    logits: Tensor  # [P, T, classes]
    salience: Tensor  # [P, T] how likely the cell shows any thing: its best logit, among the classes and common names

    @classmethod
    def of(cls, maps: Tensor, cell_boxes: Tensor, queries: Tensor, layout: CellLayout) -> "CellScores":
        """Score the encoder's `maps` [P, C, H, W] and `cell_boxes` [P, 5, H, W] for the `queries` [classes, D]."""
        cells = maps.flatten(2).mT  # [P, T, C]
        boxes, common_salience = cell_boxes.flatten(2).mT.split([4, 1], dim=2)
        logits = layout.name_logits(cells, queries, exact=False)  # in training, bf16 is good enough for all cells
        return cls(boxes, logits, logits.amax(dim=2).maximum(common_salience[..., 0]))

    def first(self, maps: int) -> "CellScores":
        """The scores of the first `maps` maps."""
        return CellScores(self.boxes[:maps], self.logits[:maps], self.salience[:maps])

    def levels(self) -> Tensor:
        """[P] the mean salience of each map's most salient cells. All of a photo's logits rise and fall with it."""
        return self.salience.topk(min(_LEVEL_CELLS, self.salience.size(1))).values.mean(dim=1)

    def matched_cells(self, maps: Tensor, boxes: Tensor, map_of_box: Tensor) -> Tensor:
        """For each box, the weighted mean of the few cells that predict it best.

        The detector puts all that it knows of an object into the cell that predicts its box. Pooling over all cells
        under the box would drown that one. So the `MATCHED_CELLS` cells c with the best fit are taken:

            fit(c) = 12 · log IoU(box, box of c) + 1.5 · salience(c)
            result = Σ softmax(fit)(c) · cell c

        Shapes:
            - input: `maps [P, C, H, W]`, `boxes [N, 4]` in fractions of the map, `map_of_box [N]`
            - output: `[N, C]`
        """
        best_cells, weights = self.matches(boxes, map_of_box)
        all_cells = maps.permute(0, 2, 3, 1).reshape(-1, maps.size(1)).float()  # [P × T, C]
        rows = best_cells + self.boxes.size(1) * map_of_box[:, None]
        return embedding_bag(rows, all_cells, per_sample_weights=weights, mode="sum")

    def matches(self, boxes: Tensor, map_of_box: Tensor) -> tuple[Tensor, Tensor]:
        """For `matched_cells`: [N, MATCHED_CELLS] each box's best cells within its map, and their weights."""
        # [N, T, 4] with each coordinate in one block of memory, which makes the IoU several times faster.
        candidates = self.boxes.permute(2, 0, 1).contiguous()[:, map_of_box].permute(1, 2, 0)
        overlap = iou(boxes[:, None], candidates)  # [N, T]
        fit = _OVERLAP_WEIGHT * (overlap + _LEAST_IOU).log() + _SALIENCE_WEIGHT * self.salience[map_of_box]
        best_fit, best_cells = fit.topk(min(MATCHED_CELLS, self.boxes.size(1)))
        return best_cells, best_fit.softmax(dim=1)
