"""What each task is given. The other steps of a prediction do not ask which task it is."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import torch

from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import UNLABELLED
from graphs.errors import InputError
from graphs.support.console import note
from sgg.features.photos import Photo
from sgg.settings.choices import UserTask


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


def chosen_task(graphs: GraphSet, task: UserTask | None, *, tell: bool = True) -> UserTask:
    """`task`, if the graphs have what it needs; without one, the task that uses all that they give."""
    has_boxes = len(graphs.y) > 0
    if task == "claims" and not len(graphs.edge_type):
        raise InputError(f"{graphs.source} has no relations to judge; `sgg ask` answers questions about bare photos")
    if task in ("predcls", "sgcls") and len(graphs) and not has_boxes:
        raise InputError(f"{graphs.source} has no boxes, which {task} needs; without --task, they are detected")
    if task in ("predcls", "claims"):
        graphs.require_labels()
    if task != "sgdet":
        _require_unit_scores(graphs)
    if task:
        return task
    if not has_boxes:
        return "sgdet"
    without_boxes = int((graphs.node_ptr.diff() == 0).sum())
    if tell and without_boxes:
        note(
            f"{graphs.source}: {without_boxes} graphs have no boxes, and stay empty; --task sgdet detects in all images"
        )
    return "sgcls" if (graphs.y == UNLABELLED).all() else "predcls"


def _require_unit_scores(graphs: GraphSet) -> None:
    """A given score is a factor of the triplet scores. Only its owner knows whether 90 is per cent or a logit."""
    too_high = (graphs.score > 1).nonzero()[:, 0]
    if len(too_high):
        node = int(too_high[0])
        raise InputError(
            f"{graphs.place(int(graphs.node_graph[node]))}: a box has the score {float(graphs.score[node]):g}, "
            "but scores must lie between 0 and 1; divide percentages by 100"
        )
