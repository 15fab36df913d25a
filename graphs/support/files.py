"""Writing files so that nothing is lost.

A result is first written under a hidden scratch name, and renamed when it is whole. Windows refuses to rename a file
that is open or mapped, so a caller closes what it wrote before its `atomic` block ends.
"""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from graphs.errors import InputError

PARTIAL = ".partial-"  # how the name of a scratch file or folder begins
RECORD = ".sgg-written"  # in each folder, which of its files the commands wrote
WRITTEN_MEANWHILE = "was written or edited while this command ran"
_LISTING = f"{PARTIAL}listing"  # in a scratch folder, what is being moved out of it

# By `place_of` a file that a command has claimed: what puts a scratch file there, in place of a plain rename.
PLACERS: dict[Path, Callable[[Path, Path], object]] = {}


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` when the block ends well, so `path` is never half written."""
    refuse_folder(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{PARTIAL}{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        place = PLACERS.get(place_of(path), Path.replace)
        place(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def atomic_folder(
    path: Path, *, force: bool = False, inputs: Iterable[Path | str] = (), last: str = ""
) -> Iterator[Path]:
    """Yield a scratch folder whose content `path`, which must be new or empty, gets when the block ends well.

    A folder that exists may be a mount point or the working directory, so it is filled file by file. What another
    command writes there in the meantime stays, and this result is then kept under another name.

    Args:
        force: `path` may hold other things. Only files of the same names are replaced, and never one of `inputs`.
        last: The name of the file that shows the folder to be complete.
    """
    require_empty_folder(path, force=force)
    scratch = (path if path.exists() else path.parent) / f"{PARTIAL}{uuid.uuid4().hex}"
    scratch.mkdir(parents=True)
    started = scratch.stat().st_mtime_ns  # by the disk's clock, which on a network is not this machine's
    abandoned = _listings(path)
    try:
        yield scratch
        if not _renamed_to_new(scratch, path):
            if not force and _holds_more(path, _half_moved(path)):
                keep_beside(scratch, path, WRITTEN_MEANWHILE)
            _fill(path, scratch, inputs=inputs, last=last, started=started, abandoned=abandoned)
    finally:
        if not (scratch / _LISTING).exists():
            shutil.rmtree(scratch, ignore_errors=True)


def keep_beside(scratch: Path, path: Path, cause: str) -> NoReturn:
    """Give a result that cannot take the place of `path` a name of its own, and tell the user of it."""
    kept = scratch.rename(scratch.with_name(f"new-{uuid.uuid4().hex[:8]}{scratch.suffix}"))
    raise InputError(f"{path} {cause}, and stays; the result is in {kept}")


def place_of(path: Path) -> Path:
    """One spelling for the entry that a rename to `path` replaces: a link itself, and not its target."""
    return path.parent.resolve() / path.name


def relative_path(path: str, folder: Path) -> str:
    """`path` as a file in `folder` names it, on any system."""
    with suppress(ValueError):  # on Windows, no relative path leads to another drive
        path = os.path.relpath(path, folder)
    return path.replace(os.sep, "/")


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def state_of(path: Path) -> str | None:
    """A text that changes when a file is written, and not when it is renamed. It is `None` if nothing is there."""
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return "folder" if path.is_dir() else f"{status.st_size} {status.st_mtime_ns}"


def identity_of(path: Path | str) -> tuple[int, int] | None:
    """What all names of one file or folder have in common. It is `None` if nothing is there."""
    try:
        status = os.stat(path)  # noqa: PTH116, since a Path would take the empty name for the working directory
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def refuse_inputs(outputs: Iterable[Path], inputs: Iterable[Path | str]) -> None:
    """Refuse to write a file that the command reads, under any of its names."""
    existing = {identity_of(out): out for out in outputs}
    existing.pop(None, None)
    if not existing:
        return
    for identity in map(identity_of, inputs):
        if identity in existing:
            raise InputError(f"{existing[identity]} is an input of this command; choose another output")


def require_empty_folder(out: Path, *, force: bool = False) -> None:
    """Refuse an output folder that cannot be written or, without `force`, holds anything. It need not exist."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is not an empty folder, but a file; choose another output")
    if out.exists() and not force and _holds_more(out, _half_moved(out)):
        raise InputError(f"{out} is not an empty folder; choose another output, or write into it with --force")
    require_writable(out)


def require_writable(folder: Path) -> None:
    """The folder need not exist."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"cannot write in {folder}: {nearest} is a file, not a folder")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write in {folder}: {nearest} is not a folder that you may write to")


def refuse_folder(out: Path) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder; name a file to write")
    if out.exists() and not out.is_file():
        raise InputError(f"{out} is a device or a pipe; name a file to write")


def _renamed_to_new(scratch: Path, path: Path) -> bool:
    """Give the scratch folder the name `path` if that is free, and say whether it was."""
    if path.exists():
        return False
    _touch_files(scratch)
    try:
        scratch.rename(path)
    except OSError:
        if not path.is_dir():
            raise
        return False  # another command has just taken the name
    return True


def _fill(
    folder: Path, scratch: Path, *, inputs: Iterable[Path | str], last: str, started: int, abandoned: set[Path]
) -> None:
    """Move the content of `scratch` into `folder`, unless a file that this would replace is newer than `started`.

    Args:
        abandoned: The listings that interrupted commands had left in the folder when this one started.
    """
    names = [path.relative_to(scratch) for path in scratch.rglob("*")]
    names.sort(key=lambda name: (name == Path(last), name))
    targets = []
    for name in names:
        if (scratch / name).is_dir():
            require_writable(folder / name)
        else:
            refuse_folder(folder / name)
            targets.append(folder / name)
    leftovers = _half_moved(folder)
    refuse_inputs([*leftovers, *targets], inputs)

    # Each command writes its listing before it looks for others', so of two that fill at once, one sees the other.
    _touch_files(scratch)
    listing = scratch / _LISTING
    write_text(listing, json.dumps({str(name): state_of(scratch / name) for name in names}))
    is_being_filled = any(other.parent.name != scratch.name for other in _listings(folder) - abandoned)
    now = listing.stat().st_mtime_ns
    if is_being_filled or any(started < path.stat().st_mtime_ns <= now for path in targets if path.exists()):
        listing.unlink()
        keep_beside(scratch, folder, WRITTEN_MEANWHILE)

    _remove_leftovers(leftovers, abandoned)
    for name in names:
        if (scratch / name).is_dir():
            (folder / name).mkdir(exist_ok=True)
        else:
            (scratch / name).replace(folder / name)
    listing.unlink()


def _touch_files(scratch: Path) -> None:
    """Date the files by their arrival, so that a command that started after they were made still sees them as new."""
    for path in scratch.rglob("*"):
        os.utime(path)


def _listings(folder: Path) -> set[Path]:
    return set(folder.glob(f"{PARTIAL}*/{_LISTING}"))


def _half_moved(folder: Path) -> set[Path]:
    """What an interrupted `_fill` had moved into the folder, and nobody has edited since."""
    listed: dict[Path, str] = {}
    for listing in _listings(folder):
        with suppress(ValueError, TypeError, FileNotFoundError):  # a damaged listing vouches for nothing
            states = dict(json.loads(listing.read_bytes()))
            if any((listing.parent / name).is_file() for name in states):  # or else the folder is complete
                listed |= {folder / name: state for name, state in states.items()}
    if not listed:
        return set()
    return {path for path in folder.rglob("*") if path in listed and listed[path] == state_of(path)}


def _remove_leftovers(half_moved: set[Path], listings: set[Path]) -> None:
    for path in sorted(half_moved, reverse=True):  # a folder comes after its content
        with suppress(OSError):  # a folder that holds other things stays
            if path.is_dir():
                path.rmdir()
            else:
                path.unlink()
    for listing in listings:
        shutil.rmtree(listing.parent, ignore_errors=True)


def _holds_more(folder: Path, known: Collection[Path]) -> bool:
    entries = (path for path in folder.iterdir() if not path.name.startswith((PARTIAL, RECORD)))
    return any(path not in known or (path.is_dir() and _holds_more(path, known)) for path in entries)
