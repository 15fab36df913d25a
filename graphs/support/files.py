"""Writing files so that nothing is lost."""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from graphs.errors import InputError

PARTIAL = ".partial-"
RECORD = ".sgg-written"  # in each folder, which of its files the commands wrote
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
        PLACERS.get(place_of(path), Path.replace)(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def atomic_folder(
    path: Path, *, force: bool = False, inputs: Iterable[Path | str] = (), last: str = ""
) -> Iterator[Path]:
    """Yield a scratch folder whose content `path`, which must be new or empty, gets when the block ends well.

    A folder that exists may be a mount point or the working directory, so it is filled file by file.

    Args:
        force: `path` may hold other things. Only files of the same names are replaced, and never one of `inputs`.
        last: The name of the file that shows the folder to be complete.
    """
    require_empty_folder(path, force=force)
    scratch = (path if path.exists() else path.parent) / f"{PARTIAL}{uuid.uuid4().hex}"
    scratch.mkdir(parents=True)
    try:
        yield scratch
        if path.exists():
            require_empty_folder(path, force=force)  # another process may have filled it meanwhile
            _fill(path, scratch, inputs, last)
        else:
            scratch.rename(path)
    finally:
        if not (scratch / _LISTING).exists():
            shutil.rmtree(scratch, ignore_errors=True)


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


def refuse_inputs(outputs: Iterable[Path], inputs: Iterable[Path | str]) -> None:
    """Refuse to write a file that the command reads, under any of its names."""
    existing = {identity: out for out in outputs if (identity := _identity(out))}
    for path in inputs if existing else ():
        if (identity := _identity(path)) and identity in existing:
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


def _fill(folder: Path, scratch: Path, inputs: Iterable[Path | str], last: str) -> None:
    names = sorted(
        (path.relative_to(scratch) for path in scratch.rglob("*")), key=lambda name: (name == Path(last), name)
    )
    for name in names:
        (require_writable if (scratch / name).is_dir() else refuse_folder)(folder / name)
    leftovers = _half_moved(folder)
    refuse_inputs([*leftovers, *(folder / name for name in names if (scratch / name).is_file())], inputs)
    for path in sorted(leftovers, reverse=True):
        with suppress(OSError):  # a folder that holds other things stays
            (path.rmdir if path.is_dir() else path.unlink)()
    for listing in list(folder.glob(f"{PARTIAL}*/{_LISTING}")):
        shutil.rmtree(listing.parent, ignore_errors=True)

    write_text(scratch / _LISTING, json.dumps({str(name): _state(scratch / name) for name in names}))
    for name in names:
        if (scratch / name).is_dir():
            (folder / name).mkdir(exist_ok=True)
        else:
            (scratch / name).replace(folder / name)
    (scratch / _LISTING).unlink()


def _half_moved(folder: Path) -> set[Path]:
    """What an interrupted `_fill` had moved into the folder, and nobody has edited since."""
    listed: dict[Path, str] = {}
    for listing in folder.glob(f"{PARTIAL}*/{_LISTING}"):
        with suppress(ValueError, TypeError):  # a damaged listing vouches for nothing
            states = dict(json.loads(listing.read_bytes()))
            if any((listing.parent / name).is_file() for name in states):  # or else the folder is complete
                listed |= {folder / name: state for name, state in states.items()}
    return {path for path in (folder.rglob("*") if listed else ()) if listed.get(path) == _state(path)}


def _holds_more(folder: Path, known: Collection[Path]) -> bool:
    entries = (path for path in folder.iterdir() if not path.name.startswith((PARTIAL, RECORD)))
    return any(path not in known or (path.is_dir() and _holds_more(path, known)) for path in entries)


def _state(path: Path) -> str:
    status = path.lstat()
    return "folder" if path.is_dir() else f"{status.st_size} {status.st_mtime_ns}"


def _identity(path: Path | str) -> tuple[int, int] | None:
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino
