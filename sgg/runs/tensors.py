"""Tensors in files, and modules from them."""

import json
import threading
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
from sgg.runs.migrations import migrated_weights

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
    """The tensors and notes that `write_tensors` stored. The file may be replaced or deleted afterwards."""
    if not path.is_file():
        raise InputError(f"the run is incomplete: {path} is missing")
    try:
        with safe_open(path, framework="pt") as file:
            # Without the copy a tensor would keep the file memory-mapped, and Windows replaces no such file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            notes = (file.metadata() or {}).get("notes", "{}")
    except SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    return tensors, json.loads(notes)


def load_weights(module: nn.Module, tensors: Mapping[str, Tensor], path: Path) -> None:
    """Every tensor must be there, in its shape, with none to spare. It may have an earlier version's name."""
    try:
        module.load_state_dict(migrated_weights(tensors, module))
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()
        raise InputError(f"{path} does not fit the run's settings: {cause:.200}") from None


def rebuilt(build: Callable[[], Module], tensors: Mapping[str, Tensor], path: Path) -> Module:
    """A module with these weights. Building stops as soon as it outgrows them, before that memory is touched."""
    outer = _allowance.values
    _allowance.values = _SPARE_VALUES + sum(tensor.numel() for tensor in tensors.values())
    try:
        with torch.random.fork_rng(devices=[]):
            module = build()
    except _TooLargeError:
        raise InputError(f"{path} does not fit the run's settings, which ask for far larger layers") from None
    except RuntimeError as error:  # the allocator's
        raise InputError(f"{path} does not fit the run's settings: {error!s:.200}") from None
    finally:
        _allowance.values = outer
    load_weights(module, tensors, path)
    return module


class _Allowance(threading.local):
    """How many more values this thread's modules may hold. Outside `rebuilt` there is no limit."""

    values: int | None = None


class _TooLargeError(Exception):
    """A module has outgrown its allowance."""


def _count(module: nn.Module, name: str, tensor: Tensor | None) -> None:
    if _allowance.values is None or tensor is None or tensor.is_meta:
        return
    _allowance.values -= tensor.numel()
    if _allowance.values < 0:
        raise _TooLargeError


_allowance = _Allowance()

# These hooks stay for good. All threads share torch's table of them, and one that loops over it fails if it changes.
register_module_parameter_registration_hook(_count)
register_module_buffer_registration_hook(_count)
