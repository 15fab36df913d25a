"""The fingerprint of a graph's annotations: a digest of its names, and the layout of its boxes."""

import hashlib
import json
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import name_key

# Runs store what these define, so they must not change.
STEPS = 2**16 - 1  # into which the boxes' extent is divided
COARSE_STEPS = 255  # the same in runs of format 2 and 3
_CORNER = 12  # coarse steps; a box that comes this near to each corner of the extent fills it

# In coarse steps. Rounding to pixels moves a small image's boxes further.
_LEAST_SLACK = 2
_MOST_SLACK = 6

Triplet = tuple[str, str, str]


class Annotation(NamedTuple):
    """One graph of N objects. Its extent is the far corner of all its boxes, which is known even if the size is not."""

    names: int  # a digest of the labels and triplets
    layout: bytes  # [N, 4] uint16, in STEPS of the extent
    extent: tuple[float, float]  # in pixels; zeros from a run of format 2 or 3, which kept a coarse layout alone
    image_size: tuple[int, int]  # zeros where it is unknown
    slack: int  # how many coarse steps a side of a box may be off
    has_photo: bool

    @property
    def is_coarse(self) -> bool:
        return not any(self.extent)

    @property
    def has_size(self) -> bool:
        return all(self.image_size)

    def sides(self) -> NDArray[np.float64]:
        """[N, 4] in fractions of the extent."""
        return np.frombuffer(self.layout, dtype=np.uint16).reshape(-1, 4) / STEPS


class AnnotationMaker:
    """Makes the `Annotation` of any row of a `GraphSet`, by its true labels and the relations that hold."""

    def __init__(self, graphs: GraphSet) -> None:
        graphs = graphs.with_true_labels().without_false_relations()
        # UNLABELLED is -1, and so reads the entry that is appended last.
        classes = np.array([*map(name_key, graphs.vocabulary.objects), ""], dtype=object)
        predicates = np.array([*map(name_key, graphs.vocabulary.predicates), ""], dtype=object)
        _, class_ranks = np.unique(classes, return_inverse=True)
        self._labels = classes[graphs.y.numpy()]  # [N]
        self._ranks = class_ranks[graphs.y.numpy()]  # [N] of the labels, in the order of the alphabet
        self._corners = graphs.boxes.clamp(min=0).double().numpy().reshape(-1, 2, 2)
        subjects, objects = self._labels[graphs.edge_index.numpy()]
        self._triplets: list[Triplet] = list(zip(subjects, predicates[graphs.edge_type.numpy()], objects, strict=True))
        self._node_ptr = graphs.node_ptr.tolist()
        self._edge_ptr = graphs.edge_ptr.tolist()

    def annotation(self, row: int, image_size: tuple[int, int], *, has_photo: bool) -> Annotation | None:
        """None for a graph with no box, or none but the whole frame, which many images may share."""
        nodes = slice(self._node_ptr[row], self._node_ptr[row + 1])
        edges = slice(self._edge_ptr[row], self._edge_ptr[row + 1])
        corners = self._corners[nodes]  # [N, 2, 2]
        if not len(corners):
            return None
        extent = corners.max(axis=(0, 1), initial=1e-9)  # [2]
        coarse = np.rint(COARSE_STEPS * corners / extent)
        if coarse[:, 0].max() <= _CORNER and coarse[:, 1].min() >= COARSE_STEPS - _CORNER:
            return None

        # One box has no layout, so its pixels go into the digest, and must agree.
        is_lone_box = (coarse == coarse[0]).all()
        pixels = [np.rint(corners[0]).tolist()] if is_lone_box else []
        names = _digest([sorted(self._labels[nodes]), sorted(set(self._triplets[edges])), *pixels])

        # Each side is sorted by itself within a class, so that rounding cannot make two objects change places.
        steps = np.rint(STEPS * corners / extent).reshape(-1, 4)
        class_offsets = (STEPS + 1) * self._ranks[nodes, None]
        layout = np.sort(steps + class_offsets, axis=0) % (STEPS + 1)

        width, height = extent.astype(np.float32).tolist()
        steps_a_pixel = COARSE_STEPS / min(width, height)
        slack = min(max(int(1 + steps_a_pixel), _LEAST_SLACK), _MOST_SLACK)
        return Annotation(names, layout.astype(np.uint16).tobytes(), (width, height), image_size, slack, has_photo)


def _digest(content: object) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps(content).encode()).digest()[:8], signed=True)
