"""Instance normalisation, SNR, and the Normalization and Restitution Module (Robo-SGG, equations 6 to 14)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import group_norm
from torch_geometric.utils import segment

from graphs.core.boxes import centres
from sgg.settings.choices import Norm

_EPSILON = 1e-5


class MapNorm(nn.Module):
    """Any `--norm`, with the arguments of `normalise`. Only `snr` has weights.

    SNR (Jin et al., 2020) gives back `a ⊙ R` of the residual R, with a gate `a = σ(MLP(mean of R))` for each channel.
    """

    def __init__(self, norm: Norm, channels: int) -> None:
        super().__init__()
        self.norm, self.reads_boxes, narrow = norm, norm in ("nrm", "nrm-peak"), max(channels // 16, 1)
        self.gate = None
        if norm == "snr":
            self.gate = nn.Sequential(nn.Linear(channels, narrow), nn.ReLU(), nn.Linear(narrow, channels), nn.Sigmoid())

    def forward(self, maps: Tensor, boxes: Tensor, ptr: Tensor, extent: Tensor | None = None) -> Tensor:
        if self.gate is None:
            return normalise(maps, boxes, ptr, norm=self.norm, extent=extent)
        plain = normalise(maps, boxes, ptr, norm="in", extent=extent)
        # Normalised channels have a mean of 0, so the residual's mean is the map's.
        mean = maps.mean(dim=(2, 3)) if extent is None else (maps * _cell_shares(maps, extent)).sum(dim=(2, 3))
        return torch.addcmul(plain, self.gate(mean)[:, :, None, None], maps - plain)


def normalise(maps: Tensor, boxes: Tensor, ptr: Tensor, *, norm: Norm, extent: Tensor | None = None) -> Tensor:
    """Normalise each channel of each map, then give back a share of what that removed, around the objects.

    Args:
        maps: [B, C, H, W].
        boxes: [N, 4] in fractions of the image.
        ptr: [B + 1] where each image's boxes start.
        norm: `in` gives nothing back. `nrm` is the paper's equations as written, which give back about
            N / (H·W). `nrm-peak` measures distance in cells and gives everything back at an object's centre.
        extent: [B, 2] the share of the map's width and height that is image, not padding. By default, all of it.
    """
    if norm == "none":
        return maps
    if norm == "snr":
        raise ValueError("SNR has weights: use MapNorm")
    images, channels, height, width = maps.shape
    cells = torch.stack([maps.new_full((images,), width), maps.new_full((images,), height)], dim=1).float()
    cells = cells if extent is None else cells * extent  # [B, 2] each image's width and height, in cells
    x, y = (torch.arange(side, device=maps.device) + 0.5 for side in (width, height))  # the cells' centres
    share = None if extent is None else _cell_shares(maps, extent)
    # One group a channel is instance normalisation, in a kernel that keeps channels last.
    result = group_norm(maps, channels, eps=_EPSILON) if share is None else _masked_instance_norm(maps, share)
    if norm == "in" or not len(boxes):
        return result

    batch = torch.repeat_interleave(ptr.diff(), output_size=len(boxes))
    unit = cells[batch] if norm == "nrm" else torch.ones_like(cells[batch])  # [N, 2] a distance of 1, in cells
    centre = centres(boxes) * cells[batch]
    across, down = (
        (-((at - centre[:, axis, None]) / unit[:, axis, None]).square()).exp() for axis, at in enumerate((x, y))
    )
    attention = (down[:, :, None] * across[:, None]).flatten(1)  # [N, H·W] equation 11, which factors by axis
    if norm == "nrm":
        attention = attention if share is None else attention.masked_fill(share[batch].flatten(1) == 0, -torch.inf)
        restored = segment(attention.softmax(dim=1), ptr, "sum")
    else:
        restored = segment(attention, ptr, "max")
    return result.lerp_(
        maps.to(result.dtype), restored.view(images, 1, height, width).to(result.dtype)
    )  # + restored × R


def _cell_shares(maps: Tensor, extent: Tensor) -> Tensor:
    """[B, 1, H, W] each cell's weight in its image's statistics: 0 where its centre lies on the padding."""
    across, down = (
        torch.arange(side, device=maps.device) + 0.5 <= (side * extent[:, axis, None]).clamp(min=0.5)
        for axis, side in enumerate((maps.size(3), maps.size(2)))
    )
    own = down[:, None, :, None] & across[:, None, None]
    return own / own.sum(dim=(2, 3), keepdim=True)


def _masked_instance_norm(maps: Tensor, share: Tensor) -> Tensor:
    centred = maps - (maps * share).sum(dim=(2, 3), keepdim=True)
    return centred * ((centred.square() * share).sum(dim=(2, 3), keepdim=True) + _EPSILON).rsqrt()
