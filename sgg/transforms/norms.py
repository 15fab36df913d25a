"""Instance normalisation and the Normalization and Restitution Module (Robo-SGG, equations 6 to 14)."""

import torch
from torch import Tensor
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
    extent = maps.new_ones(images, 2) if extent is None else extent
    grid = torch.cartesian_prod(torch.arange(height, device=maps.device), torch.arange(width, device=maps.device))
    grid = grid.flip(1) + 0.5  # [H·W, 2] cell centres as x, y
    size = torch.stack([extent[:, 0] * width, extent[:, 1] * height], dim=1)[:, None]  # [B, 1, 2] images, in cells
    own = (grid <= size.clamp(min=0.5)).all(dim=2)  # [B, H·W]

    with torch.autocast(maps.device.type, enabled=False):
        cells = maps.permute(0, 2, 3, 1).reshape(images, -1, channels).float()
        share = (own / own.sum(dim=1, keepdim=True))[:, None]  # [B, 1, H·W]
        centred = cells - share @ cells
        result = centred * (share @ centred.square() + _EPSILON).rsqrt()
    if norm != "in" and len(boxes):
        batch = torch.repeat_interleave(ptr.diff(), output_size=len(boxes))
        offset = grid / size[batch] - centres(boxes)[:, None]  # [N, H·W, 2] in fractions of the image
        if norm == "nrm":
            closeness = (-offset.square().sum(dim=2)).exp()
            restored = segment(closeness.masked_fill(~own[batch], -torch.inf).softmax(dim=1), ptr, "sum")
        else:
            restored = segment((-(offset * size[batch]).square().sum(dim=2)).exp(), ptr, "max")
        result = result.lerp(cells, restored[:, :, None])  # normalised + restored × (map − normalised)
    return result.view(images, height, width, channels).permute(0, 3, 1, 2)
