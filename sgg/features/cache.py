"""The encoder's results on disk, under a size limit."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from graphs.errors import InputError
from graphs.support.console import note
from graphs.support.locks import lock

DEFAULT_GIGABYTES = 20
_WORD = 8  # bytes, of an entry's checksum and of the count in the ledger


class FeatureCache:
    """One file a result. Any number of threads and processes may share the folder, and may be killed at any moment.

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
        now = time.time()
        try:
            os.utime(self._path(key), (now, now))
        except OSError:  # also in a folder that may only be read
            return os.access(self._path(key), os.R_OK)
        return True

    def get(self, key: str) -> dict[str, Tensor] | None:
        """None also for an entry that was deleted meanwhile, or is damaged: it is computed again."""
        if self.holds(key):
            with suppress(OSError, SafetensorError), self._path(key).open("rb") as file:
                payload = file.read(max(os.fstat(file.fileno()).st_size - _WORD, 0))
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
            with lock(self.folder / "lease"):
                for key, result in results.items():
                    if self.get(key) is None:  # or another process was faster
                        self._write(key, save({name: tensor.contiguous() for name, tensor in result.items()}))
        except OSError as error:
            self.is_full = True
            note(f"the cache in {self.folder} takes no more maps ({error}); the others are computed when needed")

    def _write(self, key: str, payload: bytes) -> None:
        content = payload + _checksum(payload)
        if not self._reserve(len(content)):
            raise OSError(f"it has reached its limit of {self._limit / 1e9:g} GB, which $SGG_CACHE_GB sets")
        # Each key has its own scratch file, so a writer that lost its lease cannot put a result under another's key.
        scratch = self._path(key).with_suffix(".scratch")
        scratch.write_bytes(content)
        try:
            scratch.replace(self._path(key))
        except PermissionError:  # Windows replaces no file that is being read; a later `put` tries again
            scratch.unlink()
        self.holds(key)

    def _reserve(self, size: int) -> bool:
        """Count `size` as used, deleting stale maps if need be. A kill leaves the count too high, never too low."""
        ledger = self.folder / "bytes-used"
        ledger.touch()
        count = ledger.read_bytes()
        is_counted = self._stale is not None and len(count) == _WORD
        used = int.from_bytes(count) if is_counted else self._take_stock()
        while used + size > self._limit and self._stale:
            used -= self._delete_unless_used(self._stale.pop())
        fits = used + size <= self._limit
        if fits:
            used += size
        with ledger.open("r+b") as file:  # in place: replacing or truncating a file makes ext4 flush it to disk
            file.write(used.to_bytes(_WORD))
        return fits

    def _take_stock(self) -> int:
        """List the stale maps, delete what killed writers have left, and return the bytes that all maps take."""
        entries = {}
        for path in self.folder.iterdir():
            if path.suffix == ".map":
                entries[path] = path.stat()
            elif path.suffix == ".scratch":
                path.unlink()
        stale = [path for path, status in entries.items() if status.st_mtime < self._made]
        self._stale = sorted(stale, key=lambda path: entries[path].st_mtime, reverse=True)
        return sum(status.st_size for status in entries.values())

    def _delete_unless_used(self, path: Path) -> int:
        """Delete a map that nobody has used since this object was made, and return the bytes that this frees."""
        with suppress(FileNotFoundError, PermissionError):  # Windows deletes no file that is being read
            status = path.stat()
            if status.st_mtime < self._made:
                path.unlink()
                return status.st_size
        return 0

    def _path(self, key: str) -> Path:
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()}.map"


def _checksum(content: bytes) -> bytes:
    """A sum of words, since every training step reads its maps, and a CRC would take ten times as long."""
    words = np.frombuffer(content, "<u8", len(content) // _WORD)
    remainder = int.from_bytes(content[words.nbytes :])
    total = int(words.sum()) + remainder + len(content)
    return (total % 2**64).to_bytes(_WORD)


def _gigabytes_from_environment() -> float:
    text = os.environ.get("SGG_CACHE_GB") or str(DEFAULT_GIGABYTES)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise InputError(f"$SGG_CACHE_GB is {text!r}; it must be a number of gigabytes, such as 50")
