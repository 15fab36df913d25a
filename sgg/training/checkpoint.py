"""What `--resume` needs. No random state is stored, since every step is seeded by its number."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from torch import Tensor

from sgg.runs.tensors import load_weights, read_tensors, write_tensors
from sgg.training.step import JointStep


class Position(BaseModel):
    """How far training has come."""

    step: int = 0  # steps done
    best: float | None = None  # the validation score of the weights kept
    sums: dict[str, float] = {}  # over the steps of the epoch under way
    history: list[dict[str, Any]] = []


def save_checkpoint(path: Path, step: JointStep, position: Position) -> None:
    groups = {"network": step.network.state_dict(), "gan": step.gan.state_dict() if step.gan else {}}
    for name, optimiser in step.optimisers.items():
        groups[f"{name}_optimiser"] = {
            f"{index}.{key}": value
            for index, state in optimiser.state_dict()["state"].items()
            for key, value in state.items()
        }
    tensors = {f"{group}/{name}": tensor for group, named in groups.items() for name, tensor in named.items()}
    write_tensors(path, tensors, position.model_dump())


def load_checkpoint(path: Path, step: JointStep) -> Position:
    tensors, notes = read_tensors(path)
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        group, _, name = key.partition("/")
        groups[group][name] = tensor
    load_weights(step.network, groups["network"], path)
    if step.gan:
        load_weights(step.gan, groups["gan"], path)
    for name, optimiser in step.optimisers.items():
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in groups[f"{name}_optimiser"].items():
            index, _, field = key.partition(".")
            state[int(index)][field] = tensor.clone()
        optimiser.load_state_dict(optimiser.state_dict() | {"state": dict(state)})
    return Position.model_validate(notes)
