"""Fingerprints as the tensors of a run's fingerprints.safetensors.

There are P photos with S spots in all, and A annotated graphs with N objects in all.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from graphs.datasets.fingerprints.annotations import COARSE_STEPS, STEPS, Annotation
from graphs.datasets.fingerprints.photos import CELLS, FINE_SIDE, MEANS, StoredPhoto
from graphs.errors import InputError

Arrays = dict[str, NDArray]


class _Form(NamedTuple):
    dtype: torch.dtype
    row_shape: tuple[int, ...] = ()


_IN_ALL_FORMATS = {
    "photos": _Form(torch.uint8, (MEANS + CELLS,)),  # [P, ...]
    "names": _Form(torch.int64),  # [A]
    "has_photo": _Form(torch.bool),  # [A]
    "slack": _Form(torch.uint8),  # [A]
    "sizes": _Form(torch.int32),  # [A] how many objects each graph has
}
_UNTIL_FORMAT_3 = {"boxes": _Form(torch.uint8, (4,))}  # [N, 4] the layouts, in coarse steps
_FROM_FORMAT_4 = {
    "spot_counts": _Form(torch.int32),  # [P]
    "spots": _Form(torch.uint8, (3,)),  # [S, 3]
    "layouts": _Form(torch.uint16, (4,)),  # [N, 4]
    "extents": _Form(torch.float32, (2,)),  # [A, 2]
    "image_sizes": _Form(torch.int32, (2,)),  # [A, 2]
    "is_complete": _Form(torch.bool),  # [1]
}
_FORMS = _IN_ALL_FORMATS | _FROM_FORMAT_4
_BYTES_A_SPOT = 3
_BYTES_A_BOX = 8


def to_tensors(photos: Sequence[StoredPhoto], graphs: Sequence[Annotation], is_complete: bool) -> dict[str, Tensor]:
    columns: dict[str, Any] = {
        "photos": np.frombuffer(b"".join(photo.levels for photo in photos), np.uint8),
        "spot_counts": [len(photo.spots) // _BYTES_A_SPOT for photo in photos],
        "spots": np.frombuffer(b"".join(photo.spots for photo in photos), np.uint8),
        "names": [graph.names for graph in graphs],
        "has_photo": [graph.has_photo for graph in graphs],
        "slack": [graph.slack for graph in graphs],
        "sizes": [len(graph.layout) // _BYTES_A_BOX for graph in graphs],
        "layouts": np.frombuffer(b"".join(graph.layout for graph in graphs), np.uint16),
        "extents": [graph.extent for graph in graphs],
        "image_sizes": [graph.image_size for graph in graphs],
        "is_complete": [is_complete],
    }
    return {
        name: torch.tensor(columns[name], dtype=form.dtype).view(-1, *form.row_shape) for name, form in _FORMS.items()
    }


def from_tensors(tensors: Mapping[str, Tensor]) -> tuple[list[StoredPhoto], list[Annotation], bool]:
    """The arguments of `to_tensors`. The tensors that are there tell which format they have."""
    if "boxes" in tensors:
        arrays = _upgraded(_checked(tensors, _IN_ALL_FORMATS | _UNTIL_FORMAT_3))
    else:
        arrays = _checked(tensors, _FORMS)
    _require_agreement(arrays)
    levels = (row.tobytes() for row in arrays["photos"])
    photos = map(StoredPhoto, levels, _split(arrays["spots"], arrays["spot_counts"]))
    graphs = map(
        Annotation,
        arrays["names"].tolist(),
        _split(arrays["layouts"], arrays["sizes"]),
        [(width, height) for width, height in arrays["extents"].tolist()],
        [(width, height) for width, height in arrays["image_sizes"].tolist()],
        arrays["slack"].tolist(),
        arrays["has_photo"].tolist(),
    )
    return list(photos), list(graphs), bool(arrays["is_complete"][0])


def _checked(tensors: Mapping[str, Tensor], forms: Mapping[str, _Form]) -> Arrays:
    arrays = {}
    for name, form in forms.items():
        tensor = tensors.get(name)
        if tensor is None:
            raise InputError(f"the fingerprints lack the tensor {name!r}")
        if tensor.dtype != form.dtype or tensor.ndim == 0 or tensor.shape[1:] != form.row_shape:
            raise InputError(f"the fingerprints' {name!r} cannot be {tensor.dtype} of shape {list(tensor.shape)}")
        arrays[name] = tensor.numpy()
    return arrays


def _upgraded(arrays: Arrays) -> Arrays:
    """Formats 2 and 3 kept no spots, extents or image sizes."""
    photos = len(arrays["photos"])
    graphs = len(arrays["names"])
    return arrays | {
        "spot_counts": np.zeros(photos, np.int32),
        "spots": np.zeros((0, 3), np.uint8),
        "layouts": arrays["boxes"].astype(np.uint16) * np.uint16(STEPS // COARSE_STEPS),
        "extents": np.zeros((graphs, 2), np.float32),
        "image_sizes": np.zeros((graphs, 2), np.int32),
        "is_complete": np.array([True]),
    }


def _require_agreement(arrays: Arrays) -> None:
    by_graph = ("names", "has_photo", "slack", "sizes", "extents", "image_sizes")
    sizes = arrays["sizes"]
    spot_counts = arrays["spot_counts"]
    graphs_agree = len({len(arrays[name]) for name in by_graph}) == 1
    boxes_agree = (sizes > 0).all() and sizes.sum() == len(arrays["layouts"])
    photos_agree = len(spot_counts) == len(arrays["photos"])
    spots_agree = (spot_counts >= 0).all() and spot_counts.sum() == len(arrays["spots"])
    if not (graphs_agree and boxes_agree and photos_agree and spots_agree and len(arrays["is_complete"]) == 1):
        raise InputError("the fingerprints' tensors do not agree in length")
    if (arrays["spots"][:, :2] >= FINE_SIDE).any() or not np.isfinite(arrays["extents"]).all():
        raise InputError("the fingerprints hold places that lie outside their images")


def _split(rows: NDArray, counts: NDArray) -> list[bytes]:
    """The bytes of each run of `counts` rows."""
    bounds = [0, *counts.cumsum().tolist()]
    return [rows[start:end].tobytes() for start, end in pairwise(bounds)]
