"""Writing files so that nothing is lost."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphs.errors import InputError

PARTIAL = ".partial-"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` when the block ends well, so `path` is never half written."""
    refuse_folder(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{PARTIAL}{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder whose content `path`, which must be new or empty, gets when the block ends well.

    A folder that exists may be a mount point or the working directory, so it is filled, in the order of the names.
    """
    require_empty_folder(path)
    exists = path.exists()
    scratch = (path if exists else path.parent) / f"{PARTIAL}{uuid.uuid4().hex}"
    scratch.mkdir(parents=True)
    try:
        yield scratch
        for source in sorted(scratch.iterdir()) if exists else [scratch]:
            source.rename(path / source.name if exists else path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def relative_path(path: str, folder: Path) -> str:
    """`path` as a file in `folder` names it, on any system."""
    return os.path.relpath(path, folder).replace(os.sep, "/")


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def refuse_overwrite(out: Path, *inputs: Path) -> None:
    """Refuse to write `out` if it is one of the files that the command reads."""
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"{out} is an input of this command; choose another output")


def require_empty_folder(out: Path) -> None:
    """Refuse an output folder that holds anything, or cannot be written. It need not exist."""
    if out.exists() and (not out.is_dir() or any(not path.name.startswith(PARTIAL) for path in out.iterdir())):
        raise InputError(f"{out} is not an empty folder; choose another output")
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write {out}: {nearest} is not a folder that you may write to")


def refuse_folder(out: Path) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder; name a file to write")
