"""The command that answers questions."""

from pathlib import Path
from typing import Annotated

import typer

from graphs.errors import raise_faults
from graphs.support import options
from graphs.support.console import print_json, print_table, progress
from sgg.commands.options import DeviceOption, OwnModel, RunPath, RunVectors

app = typer.Typer()


@app.command()
def ask(
    run: RunPath,
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Images, folders of them, or datasets.")],
    question: Annotated[
        list[str], typer.Option(metavar="TEXT", help='Such as "person, riding, bicycle". Repeat it for several.')
    ],
    recursive: Annotated[bool, typer.Option("--recursive", help="Also take the photos in subfolders.")] = False,
    split: Annotated[options.Split | None, typer.Option(help="Ask about this split alone.")] = None,
    images: options.Images = None,
    vectors: RunVectors = None,
    model: OwnModel = None,
    device: DeviceOption = "auto",
    as_json: options.Json = False,
) -> None:
    """Answer yes/no questions about photos. An image that cannot be read is named, and the others go on."""
    from graphs import GraphSet
    from graphs.images.reading import require_images, sized_images
    from sgg import load
    from sgg.prediction.asking import PhotoQuestion
    from sgg.prediction.command.sources import Sources
    from sgg.settings.model_table import imported_model

    questions = [PhotoQuestion.read(text) for text in question]
    sources = Sources.read(inputs, split=split, images=images, needs_boxes=False, recursive=recursive, draw=None)
    loaded = load(run, device=device, model=imported_model(model), vectors=vectors)

    parts = [require_images(part, "so nothing can be asked about it") for part in sources.parts]
    graphs, fault_of_row = sized_images(GraphSet.concatenate(parts))
    faults = [*sources.faults, *fault_of_row.values()]
    graphs = graphs.select([row for row in range(len(graphs)) if row not in fault_of_row])
    stream = loaded.answers(graphs, questions, faults=faults)
    answers = list(progress(stream, "Answering", total=len(graphs) * len(questions)))

    if as_json:
        print_json({"answers": [answer._asdict() for answer in answers], "left_out": faults})
    elif answers:
        rows = [(one.id, one.question, "yes" if one else "no", f"{one.probability:.2f}") for one in answers]
        print_table(["image", "question", "answer", "probability of yes"], rows)
    raise_faults(faults, "images were left out")
