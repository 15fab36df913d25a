"""Commands that study and convert datasets."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from graphs.support import options

app = typer.Typer()


@app.command()
def stats(
    data: options.Data, counts: options.Counts = None, images: options.Images = None, as_json: options.Json = False
) -> None:
    """Show a dataset's sizes, long tail, shot subsets and flaws."""
    from graphs.datasets.loading import load_dataset
    from graphs.datasets.stats import dataset_statistics, print_statistics
    from graphs.support.console import print_json

    statistics = dataset_statistics(load_dataset(data, images=images), counts=counts)
    (print_json if as_json else print_statistics)(statistics)


@app.command()
def convert(
    data: options.Data,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The file or folder to write.")],
    to: Annotated[Literal["jsonl", "coco", "psg", "label-studio"], typer.Option(help="The format to write.")] = "jsonl",
    only: Annotated[
        Path | None, typer.Option(metavar="IDS", help="A file of the ids to keep, one a line. A split may follow each.")
    ] = None,
    top_classes: Annotated[int | None, typer.Option(min=1, metavar="N", help="Keep the N commonest classes.")] = None,
    top_predicates: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Keep the N commonest predicates.")
    ] = None,
    images: options.Images = None,
    force: options.Force = False,
) -> None:
    """Write a dataset, or a part of it, as a graph file, in the COCO style, as PSG or for Label Studio."""
    from graphs.datasets.conversion import convert_dataset
    from graphs.support.console import note

    graphs, written = convert_dataset(
        data, out, to=to, only=only, top_classes=top_classes, top_predicates=top_predicates, images=images, force=force
    )
    relations = f"{int(graphs.holds.sum()):,} relations"
    if not graphs.holds.all():
        relations += f", besides {int((~graphs.holds).sum()):,} false ones,"
    note(f"Wrote {len(graphs):,} graphs, {len(graphs.y):,} objects and {relations} to {written}")


@app.command()
def inspect(
    data: options.Data,
    out: Annotated[Path, typer.Option(help="The file to write: .png, .svg, .html or .graphml.")],
    ids: Annotated[list[str] | None, typer.Option("--id", help="An image to show. Repeat it for several.")] = None,
    truth: Annotated[Path | None, typer.Option(metavar="DATA", help="Mark edges against these true graphs.")] = None,
    split: Annotated[options.Split | None, typer.Option(help="Show this split alone.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="The most graphs to show without --id.")] = None,
    top: Annotated[int | None, typer.Option(min=1, help="The most predicted relations to show in a graph.")] = None,
    counts: options.Counts = None,
    images: options.Images = None,
    force: options.Force = False,
) -> None:
    """Draw true, perturbed or predicted graphs, or export them for networkx."""
    from graphs.drawing.inspection import inspect_graphs

    inspect_graphs(
        data,
        out,
        ids=ids or [],
        truth=truth,
        split=split,
        limit=limit,
        top=top,
        counts=counts,
        images=images,
        force=force,
    )
