"""How far to trust the detector's names in a photo that may be damaged."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from sgg.data.inputs import Inputs
from sgg.data.names import Names
from sgg.layers.fast import Linear, linear
from sgg.layers.naming import among_known
from sgg.layers.token_head import level_of, name_directions

_SIGNS_PACE, _CELLS_PACE, _SCENE_PACE = 2, 0.5, 1.3  # the fewer a part's weights, the faster it may learn


class Gate(nn.Module):
    """Where the pixels are poor, it turns from a box's own cell to the whole photo and to how common each name is.

    It starts without effect, and learns from degraded copies of the training photos.

    Args:
        width: Of the detector's embeddings.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.signs, self.cells = Linear(3, 2), Linear(2 * width, 2, bias=False)
        self.scene = Linear(width, width, bias=False)
        for weight in self.parameters():
            nn.init.zeros_(weight)

    def forward(
        self, logits: Tensor, matched: Tensor, inputs: Inputs, queries: Tensor, names: Names
    ) -> tuple[Tensor, Tensor]:
        """Of pictured boxes with these `matched` cells: their `logits` [N, classes] changed, and the scene's part."""
        width, image = queries.size(1), inputs.plan.map_of_node[inputs.plan.pictured_nodes]
        own, scene = normalize(matched[:, :width]), normalize(inputs.feature_map[:, :width].mean(dim=(2, 3)))
        known = logits.detach().masked_fill(~names.pictured, -1e4)  # a user's further names must change nothing
        best = known.amax(dim=1).clamp(min=-30)
        level, sureness = level_of(inputs.tokens[:, 4].flatten(1))[image], known.softmax(dim=1).amax(dim=1)
        signs = torch.stack([level + 3, best / 2 + 3, 3 * sureness - 1.5], dim=1)  # each of about unit size
        gates = _SIGNS_PACE * self.signs(signs) + _CELLS_PACE * self.cells(torch.cat([own, scene[image]], dim=1))
        sharpness, commonness = gates.float().tanh().split(1, dim=1)
        by_scene = linear(_SCENE_PACE * self.scene(scene), name_directions(queries, names)).float()[image]
        change = (sharpness.exp() - 1) * (logits - best[:, None]) + commonness * names.prior + by_scene
        return among_known(logits, change, names.pictured & names.offered), by_scene
