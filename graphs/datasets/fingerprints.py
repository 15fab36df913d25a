"""Recognising images that were seen before, by their photos or their annotations. docs/files.md has the limits."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import name_key
from graphs.errors import InputError
from graphs.images.reading import opened_image, to_rgb
from graphs.support.console import progress

Levels = NDArray[np.uint8]

# Runs store what these define, so they must not change.
_SIDE, _COLOUR_SIDE, _COARSE_SIDE = 32, 8, 4
_MEANS, _CELLS = _COARSE_SIDE**2, _SIDE**2 + 2 * _COLOUR_SIDE**2
_WRAP = 32  # a cell keeps only this remainder, so that a run carries no thumbnails of its photos

# In levels of 255. Scaling shifts edges a little, so a cell may also differ by a part of the contrast around it.
_CELL_TOLERANCE, _CONTRAST_PER_LEVEL, _MOST_TOLERANCE = 3, 24, 12
# In 255ths of the boxes' extent. Rounding to pixels moves a small image's boxes further.
_BOX_SLACK, _CORNER = (2, 6), 12


class _Photo(NamedTuple):
    levels: bytes  # a row of `Fingerprints.photos`
    tolerances: bytes  # of its cells


class _Annotation(NamedTuple):
    names: int  # a digest of the labels and triplets
    boxes: bytes
    has_photo: bool
    slack: int


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """Of P photos, and of A annotated graphs with N objects in all. Neither ids nor file names count."""

    photos: Tensor  # [P, _MEANS + _CELLS] coarse means by which to search, then the cells that decide
    names: Tensor  # [A]
    has_photo: Tensor  # [A]
    slack: Tensor  # [A] how far a side of a box may be off
    sizes: Tensor  # [A] how many objects
    boxes: Tensor  # [N, 4]

    @classmethod
    def of(cls, graphs: GraphSet) -> "Fingerprints":
        """A photo that is absent or unreadable counts as none."""
        photos = _photos(graphs)
        return cls._collected((photo.levels for photo in photos if photo), filter(None, _annotations(graphs, photos)))

    @classmethod
    def empty(cls) -> "Fingerprints":
        return cls._collected([], [])

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Fingerprints":
        expected = cls.empty().tensors()
        for name, like in expected.items():
            if (tensor := tensors.get(name)) is None:
                raise InputError(f"the fingerprints lack the tensor {name!r}")
            if (tensor.dtype, tensor.ndim, tensor.shape[1:]) != (like.dtype, like.ndim, like.shape[1:]):
                raise InputError(f"the fingerprints' {name!r} cannot be {tensor.dtype} of shape {list(tensor.shape)}")
        found = cls(**{name: tensors[name] for name in expected})
        is_aligned = len(found.names) == len(found.has_photo) == len(found.slack) == len(found.sizes)
        if not is_aligned or (found.sizes < 1).any() or found.sizes.sum() != len(found.boxes):
            raise InputError("the fingerprints' tensors do not agree in length")
        return found

    def tensors(self) -> dict[str, Tensor]:
        return dict(vars(self))

    def joined(self, other: "Fingerprints") -> "Fingerprints":
        photos = (row.tobytes() for part in (self, other) for row in part.photos.numpy())
        return self._collected(photos, [*self._annotations(), *other._annotations()])

    def recognises(self, graphs: GraphSet) -> Tensor:
        """[G] which graphs are among these. Where both sides have a photo, the photos alone decide."""
        photos = _photos(graphs) if len(self.photos) else [None] * len(graphs)
        found = zip(self._has_photos(photos), self._has_annotations(_annotations(graphs, photos)), strict=True)
        return torch.tensor([any(either) for either in found], dtype=torch.bool)

    def _has_photos(self, photos: Iterable[_Photo | None]) -> Iterator[bool]:
        from scipy.spatial import KDTree

        means, cells = np.hsplit(self.photos.numpy(), [_MEANS])
        tree = KDTree(means)

        def is_known(photo: _Photo) -> bool:
            its_means, its_cells = np.split(_levels(photo.levels), [_MEANS])
            near = np.array(tree.query_ball_point(its_means, _CELL_TOLERANCE, p=np.inf))
            return _has_match(cells, near, its_cells, _wrapped_gap, _levels(photo.tolerances))

        return (photo is not None and is_known(photo) for photo in photos)

    def _has_annotations(self, asked: Iterable[_Annotation | None]) -> Iterator[bool]:
        groups: defaultdict[tuple[int, int], defaultdict[tuple[bool, int], list[bytes]]]
        groups = defaultdict(lambda: defaultdict(list))
        for names, boxes, has_photo, slack in self._annotations():
            groups[names, len(boxes)][has_photo, slack].append(boxes)

        @cache
        def tables(names: int, width: int) -> dict[tuple[bool, int], Levels]:
            return {kind: _levels(b"".join(rows)).reshape(-1, width) for kind, rows in groups[names, width].items()}

        def is_known(item: _Annotation) -> bool:
            boxes = _levels(item.boxes)
            return any(
                _has_match(table, np.arange(len(table)), boxes, _gap, np.full(len(boxes), max(slack, item.slack)))
                for (has_photo, slack), table in tables(item.names, len(boxes)).items()
                if not (has_photo and item.has_photo)
            )

        return (item is not None and is_known(item) for item in asked)

    def _annotations(self) -> Iterator[_Annotation]:
        boxes = (part.numpy().tobytes() for part in self.boxes.split(self.sizes.tolist()))
        return map(_Annotation, self.names.tolist(), boxes, self.has_photo.tolist(), self.slack.tolist())

    @classmethod
    def _collected(cls, photos: Iterable[bytes], annotations: Iterable[_Annotation]) -> "Fingerprints":
        distinct = dict.fromkeys(annotations)
        return cls(
            photos=torch.tensor(_levels(b"".join(dict.fromkeys(photos)))).view(-1, _MEANS + _CELLS),
            names=torch.tensor([item.names for item in distinct], dtype=torch.long),
            has_photo=torch.tensor([item.has_photo for item in distinct], dtype=torch.bool),
            slack=torch.tensor([item.slack for item in distinct], dtype=torch.uint8),
            sizes=torch.tensor([len(item.boxes) // 4 for item in distinct], dtype=torch.int32),
            boxes=torch.tensor(_levels(b"".join(item.boxes for item in distinct))).view(-1, 4),
        )


def _photos(graphs: GraphSet) -> list[_Photo | None]:
    return [_photo(path) if Path(path).is_file() else None for path in progress(graphs.image_path, "Fingerprinting")]


def _photo(path: str) -> _Photo | None:
    size, smooth = (_SIDE, _SIDE), Image.Resampling.BILINEAR
    try:
        with opened_image(path) as image:
            # A JPEG decodes faster at a fraction of its size. Its last pixels are then partial, which the box tells.
            if draft := image.draft("RGB", (8 * _SIDE, 8 * _SIDE)):
                image = image.resize(size, smooth, box=draft[1])
            grey, *colours = to_rgb(image).resize(size, smooth).convert("YCbCr").split()
    except InputError:
        return None
    from scipy.ndimage import morphological_gradient

    bands = [np.asarray(band) for band in (grey, *(band.reduce(_SIDE // _COLOUR_SIDE) for band in colours))]
    cells = np.concatenate(bands, axis=None) % _WRAP
    contrast = np.concatenate([morphological_gradient(band, size=3) for band in bands], axis=None)
    tolerances = np.minimum(_CELL_TOLERANCE + contrast // _CONTRAST_PER_LEVEL, _MOST_TOLERANCE)
    return _Photo(grey.reduce(_SIDE // _COARSE_SIDE).tobytes() + cells.tobytes(), tolerances.tobytes())


def _annotations(graphs: GraphSet, photos: Iterable[_Photo | None]) -> Iterator[_Annotation | None]:
    """None for a graph with no box, or none but the whole frame, which many images may share."""
    graphs = graphs.with_true_labels()
    # UNLABELLED reads the entry appended last.
    classes = np.array([*map(name_key, graphs.vocabulary.objects), ""], dtype=object)
    predicates = np.array([*map(name_key, graphs.vocabulary.predicates), ""], dtype=object)
    labels, rank = classes[graphs.y.numpy()], np.unique(classes, return_inverse=True)[1][graphs.y.numpy()]
    subjects, targets = labels[graphs.edge_index.numpy()]
    triplets = list(zip(subjects, predicates[graphs.edge_type.numpy()], targets, strict=True))
    corners = graphs.boxes.clamp(min=0).double().numpy().reshape(-1, 2, 2)
    node_ptr, edge_ptr = graphs.node_ptr.tolist(), graphs.edge_ptr.tolist()
    for row, photo in enumerate(photos):
        nodes, edges = slice(*node_ptr[row : row + 2]), slice(*edge_ptr[row : row + 2])
        extent = corners[nodes].max(axis=(0, 1), initial=1e-9)  # in place of the image's size, which may be unknown
        boxes = np.rint(255 * corners[nodes] / extent).reshape(-1, 4)
        if (boxes[:, :2] <= _CORNER).all() and (boxes[:, 2:] >= 255 - _CORNER).all():
            yield None
            continue
        content = [sorted(labels[nodes]), sorted(set(triplets[edges]))]
        if not np.ptp(boxes, axis=0).any():  # one box says too little unless it agrees to the pixel
            content.append(np.rint(corners[nodes.start]).tolist())
        names = int.from_bytes(hashlib.sha256(json.dumps(content).encode()).digest()[:8], signed=True)
        # Each side is sorted by itself within a class, so that rounding cannot make two objects change places.
        ordered = np.sort(boxes + 256 * rank[nodes, None], axis=0) % 256
        slack = int(np.clip(1 + 255 / extent.min(), *_BOX_SLACK))
        yield _Annotation(names, ordered.astype(np.uint8).tobytes(), bool(photo), slack)


def _has_match(
    table: Levels, rows: NDArray, asked: Levels, gap: Callable[[Levels, Levels], NDArray], tolerances: NDArray
) -> bool:
    """Whether one of these rows is within `tolerances` of `asked` in every column.

    The columns in which one row fails rule out most others, so a fixed camera's frames are not all compared in full.
    """
    while len(rows):
        failed = np.flatnonzero(gap(table[rows[0]], asked) > tolerances)
        if not len(failed):
            return True
        for column in failed[:: -(-len(failed) // 4)]:
            rows = rows[gap(table[rows, column], asked[column]) <= tolerances[column]]
    return False


def _gap(first: Levels, second: Levels) -> NDArray:
    return np.abs(first.astype(np.int16) - second)


def _wrapped_gap(first: Levels, second: Levels) -> NDArray:
    return np.abs((first.astype(np.int16) - second + _WRAP // 2) % _WRAP - _WRAP // 2)


def _levels(content: bytes) -> Levels:
    return np.frombuffer(content, dtype=np.uint8)
