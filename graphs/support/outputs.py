"""Which files a command may replace, as docs/files.md states it; and tables of results."""

import csv
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from graphs.errors import InputError
from graphs.support.files import (
    PARTIAL,
    PLACERS,
    RECORD,
    atomic,
    refuse_folder,
    refuse_inputs,
    relative_path,
    require_writable,
)

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def claimed(
    paths: Iterable[Path], *, command: str, force: bool, inputs: Iterable[Path | str] = (), source: Iterable[Path] = ()
) -> Iterator[None]:
    """Refuse to start unless `command` may write all these files. Those that `atomic` then writes become its own.

    It may write a new file, and one that it wrote from the same `source` and that nobody has edited since.

    Args:
        force: It may replace any other file too.
        inputs: The files that it reads, which it never replaces.
        source: What the files are made from, where one made from something else is another result worth keeping.
    """
    paths, origins = list(paths), [str(path.resolve()) for path in source]
    refuse_inputs(paths, inputs)
    records = {folder: _Record(folder, command, origins, force) for folder in {path.parent for path in paths}}
    for path in paths:
        refuse_folder(path)
        if not records[path.parent].allows(path):
            raise InputError(
                f"{path} exists, and `{command}` did not write it{' from this input' * bool(origins)}, or it was "
                "edited since; choose another output, or replace it with --force"
            )
    placers = {records[path.parent].folder / path.name: records[path.parent].place for path in paths}
    PLACERS.update(placers)
    try:
        yield
    finally:
        for place in placers:
            PLACERS.pop(place, None)


class _Record:
    """A folder's record, for one command: a line for each file written, with a digest of its writer, name and content.

    Lines are only appended, so processes need no lock, and a damaged line loses nothing but its own file's claim.
    """

    def __init__(self, folder: Path, command: str, source: Sequence[str], force: bool) -> None:
        require_writable(folder)
        self.folder, self._force = folder.resolve(), force
        writer = [command, sorted(relative_path(path, self.folder) for path in source)]  # a project may move
        self._writer = hashlib.sha256(json.dumps(writer).encode()).digest()
        self._file, self._bytes_read = self.folder / RECORD, 0
        self._lines: set[bytes] = set()

    def allows(self, path: Path) -> bool:
        if self._force or not os.path.lexists(path):
            return True
        return not path.is_symlink() and self._has(self._line(path.name, path))

    def place(self, scratch: Path, path: Path) -> None:
        """The line comes first, so that a kill at any moment leaves a file that has one."""
        line = self._line(path.name, scratch)
        if not self._has(line) and not self._file.is_symlink():
            with suppress(PermissionError), self._file.open("ab") as file:  # it may be a colleague's
                file.write(b"\n" + line)
        with suppress(OSError):  # unlike a rename, this fails if another process has just taken the name
            return path.hardlink_to(scratch)
        if self.allows(path):
            scratch.replace(path)
        else:
            kept = scratch.replace(path.with_name(f"new-{scratch.name.removeprefix(PARTIAL)[:8]}{path.suffix}"))
            raise InputError(f"{path} was written or edited while this command ran, and stays; the result is in {kept}")

    def _line(self, name: str, content: Path) -> bytes:
        with content.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").digest()
        return hashlib.sha256(self._writer + digest + os.fsencode(name)).hexdigest()[:32].encode()

    def _has(self, line: bytes) -> bool:
        if line not in self._lines and self._file.is_file():  # take in what has been added since the last look
            with suppress(PermissionError), self._file.open("rb") as file:
                file.seek(self._bytes_read)
                self._lines.update(file.read().split())
                self._bytes_read = file.tell()
        return line in self._lines


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write rows, with floats to four decimals. Text that a spreadsheet would run as a formula gets a leading `'`."""
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"
    return round(value, 4) if isinstance(value, float) else value
