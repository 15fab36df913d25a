"""Which files a command may replace, as docs/files.md states it; and tables of results."""

import csv
import filecmp
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from graphs.errors import InputError
from graphs.support.files import (
    PLACERS,
    WRITTEN_MEANWHILE,
    atomic,
    identity_of,
    keep_beside,
    refuse_folder,
    refuse_inputs,
    require_writable,
    state_of,
)
from graphs.support.record import WrittenFiles

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def claimed(
    paths: Iterable[Path],
    *,
    command: str,
    force: bool,
    inputs: Iterable[Path | str] = (),
    source: Iterable[Path] = (),
    at_start: Mapping[Path, str | None] | None = None,
) -> Iterator[None]:
    """Refuse to start unless `command` may write all these files. Those that `atomic` then writes become its own.

    It may write a new file, and one that it wrote from the same `source` and that nobody has edited since. It never
    replaces a file that is written while it runs, even with `force`: its result is then kept under another name.

    Args:
        force: It may replace any other file too.
        inputs: The files that it reads, which it never replaces. In a folder among them, such as a run, it replaces
            only its own earlier results.
        source: What the files are made from, where one made from something else is another result worth keeping.
        at_start: The `state_of` some paths when the command started, if it has worked for long before this claim.
    """
    paths = list(paths)
    source = list(source)
    claims = {folder: _Claim(folder, command, source) for folder in {path.parent for path in paths}}
    existing = []
    for path in paths:
        state = claims[path.parent].watch(path)
        if state is not None:
            existing.append(path)
            if at_start and at_start.get(path, state) != state:
                raise InputError(f"{path} {WRITTEN_MEANWHILE}, and stays; choose another output")

    if existing:
        inputs = list(inputs)
        refuse_inputs(existing, inputs)
        input_folders = _InputFolders(inputs)
        for path in existing:
            refuse_folder(path)
            holder = input_folders.holding(path)
            if (force and holder is None) or claims[path.parent].record.wrote(path):
                continue
            if holder is not None:
                raise InputError(f"{path} lies in {holder}, which is an input of this command; choose another output")
            origin = " from this input" if source else ""
            raise InputError(
                f"{path} exists, and `{command}` did not write it{origin}, or it was edited since; "
                "choose another output, or replace it with --force"
            )

    placers = {claims[path.parent].record.folder / path.name: claims[path.parent].place for path in paths}
    PLACERS.update(placers)
    try:
        yield
    finally:
        for place in placers:
            PLACERS.pop(place, None)


class _Claim:
    """The files that one command will write in one folder."""

    def __init__(self, folder: Path, command: str, source: Sequence[Path]) -> None:
        require_writable(folder)
        self.record = WrittenFiles(folder, command, source)
        self._states: dict[str, str | None] = {}  # by name: the file as the command found it, or last wrote it

    def watch(self, path: Path) -> str | None:
        """Remember the file's present state, which alone may be replaced, and return it."""
        self._states[path.name] = state_of(path)
        return self._states[path.name]

    def place(self, scratch: Path, path: Path) -> None:
        """Give the scratch file the name `path`, unless something else has written that since the claim."""
        self.record.add(path.name, scratch)  # first, so that a kill at any moment leaves a file that is on record
        state = state_of(scratch)
        if _linked_to_new(scratch, path):
            self._states[path.name] = state
        elif self._is_as_claimed(path) and self.record.is_first_to_replace(path.name):
            try:
                scratch.replace(path)
            except PermissionError:  # as Windows answers while another program, such as a spreadsheet, has it open
                keep_beside(scratch, path, "is protected, or open in another program")
            self._states[path.name] = state
        elif not (path.is_file() and filecmp.cmp(scratch, path, shallow=False)):  # an equal result loses nothing
            keep_beside(scratch, path, WRITTEN_MEANWHILE)

    def _is_as_claimed(self, path: Path) -> bool:
        return state_of(path) in (None, self._states[path.name])


def _linked_to_new(scratch: Path, path: Path) -> bool:
    """Unlike a rename, a link fails if the name is taken. It also fails on a disk that has no links."""
    try:
        path.hardlink_to(scratch)
    except OSError:
        return False
    return True


class _InputFolders:
    """The folders among a command's inputs."""

    def __init__(self, inputs: Iterable[Path | str]) -> None:
        self._by_identity: dict[tuple[int, int] | None, Path] = {}
        for folder in (Path(name) for name in inputs if name):
            with suppress(OSError):  # it is a file, or a name that is not on disk
                for entry in [folder, *folder.iterdir()]:  # an entry may be a link that leads out of the folder
                    self._by_identity[identity_of(entry)] = folder
        self._by_identity.pop(None, None)

    def holding(self, path: Path) -> Path | None:
        """The folder in which the file lies, at any depth, if there is one."""
        if not self._by_identity:
            return None
        parent = path.parent.resolve()
        for identity in map(identity_of, [path, parent, *parent.parents]):
            if identity in self._by_identity:
                return self._by_identity[identity]
        return None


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
