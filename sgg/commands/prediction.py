"""The command that predicts."""

from pathlib import Path
from typing import Annotated

import typer

from graphs.support import options
from sgg.commands.options import (
    BatchSize,
    DebiasOption,
    DetectorOption,
    DeviceOption,
    OwnModel,
    Reweight,
    RunPath,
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
    split: Annotated[options.Split | None, typer.Option(help="Predict this split alone.")] = None,
    top: Annotated[int, typer.Option(min=1, help="The most relations to keep for an image.")] = 100,
    unconstrained: Annotated[bool, typer.Option("--unconstrained", help="Allow several predicates a pair.")] = False,
    draw: Annotated[Path | None, typer.Option(metavar="DIR", help="Draw each graph into this folder.")] = None,
    features: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Write a vector for each object and relation.")
    ] = None,
    reweight: Reweight = 0,
    debias: DebiasOption = "none",
    detector: DetectorOption = None,
    model: OwnModel = None,
    batch_size: BatchSize = 8,
    images: options.Images = None,
    force: options.Force = False,
    device: DeviceOption = "auto",
) -> None:
    """Predict ranked, named triplets for photos. An image that cannot be read is named, and the others go on."""
    from itertools import chain

    from graphs.errors import raise_faults
    from graphs.support.outputs import claimed
    from sgg import load
    from sgg.prediction.outputs import Outputs
    from sgg.prediction.sources import Sources, sized
    from sgg.runs.folder import RunFolder
    from sgg.settings.model_table import imported_model

    given = Sources.read(inputs, split=split, images=images, bare=task in (None, "sgdet"))
    outputs = Outputs([key for part in given.parts for key in part.image_id], out=out, draw=draw, features=features)
    read, faults = [*given.files, *RunFolder.find(run).path.glob("*.*")], list(given.faults)
    with claimed(outputs.files, command="predict", force=force, inputs=read):
        loaded = load(
            run, device=device, detector=detector, reweight=reweight, debias=debias, model=imported_model(model)
        )
        streams = [
            loaded.predictions(part, task=task, batch_size=batch_size, features=bool(features), faults=faults)
            for part in filter(None, [sized(part, faults) for part in given.parts])
        ]
        predictions = chain.from_iterable(streams)
        if first := next(predictions, None):
            outputs.deliver(chain([first], predictions), top=top, unconstrained=unconstrained)
    raise_faults(faults, "images were left out")
