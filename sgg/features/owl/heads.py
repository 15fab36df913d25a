"""The two heads of an open-vocabulary detector (Minderer et al., 2022), and the layout of what they give."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import elu
from torchvision.ops import box_convert

from sgg.fast import Linear


class Heads(nn.Module):
    """Turns each hidden token h of the tower into a cell of the map and a box. It is small enough to train on a CPU.

        cell = W h + b                     (see `CellLayout`)
        box = sigmoid(MLP(h) + box_bias)   (centre and size; without the MLP, this is the token's own patch)

    Args:
        weights: Its `state_dict`, as `weights_of` takes it from a pretrained detector.

    Shapes:
        - input: `hidden [B, H, W, width]`
        - output: `cells [B, H, W, channels]`, and `corners [B, H, W, 4]` in fractions of the map
    """

    box_bias: Tensor

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        channels, width = weights["cell.weight"].shape
        with torch.device("meta"):  # draws no random numbers for weights that are about to be replaced
            self.cell = Linear(width, channels)
            self.box = nn.Sequential(Linear(width, width), nn.GELU(), Linear(width, width), nn.GELU(), Linear(width, 4))
            self.register_buffer("box_bias", torch.empty(weights["box_bias"].shape))
        self.load_state_dict({name: tensor.clone() for name, tensor in weights.items()}, assign=True)

    @staticmethod
    def weights_of(network: Any, rows: int) -> dict[str, Tensor]:
        """Take the heads' weights from a detector of transformers, for maps of `rows` × `rows` cells."""
        of_cell = (network.class_head.dense0, network.class_head.logit_shift, network.class_head.logit_scale)
        of_box = {"box.0": network.box_head.dense0, "box.2": network.box_head.dense1, "box.4": network.box_head.dense2}
        weights = {"box_bias": network.compute_box_bias(rows, rows).view(rows, rows, 4)}
        for part in ("weight", "bias"):
            weights[f"cell.{part}"] = torch.cat([getattr(layer, part) for layer in of_cell])
            weights |= {f"{name}.{part}": getattr(layer, part) for name, layer in of_box.items()}
        return {name: tensor.detach().cpu() for name, tensor in weights.items()}

    def forward(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        tokens = hidden.float().flatten(0, 2)  # [B × H × W, width]
        with torch.autocast(hidden.device.type, enabled=False):  # in bf16, boxes would be off by pixels
            cells = self.cell(tokens).view(*hidden.shape[:3], -1)
            offsets = self.box(tokens).view(*hidden.shape[:3], 4)
        boxes = (offsets + self.box_bias).sigmoid()
        return cells, box_convert(boxes, "cxcywh", "xyxy")


@dataclass(frozen=True)
class CellLayout:
    """How to read a cell of the map. No other code knows which channel is which.

    A cell starts with the class head's output: an embedding e of `width` numbers, a shift and a scale. The channels
    of another backbone may follow. The logit of a name whose query is the unit vector q is

        (cos(e, q) + shift) · (elu(scale) + 1)

    The class head is linear, so a weighted mean of cells is the cell of that mean of hidden tokens.
    """

    width: int

    @property
    def channels(self) -> int:
        """How many of a map's channels are the detector's."""
        return self.width + 2

    def embedding(self, cells: Tensor) -> Tensor:
        """[..., width] of cells [..., C]."""
        return cells[..., : self.width]

    def other_channels(self, cells: Tensor) -> Tensor:
        """[..., C − channels] what another backbone has added, which may be nothing."""
        return cells[..., self.channels :]

    def name_logits(self, cells: Tensor, queries: Tensor, *, exact: bool = True) -> Tensor:
        """Score cells [..., C] for the unit `queries` [names, width], which gives [..., names].

        Args:
            exact: Compute in float32 even under autocast. The scale multiplies any rounding error by about 12.
        """
        embedding, shift, scale = cells[..., : self.channels].float().split([self.width, 1, 1], dim=-1)
        with torch.autocast(cells.device.type, enabled=False) if exact else nullcontext():
            cosine = (embedding @ queries.T).float() / embedding.norm(dim=-1, keepdim=True).clamp(min=1e-6)
            return (cosine + shift) * (elu(scale) + 1)

    def cell_boxes(self, cells: Tensor, corners: Tensor, common_queries: Tensor) -> Tensor:
        """[B, H, W, 5] each cell's box, and its salience: its best logit among the queries of `COMMON_NAMES`."""
        salience = self.name_logits(cells, common_queries).amax(dim=3, keepdim=True)
        return torch.cat([corners.clamp(0, 1), salience], dim=3)
