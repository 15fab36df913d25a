"""What training, prediction and experiments know of any network. They name no model."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from graphs.errors import InputError
from sgg.data.inputs import MAX_OBJECTS, Inputs
from sgg.data.names import Names
from sgg.data.predicate_mix import Substitutes
from sgg.data.targets import Losses, Targets
from sgg.features.encoder import Encoder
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
        reads_names: Names are its input: it can choose among others, and keeps a parent run's.
        has_judge: Its runs also train a judge, which gives probabilities. That needs `reads_names`.
        learns_reverses: Training also shows it the reverse of each annotated pair; see `Targets`.
        settles: Its last epochs are its best, so an earlier one is kept only if it is ahead by more than chance.
        exports: A trace of its prediction holds for any photo: it never branches on a value, and reads the number
            of objects or pairs with `size`, where `len` would fix it.
        most_names: The most classes, and the most predicates, that fit in memory.
    """

    tasks: ClassVar[tuple[Task, ...]] = ("sgcls", "predcls", "sgdet")
    defaults: ClassVar[Mapping[str, Any]] = {}
    chosen_by: ClassVar[tuple[str, ...]] = RECALLS
    finds_boxes: ClassVar[bool] = False
    has_context: ClassVar[bool] = True
    reads_names: ClassVar[bool] = False
    has_judge: ClassVar[bool] = False
    learns_reverses: ClassVar[bool] = False
    settles: ClassVar[bool] = False
    exports: ClassVar[bool] = False
    most_names: ClassVar[int] = 100_000

    @classmethod
    def require_supported(cls, settings: Settings, encoder: Encoder) -> None:
        """Refuse what it cannot train with."""

    @classmethod
    def learns_from_labels(cls, settings: Settings) -> bool:
        """Whether training reads the labels that are given, which `swap` changes."""
        return True

    @classmethod
    def needs_photos(cls, settings: Settings) -> bool:
        """Whether a graph without a photo would teach it nothing."""
        return cls.finds_boxes or not (settings.pair_labels and settings.pair_geometry)

    @classmethod
    def sizes(cls, graphs: int, relations: int, *, is_child: bool) -> dict[str, Any]:
        """The `automatic` settings that suit a training split of this size. A child starts from another run."""
        return {}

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

    def substitutes(self) -> Substitutes:
        """For `reads_names`: the predicates that may stand in for one that a dataset lacks, when recall is measured."""
        return Substitutes(torch.arange(0), torch.zeros(0, 0))

    def finish_epoch(self, epoch: int) -> None:
        """Called after each epoch's last step. They count from 1."""


class Question(NamedTuple):
    """What a prediction asks of a network, besides its inputs."""

    names: Names
    log_weights: Tensor  # [1 + trained predicates] taken off their logits
    finds: bool = False  # the inputs have no boxes, and it finds them itself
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
    sees: bool = True  # whether any of its layers reads pixels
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
