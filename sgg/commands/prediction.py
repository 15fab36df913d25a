"""The command that predicts."""

from pathlib import Path
from typing import Annotated

import typer

from graphs.support import options
from sgg.commands.options import (
    BatchSize,
    ClassesFile,
    DebiasOption,
    DetectorOption,
    DeviceOption,
    Devices,
    FavourUnseen,
    OwnModel,
    PredicatesFile,
    Reweight,
    RunPath,
    RunVectors,
)
from sgg.settings.choices import (
    Task,
)

app = typer.Typer()


@app.command()
def predict(
    run: RunPath,
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Images, folders of them, or datasets.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE.jsonl", help="The graph file to write.")] = None,
    task: Annotated[Task | None, typer.Option(help="By default, the boxes and labels that are given are used.")] = None,
    recursive: Annotated[bool, typer.Option("--recursive", help="Also take the photos in subfolders.")] = False,
    split: Annotated[options.Split | None, typer.Option(help="Predict this split alone.")] = None,
    classes: ClassesFile = None,
    predicates: PredicatesFile = None,
    vectors: RunVectors = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="T", help="Keep the relations whose score reaches T, from 0 to 1.")
    ] = None,
    sure: Annotated[bool, typer.Option("--sure", help="Write the graph that the terminal and drawings show.")] = False,
    top: Annotated[int, typer.Option(min=1, help="The most relations to keep for an image.")] = 100,
    unconstrained: Annotated[bool, typer.Option("--unconstrained", help="Allow several predicates a pair.")] = False,
    draw: Annotated[Path | None, typer.Option(metavar="DIR", help="Draw each graph into this folder.")] = None,
    features: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Write a vector for each object and relation.")
    ] = None,
    reweight: Reweight = 0,
    favour_unseen: FavourUnseen = 1,
    debias: DebiasOption = "none",
    detector: DetectorOption = None,
    model: OwnModel = None,
    batch_size: BatchSize = 8,
    images: options.Images = None,
    resume: Annotated[bool, typer.Option("--resume", help="Take up the work of a command that was stopped.")] = False,
    force: options.Force = False,
    device: DeviceOption = "auto",
    devices: Devices = 1,
    as_json: options.Json = False,
) -> None:
    """Predict ranked, named triplets for photos. An image that cannot be read is named, and the others go on."""
    import os
    import tempfile
    from contextlib import ExitStack
    from itertools import chain

    from graphs.errors import InputError, raise_faults
    from graphs.support.outputs import claimed
    from graphs.text.name_lists import read_names
    from sgg import load
    from sgg.devices import failing_together, launch
    from sgg.prediction.job import Job
    from sgg.prediction.journal import Journal
    from sgg.prediction.outputs import Outputs
    from sgg.prediction.predicted import Request
    from sgg.prediction.ranking import Cut
    from sgg.prediction.sources import Sources
    from sgg.runs.folder import RunFolder
    from sgg.settings.model_table import imported_model

    request = Request(Cut(top, unconstrained, threshold), bool(features))
    is_shared = devices > 1 or "TORCHELASTIC_RUN_ID" in os.environ
    if (resume or is_shared) and not (out or draw or features):
        raise InputError(f"{'--resume' if resume else 'work in several processes'} needs --out, --draw or --features")
    names = [read_names(path) if path else None for path in (classes, predicates)]
    bare = task in (None, "sgdet")
    given = Sources.read(inputs, split=split, images=images, bare=bare, recursive=recursive, draw=draw)
    if fabric := launch(device=device, devices=devices) if is_shared else None:
        given = fabric.broadcast(given)  # a photo may have joined the folder meanwhile
    with ExitStack() as stack:
        with failing_together(fabric):
            outputs = Outputs(given.ids, out=out, draw=draw, features=features, as_json=as_json)
            read = chain(given.files(), filter(None, (classes, predicates)), RunFolder.find(run).path.glob("*.*"))
            stack.enter_context(claimed(outputs.files(), command="predict", force=force, inputs=read))
            target = outputs.target or Path(stack.enter_context(tempfile.TemporaryDirectory()), "graphs")
            journal, kind = stack.enter_context(Journal(target)), imported_model(model)
            chosen = fabric.device if fabric else device
            loaded = load(
                run,
                device=chosen,
                detector=detector,
                reweight=reweight,
                favour_unseen=favour_unseen,
                debias=debias,
                model=kind,
                vectors=vectors,
            )
            loaded = loaded.with_names(*names)
        recipe = repr((loaded.digest, detector, reweight, favour_unseen, debias, model, names, vectors))
        job = Job(loaded, recipe, request, task, sure, batch_size)
        faults = job.deliver(given, outputs, journal, resume=resume, fabric=fabric)
    raise_faults(faults, "images were left out")
