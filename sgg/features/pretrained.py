"""A pretrained model's files, on the Hugging Face Hub or in a folder."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from graphs.errors import InputError
from graphs.support.hardware import has_fast_bf16
from graphs.support.hub import loading, pretrained
from sgg.features.cache import FeatureCache

Result = dict[str, Tensor]  # what a frozen network makes of one image
_LOCAL_FILES = ("*.json", "*.safetensors")


class Pretrained:
    """Subclasses build their network in the cached property `_loaded`, so work on cached results never waits for it.

    Args:
        name: Such as `facebook/dinov2-small`, or a folder that timm or transformers saved.
        revision: A commit on the Hub, or the digest that a folder's files must have. By default, the present one.
        runtime: The setting of that name.
    """

    def __init__(self, name: str, *, revision: str | None = None, runtime: str = "fp32") -> None:
        self.name, self.is_local, self.runtime = name, Path(name).is_dir(), runtime
        self._revision = _digest(self.local_files()) if self.is_local else revision
        if revision not in (None, self._revision):
            raise InputError(f"{name}: these are not the files that the run was trained with")

    def __getstate__(self) -> dict[str, Any]:
        """A loader worker gets no network: it never runs one."""
        return {name: value for name, value in vars(self).items() if name not in ("_loaded", "_int8")}

    @cached_property
    def revision(self) -> str:
        return self._revision or self._downloaded_config(None).parent.name

    @property
    def key(self) -> str:
        """All about the model that changes its results. A folder's name does not."""
        return f"{'' if self.is_local else self.name}@{self.revision}"

    @property
    def config_path(self) -> Path:
        return Path(self.name, "config.json") if self.is_local else self._downloaded_config(self.revision)

    def runtime_on(self, device: torch.device) -> str:
        """A network or device that has no int8 takes the next fastest."""
        return self.runtime if self.runtime in ("fp32", "bf16") else "bf16" if has_fast_bf16(device) else "fp32"

    def precision(self, device: torch.device) -> torch.autocast:
        return torch.autocast(device.type, torch.bfloat16, enabled=self.runtime_on(device) == "bf16")

    def load(self, kind: Any, **options: Any) -> Any:
        """What a class of transformers makes of these files. The Hub is not asked for those that sufficed before."""
        if self.is_local:
            return pretrained(kind, self.name, **options)

        def on_disk() -> str:  # merely trying is not safe: without its files, a tokenizer loads empty
            files = sorted(file.name for file in self.config_path.parent.iterdir() if file.exists())
            return f"{self.name}@{self.revision} {kind.__name__} {files}"

        complete = FeatureCache(kind="downloads")
        loaded = pretrained(
            kind, self.name, revision=self.revision, local_files_only=complete.holds(on_disk()), **options
        )
        complete.put(on_disk(), {})
        return loaded

    def load_network(self, kind: Any, *, may_lack: str | None = None, **options: Any) -> Any:
        """`load` in float32, refusing files that lack a tensor: transformers would start that one at random."""
        network, report = self.load(kind, dtype="float32", output_loading_info=True, **options)
        if missing := sorted(key for key in report["missing_keys"] if not (may_lack and may_lack in key)):
            raise InputError(f"{self.name}: its weights lack {missing[0]}")
        return network

    def local_files(self) -> list[Path]:
        files = sorted(file for pattern in _LOCAL_FILES for file in Path(self.name).glob(pattern))
        if not any(file.name == "config.json" for file in files) or all(file.suffix == ".json" for file in files):
            raise InputError(f"{self.name}: a model's folder needs config.json and weights in .safetensors")
        return files

    def _downloaded_config(self, revision: str | None) -> Path:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        with loading(self.name):
            if revision and isinstance(
                path := try_to_load_from_cache(self.name, "config.json", revision=revision), str
            ):
                return Path(path)
            return Path(hf_hub_download(self.name, "config.json", revision=revision))


def content_digest(path: Path) -> str:
    """Of a file, or of a model's folder."""
    return Pretrained(str(path)).revision if path.is_dir() else _digest([path])


def _digest(files: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
