"""Finished images, on disk until their outputs are whole, so that a stopped `predict` can go on."""

import hashlib
import os
import uuid
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from graphs.support.files import PARTIAL

Place = tuple[str, int]  # a file's name, and where a line starts in it


class Journal(ExitStack):
    """Hidden files beside `target`, with a line for each image: a checksum, a key and some fields, between tabs.

    Each process only appends, to a new file of its own. So none needs a lock, and a kill tears at most one line.
    """

    def __init__(self, target: Path) -> None:
        super().__init__()
        self._folder = target.parent
        self._prefix = f"{PARTIAL}predict-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:8]}-"
        self._name = self._prefix + uuid.uuid4().hex
        self._files: dict[str, IO[bytes]] = {}
        self.earlier = sorted(path.name for path in self._folder.glob(f"{self._prefix}*"))

    def places(self) -> dict[bytes, Place]:
        """Of the whole lines that earlier commands left, by their keys."""
        places = {}
        for name in self.earlier:
            start = 0
            for line in self._file(name):
                checksum, _, content = line.partition(b"\t")
                if checksum == _checksum(content):
                    places[content.partition(b"\t")[0]] = name, start
                start += len(line)
        return places

    def add(self, key: bytes, fields: Sequence[bytes]) -> Place:
        self._folder.mkdir(parents=True, exist_ok=True)
        file, content = self._file(self._name), b"\t".join([key, *fields]) + b"\n"
        start = file.tell()
        file.write(_checksum(content) + b"\t" + content)
        file.flush()
        return self._name, start

    def fields(self, place: Place) -> list[bytes]:
        file = self._file(place[0])
        file.seek(place[1])
        return file.readline()[:-1].split(b"\t")[2:]

    def remove(self) -> None:
        self.close()
        for name in {*self.earlier, *self._files}:
            with suppress(OSError):  # another command may have it open, or have removed it
                (self._folder / name).unlink()

    def _file(self, name: str) -> IO[bytes]:
        if name not in self._files:
            self._files[name] = self.enter_context((self._folder / name).open("x+b" if name == self._name else "rb"))
        return self._files[name]


def _checksum(content: bytes) -> bytes:
    return b"%08x" % zlib.crc32(content)
