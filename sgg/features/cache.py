"""The encoder's results on disk, under a size limit."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from graphs.errors import InputError
from graphs.support.console import note

DEFAULT_GIGABYTES = 20


class FeatureCache:
    """One file a result. Any number of processes may share the folder, and may be killed at any moment.

    A full cache makes room by deleting the maps that were last used before this object was made. It keeps those
    used since: training reads in cycles, where deleting the least recently used would make every read miss.

    Args:
        folder: By default `$SGG_CACHE`, or the user's cache folder.
        gigabytes: By default `$SGG_CACHE_GB`, or 20. With 0 nothing is stored.
        kind: Names the subfolder, which has the limit to itself.
    """

    def __init__(self, folder: Path | None = None, *, gigabytes: float | None = None, kind: str = "maps") -> None:
        self.folder = (folder or Path(os.environ.get("SGG_CACHE") or user_cache_path("sgg-pyg"))) / f"{kind}-1"
        self._limit = _gigabytes_from_environment() * 1e9 if gigabytes is None else gigabytes * 1e9
        self._made = time.time()
        self._stale: list[Path] | None = None  # newest first
        self.is_full = self._limit == 0

    def holds(self, key: str) -> bool:
        """Whether the map is there. Asking counts as a use."""
        try:
            os.utime(self._path(key), (time.time(),) * 2)
        except OSError:  # also in a folder that may only be read
            return os.access(self._path(key), os.R_OK)
        return True

    def get(self, key: str) -> dict[str, Tensor] | None:
        """None also for an entry that was deleted meanwhile, or is damaged: it is computed again."""
        if self.holds(key):
            with suppress(OSError, SafetensorError), self._path(key).open("rb") as file:
                payload = file.read(max(os.fstat(file.fileno()).st_size - 8, 0))
                if file.read() == _checksum(payload):
                    return load(payload)
        return None

    def put(self, key: str, result: dict[str, Tensor]) -> None:
        """Store a result if it fits."""
        self.put_all({key: result})

    def put_all(self, results: dict[str, dict[str, Tensor]]) -> None:
        """`put` for each key, under one lock."""
        if self.is_full or not results:
            return
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "lock"):
                for key, result in results.items():
                    if self.get(key) is None:  # or another process was faster
                        self._write(key, save({name: tensor.contiguous() for name, tensor in result.items()}))
        except OSError as error:
            self.is_full = True
            note(f"the cache in {self.folder} takes no more maps ({error}); the others are computed when needed")

    def _write(self, key: str, payload: bytes) -> None:
        if not self._reserve(len(content := payload + _checksum(payload))):
            raise OSError(f"it has reached its limit of {self._limit / 1e9:g} GB, which $SGG_CACHE_GB sets")
        # Under the lock one scratch name serves all, so a killed writer's file is reused, never read.
        (self.folder / "scratch").write_bytes(content)
        (self.folder / "scratch").replace(self._path(key))
        self.holds(key)

    def _reserve(self, size: int) -> bool:
        """Count `size` as used, deleting stale maps if need be. A kill leaves the count too high, never too low."""
        ledger = self.folder / "bytes-used"
        ledger.touch()
        if self._stale is None or len(count := ledger.read_bytes()) != 8:
            entries = sorted((path.stat().st_mtime, path.stat().st_size, path) for path in self.folder.glob("*.map"))
            self._stale = [path for used_at, _, path in reversed(entries) if used_at < self._made]
            used = sum(entry[1] for entry in entries)
        else:
            used = int.from_bytes(count)
        while used + size > self._limit and self._stale:
            path = self._stale.pop()
            with suppress(FileNotFoundError):
                if (status := path.stat()).st_mtime < self._made:
                    path.unlink()
                    used -= status.st_size
        fits = used + size <= self._limit
        with ledger.open("r+b") as file:  # in place: replacing or truncating a file makes ext4 flush it to disk
            file.write((used + size * fits).to_bytes(8))
        return fits

    def _path(self, key: str) -> Path:
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()}.map"


def _checksum(content: bytes) -> bytes:
    """A sum of words, since every training step reads its maps, and a CRC would take ten times as long."""
    words = np.frombuffer(content, "<u8", len(content) // 8)
    return ((int(words.sum()) + int.from_bytes(content[words.nbytes :]) + len(content)) % 2**64).to_bytes(8)


def _gigabytes_from_environment() -> float:
    text = os.environ.get("SGG_CACHE_GB") or str(DEFAULT_GIGABYTES)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise InputError(f"$SGG_CACHE_GB is {text!r}; it must be a number of gigabytes, such as 50")
