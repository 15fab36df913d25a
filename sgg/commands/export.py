"""The command that exports."""

from pathlib import Path
from typing import Annotated

import typer

from graphs.support import options
from sgg.commands.options import ClassesFile, OwnModel, PredicatesFile, RunPath, RunVectors

app = typer.Typer()


@app.command()
def export(
    run: RunPath,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for model.onnx, names.json and predict.py.")],
    classes: ClassesFile = None,
    predicates: PredicatesFile = None,
    vectors: RunVectors = None,
    model: OwnModel = None,
    force: options.Force = False,
) -> None:
    """Write a run as an ONNX model, from pixels to ranked triplets, with a script that needs no torch."""
    from graphs.support.console import note
    from graphs.support.outputs import claimed
    from graphs.text.name_lists import read_names
    from sgg import load
    from sgg.commands.inputs import model_inputs
    from sgg.export import folder
    from sgg.settings.model_table import imported_model

    names = [read_names(path) if path else None for path in (classes, predicates)]
    inputs = [path for path in (classes, predicates) if path] + model_inputs([run], model=model, sources=[vectors])
    with claimed([out / name for name in folder.FILES], command="export", force=force, inputs=inputs):
        loaded = load(run, device="cpu", model=imported_model(model), vectors=vectors)
        folder.export(loaded.with_names(*names), out)
    note(f"wrote {out / folder.MODEL}; run it with: python {out / folder.SCRIPT} PHOTO")
