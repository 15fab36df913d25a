"""What `--resume` needs. No random state is stored, since every step is seeded by its number.

A checkpoint is one file of tensors, each named `GROUP/NAME`. The groups are `network`, `gan`, and one for each
optimiser, such as `network_optimiser`. The file's notes hold the `Position`.
"""

from collections import defaultdict
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from torch import Tensor
from torch.optim import Optimizer

from sgg.runs.tensors import load_weights, read_tensors, write_tensors
from sgg.training.step import JointStep


class Position(BaseModel):
    """How far training has come."""

    step: int = 0  # the number of steps done
    best: float | None = None  # the highest validation score so far
    sums: dict[str, float] = {}  # of what each step reports, over the epoch under way
    history: list[dict[str, Any]] = []  # one record for each finished epoch


def save_checkpoint(path: Path, step: JointStep, position: Position) -> None:
    groups = {"network": step.network.state_dict()}
    if step.gan:
        groups["gan"] = step.gan.state_dict()
    for name, optimiser in step.optimisers.items():
        groups[f"{name}_optimiser"] = _optimiser_tensors(optimiser)

    tensors = {}
    for group, members in groups.items():
        for name, tensor in members.items():
            tensors[f"{group}/{name}"] = tensor
    write_tensors(path, tensors, position.model_dump())


def load_checkpoint(path: Path, step: JointStep) -> Position:
    """Put the stored weights and optimiser states into `step`, and return how far training had come."""
    tensors, notes = read_tensors(path)
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        group, _, name = key.partition("/")
        groups[group][name] = tensor

    load_weights(step.network, groups["network"], path)
    if step.gan:
        load_weights(step.gan, groups["gan"], path)
    for name, optimiser in step.optimisers.items():
        _restore_optimiser(optimiser, groups[f"{name}_optimiser"])
    return Position.model_validate(notes)


def _optimiser_tensors(optimiser: Optimizer) -> dict[str, Tensor]:
    """The optimiser's state, under names such as `3.exp_avg`: the position of a parameter, and a field of its state."""
    tensors = {}
    for index, fields in optimiser.state_dict()["state"].items():
        for field, tensor in fields.items():
            tensors[f"{index}.{field}"] = tensor
    return tensors


def _restore_optimiser(optimiser: Optimizer, tensors: dict[str, Tensor]) -> None:
    """Load what `_optimiser_tensors` gave. The learning rate and the other options come from the settings."""
    state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        index, _, field = name.partition(".")
        state[int(index)][field] = tensor
    optimiser.load_state_dict(optimiser.state_dict() | {"state": dict(state)})
