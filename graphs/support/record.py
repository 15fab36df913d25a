"""The hidden file by which commands know what they wrote in a folder."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from graphs.support.files import RECORD, relative_path

_DIGEST_LENGTH = 32


class WrittenFiles:
    """A folder's record of the files that commands wrote, as one command reads and extends it. Lines are of two kinds:

    - `DIGEST`, of a writer, a file's name and its content, says that this writer wrote that file.
    - `NAME:TOKEN`, with a digest of the name, says that the command with this token is about to replace that file.

    Lines are only appended. So processes need no lock, and a damaged line loses nothing but its own file's claim.

    Args:
        source: What the command's files are made from. It is part of the writer.
    """

    def __init__(self, folder: Path, command: str, source: Iterable[Path] = ()) -> None:
        self.folder = folder.resolve()
        self._file = self.folder / RECORD
        origins = sorted(relative_path(str(path.resolve()), self.folder) for path in source)  # a project may move
        self._writer = hashlib.sha256(json.dumps([command, origins]).encode()).digest()
        self._token = uuid.uuid4().hex[:8].encode()
        self._bytes_read = 0
        self._written: set[bytes] = set()
        self._first_token: dict[bytes, bytes] = {}  # by the digest of a name
        self._read_new_lines()
        self._first_token.clear()  # what was announced before this command started binds nobody

    def wrote(self, path: Path) -> bool:
        """Whether this writer wrote the file, and nobody has edited it since."""
        if not self._written or path.is_symlink():
            return False
        return self._line(path.name, path) in self._written

    def add(self, name: str, content: Path) -> None:
        """Record that this writer's file of that name has the content of that file."""
        line = self._line(name, content)
        if line not in self._written:
            self._written.add(line)
            self._append(line)

    def is_first_to_replace(self, name: str) -> bool:
        """Announce that the file will be replaced, and say whether no other command has done so since this began.

        All commands read the lines in one order, so they agree on the first, however close together they come.
        """
        key = _digest(os.fsencode(name))
        self._append(key + b":" + self._token)
        self._read_new_lines()
        return self._first_token.get(key, self._token) == self._token

    def _line(self, name: str, content: Path) -> bytes:
        with content.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").digest()
        return _digest(self._writer + digest + os.fsencode(name))

    def _append(self, line: bytes) -> None:
        if self._file.is_symlink():
            return
        with suppress(PermissionError), self._file.open("ab") as file:  # it may be a colleague's
            file.write(b"\n" + line)

    def _read_new_lines(self) -> None:
        if not self._file.is_file():
            return
        with suppress(PermissionError), self._file.open("rb") as file:
            file.seek(self._bytes_read)
            for line in file.read().split():
                digest, _, token = line.partition(b":")
                if token:
                    self._first_token.setdefault(digest, token)
                else:
                    self._written.add(digest)
            self._bytes_read = file.tell()


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH].encode()
