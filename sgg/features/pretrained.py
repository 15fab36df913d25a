"""A pretrained model's files, on the Hugging Face Hub or in a folder."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch

from graphs.errors import InputError
from graphs.support.hardware import has_fast_bf16
from graphs.support.hub import PUBLISHED, is_folder, model_folder, pretrained

_LOCAL_FILES = ("*.json", "*.safetensors")


class Pretrained:
    """Subclasses build their network in the cached property `_loaded`, so work on cached results never waits for it.

    Args:
        name: Such as `facebook/dinov2-small`, or a folder that timm or transformers saved. A folder comes first,
            unless the name begins with `PUBLISHED`.
        revision: A commit on the Hub, or the digest that a folder's files must have. By default, the one on disk.
        runtime: The setting of that name.
    """

    networks: ClassVar[tuple[str, ...]] = ("_loaded",)  # the cached properties that hold weights

    def __init__(self, name: str, *, revision: str | None = None, runtime: str = "fp32") -> None:
        self.name = name.removeprefix(PUBLISHED)
        self.is_local = is_folder(name)
        self.runtime = runtime
        self._source = name if self.is_local else PUBLISHED + self.name
        self._revision = _digest(self.local_files()) if self.is_local else revision
        if revision not in (None, self._revision):
            raise InputError(f"{name}: these are not the files that the run was trained with")

    def __getstate__(self) -> dict[str, Any]:
        """A loader worker gets no network: it never runs one."""
        return {name: value for name, value in vars(self).items() if name not in self.networks}

    @cached_property
    def revision(self) -> str:
        return self._revision or model_folder(self._source).name

    @property
    def key(self) -> str:
        """All about the model that changes its results. A folder's name does not."""
        return f"{'' if self.is_local else self.name}@{self.revision}"

    @property
    def config_path(self) -> Path:
        return model_folder(self._source, revision=self.revision) / "config.json"

    def runtime_on(self, device: torch.device) -> str:
        """A network or device that has no int8 takes the next fastest."""
        if self.runtime in ("fp32", "bf16"):
            return self.runtime
        return "bf16" if has_fast_bf16(device) else "fp32"

    def precision(self, device: torch.device) -> torch.autocast:
        return torch.autocast(device.type, torch.bfloat16, enabled=self.runtime_on(device) == "bf16")

    def load(self, kind: Any, **options: Any) -> Any:
        """What a class of transformers makes of these files. The Hub is asked only for those that are not on disk."""
        return pretrained(kind, self._source, revision=self.revision, **options)

    def load_network(self, kind: Any, *, may_lack: str | None = None, **options: Any) -> Any:
        """`load` in float32, refusing files that lack a tensor: transformers would start that one at random."""
        network, report = self.load(kind, dtype="float32", output_loading_info=True, **options)
        missing = sorted(key for key in report["missing_keys"] if not (may_lack and may_lack in key))
        if missing:
            raise InputError(f"{self.name}: its weights lack {missing[0]}")
        return network

    def local_files(self) -> list[Path]:
        files = sorted(file for pattern in _LOCAL_FILES for file in Path(self.name).glob(pattern))
        if not any(file.name == "config.json" for file in files) or all(file.suffix == ".json" for file in files):
            raise InputError(f"{self.name}: a model's folder needs config.json and weights in .safetensors")
        return files


def content_digest(path: Path) -> str:
    """Of a file, or of a model's folder."""
    return Pretrained(str(path)).revision if path.is_dir() else _digest([path])


def _digest(files: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
