"""Devices, precision, processes, and loading ahead of them."""

import logging
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from graphs.errors import InputError
from graphs.support.hardware import has_fast_bf16
from sgg.settings.choices import Device, Precision, require_choice

if TYPE_CHECKING:
    from lightning_fabric import Fabric

Item = TypeVar("Item")
KEYS_PER_WORKER = 8  # fewer do not repay the start of a process


def pick_device(device: Device) -> torch.device:
    require_choice("device", device, Device)
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: this build of torch finds no CUDA device")
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def fp32_products(device: torch.device, *, tf32: bool) -> Iterator[None]:
    """Whether CUDA may round the factors of fp32 products to TF32. Left to itself, torch does so in cuDNN alone."""
    if device.type != "cuda":
        yield
        return
    outer = _TF32.request(tf32)
    try:
        yield
    finally:
        _TF32.request(outer)


class _Tf32Switches:
    """torch has one set of switches for all threads. They allow TF32 only while no thread needs exact products."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._requests: dict[int, bool] = {}  # by thread
        self._original: list[str] = []

    def request(self, tf32: bool | None) -> bool | None:
        """Replace this thread's request, and return its previous one. None stands for no request."""
        backends: Any = torch.backends
        switches = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
        with self._lock:
            if not self._requests:
                self._original = [switch.fp32_precision for switch in switches]
            previous = self._requests.pop(threading.get_ident(), None)
            if tf32 is not None:
                self._requests[threading.get_ident()] = tf32
            agreed = "tf32" if all(self._requests.values()) else "ieee"
            for switch, original in zip(switches, self._original, strict=True):
                switch.fp32_precision = agreed if self._requests else original
        return previous


_TF32 = _Tf32Switches()


def on_host(*tensors: torch.Tensor) -> list[torch.Tensor]:
    """Small tensors of one device, with one wait for it: copies run in order, and only the last blocks."""
    last = max(tensors, key=torch.numel)  # an empty one would not block
    copies = [tensor if tensor is last else tensor.to("cpu", non_blocking=True) for tensor in tensors]
    return [copy.cpu() for copy in copies]


def launch(*, device: Device = "auto", devices: int = 1, precision: Precision = "fp32") -> "Fabric":
    """Start `devices` processes that each run this program, or join those that `torchrun` started."""
    from lightning_fabric import Fabric
    from lightning_fabric.plugins.environments import LightningEnvironment
    from lightning_fabric.strategies import DDPStrategy

    kind = pick_device(device)
    machines = 1
    if torch.distributed.is_available() and torch.distributed.is_torchelastic_launched():
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
        machines = int(os.environ["WORLD_SIZE"]) // devices
        environment = None
    else:
        environment = LightningEnvironment()  # or Fabric would take a SLURM job's tasks for ours
    if kind.type == "cuda" and devices > torch.cuda.device_count():
        raise InputError(f"--devices {devices}: this machine has {torch.cuda.device_count()} CUDA devices")
    uses_bf16 = precision == "bf16" or (precision == "auto" and has_fast_bf16(kind))
    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)  # or it announces the precision
    strategy: DDPStrategy | str = "auto"
    if devices * machines > 1:
        has_nccl = kind.type == "cuda" and torch.distributed.is_nccl_available()  # Windows has none
        # A model may leave weights unused, as FREQ does the edge head.
        strategy = DDPStrategy(find_unused_parameters=True, process_group_backend="nccl" if has_nccl else "gloo")
    fabric = Fabric(
        accelerator=kind.type,
        devices=devices,
        num_nodes=machines,
        strategy=strategy,
        precision="bf16-mixed" if uses_bf16 else "32-true",
        plugins=environment,
    )
    with _archive_as_script():
        fabric.launch()
    return fabric


@contextmanager
def _archive_as_script() -> Iterator[None]:
    """Let Fabric start this program again if it is a zip archive, as is the `sgg.exe` that pip writes on Windows.

    Fabric would run `python -m __main__`, after the name of the archive's module. For a program without a module it
    runs `python` on `sys.argv[0]`, from which pip's launcher has cut the `.exe`.
    """
    main = sys.modules["__main__"]
    spec = getattr(main, "__spec__", None)
    if spec is None or spec.name != "__main__":
        yield
        return
    program = sys.argv[0]
    main.__spec__ = None
    sys.argv[0] = str(Path(spec.origin).parent)
    try:
        yield
    finally:
        main.__spec__ = spec
        sys.argv[0] = program


def summed(values: torch.Tensor, fabric: "Fabric") -> torch.Tensor:
    """The sum over all processes, in place. Fabric's `all_reduce` would first make the host wait at a barrier."""
    if fabric.world_size > 1:
        torch.distributed.all_reduce(values)
    return values


@contextmanager
def failing_together(fabric: "Fabric | None") -> Iterator[None]:
    """Bad input that one process meets in this block stops them all, and the first one reports it."""
    if fabric is None or fabric.world_size == 1:
        yield
        return
    messages: list[str | None] = [None] * fabric.world_size
    mine = None
    try:
        yield
    except (InputError, OSError) as error:
        mine = str(error)
    torch.distributed.all_gather_object(messages, mine)
    if message := next(filter(None, messages), None):
        raise InputError(message) if fabric.is_global_zero else SystemExit(2)


def loaded_ahead(build: Callable[[Any], Item], keys: Sequence[Any], device: torch.device) -> Iterable[Item]:
    """`build(key)` for each key. For a GPU, workers build ahead into pinned memory; a CPU has no core to spare."""
    workers = 0 if device.type == "cpu" else min(loader_workers(), len(keys) // KEYS_PER_WORKER)
    if workers == 0:
        return map(build, keys)
    # Its own generator keeps the loader from drawing on the global one.
    loader = DataLoader(_Built(build, keys), None, num_workers=workers, pin_memory=True, generator=torch.Generator())
    return map(_reraised, loader)


def loader_workers() -> int:
    """`$SGG_WORKERS`. By default none where they are not forked: each would run the user's script again."""
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    default = min(4, os.cpu_count() or 1) if method == "fork" else 0
    text = os.environ.get("SGG_WORKERS") or str(default)
    if not text.isdecimal():
        raise InputError(f"$SGG_WORKERS is {text!r}; it must be a number of processes, such as 0 or 4")
    return int(text)


class _Built(Dataset, Generic[Item]):
    def __init__(self, build: Callable[[Any], Item], keys: Sequence[Any]) -> None:
        self._build = build
        self._keys = keys

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, index: int) -> Item | InputError:
        try:
            return self._build(self._keys[index])
        except InputError as error:  # raised in a worker, its message would be wrapped in a traceback
            return error


def _reraised(item: Item | InputError) -> Item:
    if isinstance(item, InputError):
        raise item
    return item
