"""The command that predicts."""

import os
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from graphs.errors import InputError, raise_faults
from graphs.support import options
from graphs.support.files import state_of
from graphs.support.outputs import claimed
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
from sgg.settings.choices import UserTask

app = typer.Typer()


@app.command()
def predict(
    run: RunPath,
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Images, folders of them, or datasets.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE.jsonl", help="The graph file to write.")] = None,
    task: Annotated[
        UserTask | None,
        typer.Option(
            help="By default, the boxes and labels that are given are used. `claims` judges the given relations."
        ),
    ] = None,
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
    # Loading the libraries and listing a large folder take long. What another command writes meanwhile must stay.
    at_start = {path: state_of(path) for path in (out, features) if path}

    from graphs.text.name_lists import read_names
    from sgg import load
    from sgg.commands.inputs import model_inputs
    from sgg.devices import failing_together, launch
    from sgg.prediction.command.job import Job
    from sgg.prediction.command.journal import Journal
    from sgg.prediction.command.outputs import Outputs
    from sgg.prediction.command.sources import Sources
    from sgg.prediction.predicted import Request
    from sgg.prediction.ranking import Cut
    from sgg.settings.model_table import imported_model

    request = Request(Cut(top, unconstrained, threshold), features=features is not None)
    if task == "claims":
        request.require_suits_claims()
    has_several_processes = devices > 1 or "TORCHELASTIC_RUN_ID" in os.environ
    if (resume or has_several_processes) and not (out or draw or features):
        raise InputError(f"{'--resume' if resume else 'work in several processes'} needs --out, --draw or --features")
    class_names = read_names(classes) if classes else None
    predicate_names = read_names(predicates) if predicates else None
    needs_boxes = task not in (None, "sgdet")
    sources = Sources.read(inputs, split=split, images=images, needs_boxes=needs_boxes, recursive=recursive, draw=draw)

    fabric = None
    if has_several_processes:
        fabric = launch(device=device, devices=devices)
        sources = fabric.broadcast(sources)  # a photo may have joined the folder meanwhile

    with ExitStack() as stack:
        with failing_together(fabric):
            outputs = Outputs(sources.ids, out=out, draw=draw, features=features, as_json=as_json)
            name_lists = [path for path in (classes, predicates) if path]
            read = [*sources.files(), *name_lists, *model_inputs([run], model=model, sources=[vectors, detector])]
            claim = claimed(outputs.files(), command="predict", force=force, inputs=read, at_start=at_start)
            stack.enter_context(claim)

            target = outputs.target
            if target is None:  # nothing can be resumed, but --json still waits in the journal
                target = Path(stack.enter_context(tempfile.TemporaryDirectory()), "graphs")
            journal = stack.enter_context(closing(Journal(target)))

            loaded = load(
                run,
                device=fabric.device if fabric else device,
                detector=detector,
                reweight=reweight,
                favour_unseen=favour_unseen,
                debias=debias,
                model=imported_model(model),
                vectors=vectors,
            ).with_names(class_names, predicate_names)
        choices = (detector, reweight, favour_unseen, debias, model, class_names, predicate_names, vectors)
        job = Job(
            run=loaded,
            recipe=f"{loaded.digest} {choices!r}",
            request=request,
            task=task,
            sure=sure,
            batch_size=batch_size,
            outputs=outputs,
            journal=journal,
        )
        faults = job.deliver(sources, resume=resume, fabric=fabric)
    raise_faults(faults, "images were left out")
