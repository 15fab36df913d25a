"""Marking the predictions for images that the run has seen, so that `score` can leave them out."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from PIL import Image

from graphs.core.graph_set import GraphSet
from graphs.datasets.fingerprints import Fingerprints
from sgg.evaluation.leaks import SEEN, TRAINING_GRAPHS, UNKNOWN, cached_training_graphs, values_of, with_key
from sgg.features.photos import Photo, photos_of
from sgg.prediction.ranking import Prediction


class Marker:
    """Predict its `graphs` from its `photos`, and pass each prediction through `finished`.

    Decoding a large photo takes as long as predicting it. So the marker glances at each photo when prediction decodes
    it, and reads it again only if it may be a training photo. Any split may become a test, so splits do not count.
    """

    def __init__(self, fingerprints: Fingerprints, graphs: GraphSet, photos: Sequence[Photo] | None = None) -> None:
        self._fingerprints = fingerprints
        self._ruled_out: set[str] = set()  # paths
        otherwise = None if fingerprints.is_complete else UNKNOWN
        found = fingerprints.recognises(graphs, decode=False).tolist()
        marked = with_key(graphs, SEEN, [is_seen or otherwise for is_seen in found])
        self.graphs = with_key(marked, TRAINING_GRAPHS, self._left_to_score(graphs))
        self.photos = [self._watched(photo) for photo in photos or photos_of(graphs)]

    def finished(self, prediction: Prediction) -> Prediction:
        """With marks also on the graphs that only their photos give away."""
        graphs = prediction.graphs
        rows = [row for row, path in enumerate(graphs.image_path) if path and path not in self._ruled_out]
        if not (rows and self._fingerprints.photos):
            return prediction
        chosen = graphs.select(rows)
        bare = chosen.with_objects(torch.zeros_like(chosen.y, dtype=torch.bool))  # predicted boxes are no evidence
        marks = values_of(graphs, SEEN)
        for row, is_seen in zip(rows, self._fingerprints.recognises(bare).tolist(), strict=True):
            if is_seen:
                marks[row] = True
        return replace(prediction, graphs=with_key(graphs, SEEN, marks))

    def _left_to_score(self, graphs: GraphSet) -> list[str | None]:
        """For each photo that came without relations, where `score` finds what to compare its annotations with."""
        rows = zip(graphs.image_path, graphs.edge_ptr.diff().tolist(), strict=True)
        is_bare = [bool(path) and relations == 0 for path, relations in rows]
        digest = cached_training_graphs(self._fingerprints) if any(is_bare) else None
        return [digest if bare else None for bare in is_bare]

    def _watched(self, photo: Photo) -> Photo:
        if not photo.path or photo.corruption:
            return photo
        watched = _WatchedPhoto(*photo)
        watched.on_read = self._glance
        return watched

    def _glance(self, path: str, picture: Image.Image) -> None:
        """A photo whose features are cached, or that a loader's process decodes, is never ruled out here."""
        if not self._fingerprints.may_hold(picture):
            self._ruled_out.add(path)


class _WatchedPhoto(Photo):
    on_read: Callable[[str, Image.Image], None]

    def read(self) -> Image.Image:
        picture = super().read()
        self.on_read(self.path, picture)
        return picture
