"""What each task is given. The other steps of a prediction do not ask which task it is."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import torch

from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import UNLABELLED
from graphs.errors import InputError
from sgg.features.photos import Photo


class Given(NamedTuple):
    """Where a prediction has its objects from.

    | task    | `boxes`                 | `labels` |
    |---------|-------------------------|----------|
    | PredCls | "graphs"                | True     |
    | SGCls   | "graphs"                | False    |
    | SGDet   | "detector" or "network" | False    |

    "detector" means that the encoder yields proposals, and "network" that the network finds the boxes itself.
    """

    boxes: Literal["graphs", "detector", "network"]
    labels: bool

    def objects_of(self, graphs: GraphSet) -> GraphSet:
        """The graphs with only what the network may know. They never keep a relation."""
        if self.boxes != "graphs":
            no_objects = torch.zeros(len(graphs), dtype=torch.long)
            return graphs.with_new_objects(no_objects, torch.zeros(0, 4), score=torch.zeros(0))
        graphs = graphs.without_relations()
        if self.labels:
            return graphs
        score = graphs.score.masked_fill(graphs.y != UNLABELLED, 1)  # a score goes with its label
        unlabelled = torch.full_like(graphs.y, UNLABELLED)
        return replace(graphs.relabelled(unlabelled, unlabelled), score=score)

    def has_all_labels(self, graphs: GraphSet) -> bool:
        """Whether no object has to be found or named, so that the graphs can do without their photos."""
        return self.labels and bool((graphs.y != UNLABELLED).all())

    def require_photos(self, graphs: GraphSet, photos: Sequence[Photo]) -> None:
        """Refuse a graph that has no photo, and objects to find or to name."""
        unlabelled = torch.bincount(graphs.node_graph[graphs.y == UNLABELLED], minlength=len(graphs)).tolist()
        for row, photo in enumerate(photos):
            if not photo.exists and (unlabelled[row] or not self.labels):
                raise InputError(
                    f"{graphs.place(row)}: names no image, so only predcls can be done, with every label given"
                )
