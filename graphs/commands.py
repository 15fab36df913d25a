"""Commands that study and convert datasets."""

from pathlib import Path
from typing import Annotated

import typer

from graphs import options

app = typer.Typer()


@app.command()
def inspect(
    data: options.Data,
    out: Annotated[Path, typer.Option(help="The file to write: .png, .svg, .html or .graphml.")],
    ids: Annotated[list[str] | None, typer.Option("--id", help="An image to show. Repeat it for several.")] = None,
    truth: Annotated[Path | None, typer.Option(metavar="DATA", help="Mark edges as right, wrong or missed.")] = None,
    split: Annotated[options.Split | None, typer.Option(help="Show this split alone.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="The most graphs to show without --id.")] = None,
    top: Annotated[int | None, typer.Option(min=1, help="The most predicted relations to show in a graph.")] = None,
    counts: options.Counts = None,
    images: options.Images = None,
) -> None:
    """Draw true, perturbed or predicted graphs, or export them for networkx."""
    from graphs.inspection import inspect_graphs

    inspect_graphs(
        data, out, ids=ids or [], truth=truth, split=split, limit=limit, top=top, counts=counts, images=images
    )
