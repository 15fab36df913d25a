"""Timing the same work in this checkout and in another, in turns."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import typer

from benchmarks.timing import medians

_SERVE = """
import sys
for line in sys.stdin:
    works[line.strip()]()
    print(flush=True)
"""


def in_checkouts(script: str, names: Sequence[str], against: Path | None, *, repeats: int) -> dict[str, float]:
    """Median seconds. `script` runs in each checkout, on that one's code, and puts these `names` in a dict `works`."""
    works: dict[str, Callable[[], object]] = {}
    with ExitStack() as stack:
        environment = os.environ | {"SGG_CACHE": stack.enter_context(tempfile.TemporaryDirectory())}
        start = partial(subprocess.Popen, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)
        for checkout in filter(None, (Path(__file__).parents[1], against)):
            worker = stack.enter_context(start([sys.executable, "-c", script + _SERVE], cwd=checkout))
            works |= {f"{checkout}, {name}": partial(_ask, worker, name) for name in names}
        return medians(works, repeats=repeats)


def _ask(worker: subprocess.Popen, name: str) -> None:
    print(name, file=worker.stdin, flush=True)
    if not (worker.stdout and worker.stdout.readline()):
        raise typer.Exit(1)
