"""What a two-stage model receives."""

from dataclasses import dataclass

from torch import Tensor

from sgg.data.inputs import Inputs
from sgg.data.names import Names


@dataclass
class Naming:
    """How `final_labels` names the objects, and what it last answered, so that a second asking costs nothing."""

    objectness: Tensor | None = None  # [N] for detected boxes, where those that overlap get different labels
    fixed: Tensor | None = None  # [N] the labels, whatever the logits say
    last: tuple[Tensor, Tensor] | None = None  # logits and labels


class Regions(Inputs):
    """The `Inputs`, with what the network has pooled for them. A graph without a photo has zeros there."""

    x: Tensor  # [N, node_width]
    edge_attr: Tensor  # [E, ...] as the model's `read_edges` left it
    appearance: Tensor  # [N, C] each object's mean patch, at unit length
    head_logits: Tensor  # [N, classes] of the shared object head, detached
    naming: Naming
    names: Names  # what the labels and the head's columns stand for
