"""The named choices of the settings. They stand apart so that `--help` can list them without loading torch."""

from typing import Any, Literal, get_args

from graphs.errors import InputError

Preset = Literal["default", "paper"]
Augment = Literal["none", "labels", "gan", "rand", "neigh", "graphn", "oracle"]
Norm = Literal["none", "in", "nrm", "nrm-peak"]
Loss = Literal["dnorm", "mean"]
Task = Literal["sgcls", "predcls"]
Protocol = Literal["standard", "strict"]
Precision = Literal["auto", "fp32", "bf16"]
Device = Literal["auto", "cpu", "cuda"]


def require_choice(name: str, value: object, choices: Any) -> None:
    """Refuse a value from Python that the command line would not have let through."""
    if value not in get_args(choices):
        raise InputError(f"{name} is {value!r}; it must be one of: {', '.join(get_args(choices))}")
