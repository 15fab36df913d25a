"""What the charts of all reports share."""

import base64
import io

import torch
from matplotlib.figure import Figure
from matplotlib.text import Text
from torch import Tensor

from graphs.drawing.fonts import font_families, noting_missing_glyphs

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#52606d")


def png_of(figure: Figure) -> bytes:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    for text in figure.findobj(Text):
        text.set(parse_math=False, fontfamily=font_families())  # a name with dollar signs is no formula
    with noting_missing_glyphs("the tables show them"):
        figure.savefig(content := io.BytesIO(), format="png", dpi=130)
    return content.getvalue()


def data_address(png: bytes) -> str:
    """The picture as the `src` of a page that needs no other file."""
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def principal_colours(maps: Tensor) -> Tensor:
    """Feature maps [B, C, H, W] as pictures [B, H, W, 3], along the three main directions of the first map's cells."""
    cells = maps.float().cpu().permute(0, 2, 3, 1)
    cells = cells - cells[0].mean(dim=(0, 1))
    directions = torch.linalg.svd(cells[0].flatten(0, 1), full_matrices=False).Vh[:3]
    projected = cells @ directions[torch.arange(3) % len(directions)].T
    return (0.5 + projected / (4 * projected[0].std(dim=(0, 1), correction=0) + 1e-6)).clamp(0, 1)
