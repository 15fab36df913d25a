"""Tensors in files, and modules from them."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.modules.module import (
    register_module_buffer_registration_hook,
    register_module_parameter_registration_hook,
)

from graphs.errors import InputError
from graphs.support.files import atomic

Module = TypeVar("Module", bound=nn.Module)
_SPARE_VALUES = 2**27  # a module may build, and then drop, a pretrained backbone


def write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: Mapping[str, Any] | None = None) -> None:
    with atomic(path) as scratch:
        plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        scratch.touch()
        mode = scratch.stat().st_mode  # what the umask allows; safetensors leaves a file to its owner alone
        try:
            save_file(plain, scratch, metadata={"notes": json.dumps(notes or {})})
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None
        scratch.chmod(mode)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and notes that `write_tensors` stored."""
    if not path.is_file():
        raise InputError(f"the run is incomplete: {path} is missing")
    try:
        with safe_open(path, framework="pt") as file:
            names, notes = file.keys(), (file.metadata() or {}).get("notes", "{}")
            return {name: file.get_tensor(name) for name in names}, json.loads(notes)
    except SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def load_weights(module: nn.Module, tensors: Mapping[str, Tensor], path: Path) -> None:
    """Every tensor must be there, in its shape, with none to spare."""
    try:
        module.load_state_dict(tensors)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()
        raise InputError(f"{path} does not fit the run's settings: {cause:.200}") from None


def rebuilt(build: Callable[[], Module], tensors: Mapping[str, Tensor], path: Path) -> Module:
    """A module with these weights. Building stops as soon as it outgrows them, before that memory is touched."""
    left = _SPARE_VALUES + sum(tensor.numel() for tensor in tensors.values())

    def count(module: nn.Module, name: str, tensor: Tensor | None) -> None:
        nonlocal left
        left -= 0 if tensor is None or tensor.is_meta else tensor.numel()
        if left < 0:
            raise InputError(f"{path} does not fit the run's settings, which ask for far larger layers")

    with (
        register_module_parameter_registration_hook(count),
        register_module_buffer_registration_hook(count),
        torch.random.fork_rng(devices=[]),
    ):
        try:
            module = build()
        except RuntimeError as error:  # the allocator's
            raise InputError(f"{path} does not fit the run's settings: {error!s:.200}") from None
    load_weights(module, tensors, path)
    return module
