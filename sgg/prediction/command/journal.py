"""Finished images, on disk until their outputs are whole, so that a stopped `predict` can go on."""

import hashlib
import os
import uuid
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from graphs.support.files import PARTIAL, state_of


class Entry(NamedTuple):
    """One finished image, and where its line is."""

    key: bytes  # a digest of what was asked: the image's record, the run and the options
    stamp: bytes  # a digest of the states that its photo and its drawing then had
    file_name: str
    offset: int


class Journal:
    """Hidden files beside `target`, with a line for each image: a checksum, a key, a stamp and fields, between tabs.

    Each process only appends, to a new file of its own. So none needs a lock, and a kill tears at most one line.

    Attributes:
        earlier: The files that other commands with this target had left when this one started, each with its state.
    """

    def __init__(self, target: Path) -> None:
        self._folder = target.parent
        prefix = f"{PARTIAL}predict-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:8]}-"
        self._own_name = prefix + uuid.uuid4().hex
        self._open_files: dict[str, IO[bytes]] = {}
        self.earlier = {path.name: state_of(path) for path in sorted(self._folder.glob(f"{prefix}*"))}

    def earlier_entries(self) -> dict[tuple[bytes, bytes], Entry]:
        """The images that earlier commands finished, by their keys and stamps."""
        return {(entry.key, entry.stamp): entry for name in self.earlier for entry in self._entries(name)}

    def add(self, key: bytes, stamp: bytes, fields: Sequence[bytes]) -> Entry:
        """Append a line. No field may hold a tab or a line break."""
        self._folder.mkdir(parents=True, exist_ok=True)
        file = self._file(self._own_name)
        entry = Entry(key, stamp, self._own_name, file.tell())
        content = b"\t".join([key, stamp, *fields]) + b"\n"
        file.write(_checksum(content) + b"\t" + content)
        file.flush()
        return entry

    def fields(self, entry: Entry) -> list[bytes]:
        file = self._file(entry.file_name)
        file.seek(entry.offset)
        columns = file.readline().removesuffix(b"\n").split(b"\t")
        return columns[3:]  # after the checksum, the key and the stamp

    def remove(self, delivered: Collection[Entry]) -> list[Path]:
        """Delete the files that hold nothing but what has been delivered, and return those of other commands that stay.

        A file stays if it has a graph of another image, run or option, or if its command is still adding to it.
        """
        spent = {entry.file_name for entry in delivered} - self.earlier.keys()  # of this command's processes
        keys = {entry.key for entry in delivered} if self.earlier else set()
        kept = []
        for name, state in self.earlier.items():
            if state_of(self._folder / name) != state:
                continue
            if all(entry.key in keys for entry in self._entries(name)):
                spent.add(name)
            else:
                kept.append(self._folder / name)
        self.close()  # Windows deletes no open file
        for name in spent:
            with suppress(OSError):  # another command may have it open, or have removed it
                (self._folder / name).unlink()
        return kept

    def close(self) -> None:
        for file in self._open_files.values():
            file.close()
        self._open_files.clear()

    def _entries(self, name: str) -> Iterator[Entry]:
        """The whole lines of an earlier file."""
        try:
            file = self._file(name)
        except FileNotFoundError:  # its command has finished meanwhile
            return
        file.seek(0)
        offset = 0
        for line in file:
            checksum, _, content = line.partition(b"\t")
            if checksum == _checksum(content):
                key, stamp, _ = content.split(b"\t", maxsplit=2)
                yield Entry(key, stamp, name, offset)
            offset += len(line)

    def _file(self, name: str) -> IO[bytes]:
        if name not in self._open_files:
            mode = "a+b" if name == self._own_name else "rb"
            self._open_files[name] = (self._folder / name).open(mode)
        return self._open_files[name]


def _checksum(content: bytes) -> bytes:
    return b"%08x" % zlib.crc32(content)
