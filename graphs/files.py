"""Writing files so that nothing is lost."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphs.errors import InputError

PARTIAL = ".partial-"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` when the block ends well, so `path` is never half written."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file to write")
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{PARTIAL}{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def refuse_overwrite(out: Path, *inputs: Path) -> None:
    """Refuse to write `out` if it is one of the files that the command reads."""
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"{out} is an input of this command; choose another output")
