"""Instance normalisation and the Normalization and Restitution Module (Robo-SGG, equations 6 to 14)."""

import torch
from torch import Tensor
from torch.nn.functional import group_norm
from torch_geometric.utils import segment

from graphs.boxes import centres
from sgg.choices import Norm

_EPSILON = 1e-5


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
    images, channels, height, width = maps.shape
    cells = torch.stack([maps.new_full((images,), width), maps.new_full((images,), height)], dim=1).float()
    cells = cells if extent is None else cells * extent  # [B, 2] each image's width and height, in cells
    x, y = (torch.arange(side, device=maps.device) + 0.5 for side in (width, height))  # the cells' centres
    own = None
    if extent is not None:
        own = (y <= cells[:, 1:].clamp(min=0.5))[:, :, None] & (x <= cells[:, :1].clamp(min=0.5))[:, None]  # [B, H, W]
    # One group a channel is instance normalisation, in a kernel that keeps channels last.
    result = group_norm(maps, channels, eps=_EPSILON) if own is None else _masked_instance_norm(maps, own)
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
        attention = attention if own is None else attention.masked_fill(~own[batch].flatten(1), -torch.inf)
        restored = segment(attention.softmax(dim=1), ptr, "sum")
    else:
        restored = segment(attention, ptr, "max")
    return result.lerp_(
        maps.to(result.dtype), restored.view(images, 1, height, width).to(result.dtype)
    )  # + restored × R


def _masked_instance_norm(maps: Tensor, own: Tensor) -> Tensor:
    share = (own / own.sum(dim=(1, 2), keepdim=True))[:, None]
    centred = maps - (maps * share).sum(dim=(2, 3), keepdim=True)
    return centred * ((centred.square() * share).sum(dim=(2, 3), keepdim=True) + _EPSILON).rsqrt()
