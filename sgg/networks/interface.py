"""What training, prediction and experiments know of any network. They name no model."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from graphs.errors import InputError
from sgg.data.inputs import MAX_OBJECTS, Inputs
from sgg.data.targets import Losses, Targets
from sgg.features.backbone import Backbone
from sgg.settings.choices import Debias, Task, require_choice
from sgg.settings.settings import Settings
from sgg.transforms import MapNorm

RECALLS = ("R@20", "R@50", "R@100", "ngR@20", "ngR@50", "ngR@100")


class Model(nn.Module):
    """An entry of `MODELS`, with what it declares.

    Attributes:
        tasks: Those that it can do. The first is the default.
        defaults: The settings that choosing it changes, unless they are given too.
        chosen_by: The epoch with the best mean of these is kept. One alone is too noisy on a small split.
        finds_boxes: It takes no boxes, and its backbone is its detector.
        has_context: Whether `--debias` has anything to take out.
        most_names: The most classes, and the most predicates, that fit in memory.
    """

    tasks: ClassVar[tuple[Task, ...]] = ("sgcls", "predcls", "sgdet")
    defaults: ClassVar[Mapping[str, Any]] = {}
    chosen_by: ClassVar[tuple[str, ...]] = RECALLS
    finds_boxes: ClassVar[bool] = False
    has_context: ClassVar[bool] = True
    most_names: ClassVar[int] = 100_000

    @classmethod
    def require_supported(cls, settings: Settings, backbone: Backbone) -> None:
        """Refuse what it cannot train with."""

    @classmethod
    def require_task(cls, task: Task) -> None:
        require_choice("task", task, Task)
        if task not in cls.tasks:
            raise InputError(f"{cls.__name__} does {' and '.join(cls.tasks)} alone, not {task}")

    @classmethod
    def require_debias(cls, debias: Debias) -> None:
        require_choice("debias", debias, Debias)
        if debias != "none" and not cls.has_context:
            raise InputError(f"{cls.__name__} has no context whose effect --debias could take out")

    def finish_epoch(self, epoch: int) -> None:
        """Called after each epoch's last step. They count from 1."""


class Question(NamedTuple):
    """What a prediction asks of a network, besides its inputs."""

    log_weights: Tensor  # [1 + predicates] taken off the predicates' logits
    debias: Debias = "none"
    features: bool = False


class Beliefs(NamedTuple):
    """What a network makes of B images. Boxes that were given keep their order."""

    ptr: Tensor  # [B + 1]
    unit_boxes: Tensor  # [N, 4]
    labels: Tensor  # [N]
    scores: Tensor  # [N]
    pairs: Tensor  # [2, E] every ordered pair
    predicates: Tensor  # [E, predicates] probabilities; "no relation" has the rest
    node_features: Tensor  # [N, ...], without columns unless asked for
    pair_features: Tensor  # [E, ...] likewise


class Network(nn.Module):
    """All that is trained. `forward` takes `Inputs` alone, and gives whatever `losses` needs."""

    norm: MapNorm
    most_pairs: int = MAX_OBJECTS**2  # that prediction can hold at once

    @property
    def declared(self) -> Model:
        raise NotImplementedError

    def losses(self, output: Any, inputs: Inputs, targets: Targets) -> Losses:
        raise NotImplementedError

    def beliefs(self, inputs: Inputs, question: Question) -> Beliefs:
        """In evaluation mode, for inputs without pairs: it forms them, once it has chosen among detected boxes."""
        raise NotImplementedError

    def slow_parameters(self) -> Iterable[nn.Parameter]:
        """Those whose rate `region_rate_factor` scales."""
        raise NotImplementedError
