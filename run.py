"""The command line: `python run.py`, installed as `sgg`."""

import atexit
import gc
import io
import os
import sys
import warnings

import typer

import graphs.commands
import perturb.commands
import plausibility.commands
import sgg.commands
from graphs.errors import InputError
from graphs.support.console import note, notes

app = typer.Typer(
    help="Scene graph generation that holds up on unseen compositions and corrupted images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for package in (sgg, graphs, perturb, plausibility):
    app.add_typer(package.commands.app)


def main() -> None:
    # Imports make a million objects that live to the end. Searching them for cycles, also at exit, takes a second.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # On Linux, torch then asks for huge pages for large tensors, which spares training most of its page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    os.environ.setdefault("SGG_WORKERS", str(min(4, os.cpu_count() or 1)))  # this program can safely be started again
    if isinstance(sys.stdout, io.TextIOWrapper):  # escape a label that the locale cannot spell, as stderr does
        sys.stdout.reconfigure(errors="backslashreplace")
    # Importing torch_geometric raises this, and no user can act on it.
    warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
    # Or each of several processes warns that looking for unused weights found none, as is so in most steps.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    notes.quiet = os.environ.get("LOCAL_RANK", "0") != "0"  # the others would repeat the first one's notes
    try:
        app()
    except (InputError, OSError) as error:
        notes.quiet = False
        note(f"error: {error}")
        sys.exit(2)


if __name__ == "__main__":
    main()
