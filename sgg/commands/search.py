"""The command that searches graphs."""

from pathlib import Path
from typing import Annotated

import typer

from graphs.support import options
from graphs.support.console import note, print_json, print_table, results
from sgg.commands.options import OwnModel

app = typer.Typer()
SHOWN = 20


@app.command()
def find(
    data: options.Data,
    texts: Annotated[
        list[str],
        typer.Argument(metavar='"SUBJECT, PREDICATE, OBJECT"...', help="Patterns that must all hold. * is any name."),
    ],
    run: Annotated[
        Path | None, typer.Option("--run", metavar="RUN", help="Match names by meaning, with this run's vectors.")
    ] = None,
    threshold: Annotated[float, typer.Option(min=0, max=1, help="Pass over relations that score lower.")] = 0,
    limit: Annotated[int | None, typer.Option(min=1, help=f"The most images: {SHOWN}, or all with --json.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Draw the matches on a page.")] = None,
    model: OwnModel = None,
    images: options.Images = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """List the images whose graphs hold given triplets, best first."""
    from graphs import InputError
    from graphs.core.scene_graph import score_text
    from graphs.datasets.loading import dataset_files, read_dataset
    from graphs.datasets.search import evidence, read_patterns, search, words_of
    from graphs.drawing.inspection import LIMITS, write_matches
    from graphs.support.outputs import claimed

    asked = " and ".join(f"“{', '.join(words_of(text))}”" for text in texts)
    if out and out.suffix.lower() != ".html":
        raise InputError(f"{out}: the name must end in .html")
    if out and limit and limit > (most := LIMITS[".html"][1]):
        raise InputError(f"{out}: a page holds at most {most} graphs; lower --limit")
    inputs = dataset_files(data)
    if run:  # without one, the command does without the slow imports of the models
        from sgg.commands.inputs import model_inputs

        inputs += model_inputs([run], model=model)
    with claimed([out] if out else [], command="find", force=force, inputs=inputs):
        graphs = read_dataset(data, images=images)
        vectors_of = None
        if run:
            from sgg import load
            from sgg.settings.model_table import imported_model

            vectors_of = load(run, device="cpu", model=imported_model(model)).vectors_of
        patterns = read_patterns(texts, graphs.true_vocabulary(), vectors_of)
        matches = search(graphs, patterns, threshold=threshold)
        if not (matches or run):
            note('names must match as spelled; with --run starter, "person" also finds "man"')
        shown = [
            (match, evidence(graphs.select([match.row]), patterns))
            for match in matches[: limit or SHOWN]
            if out or not as_json
        ]
        summary = f"{len(matches):,} of {len(graphs):,} graphs have {asked}"
        if len(matches) > (limit or SHOWN):
            summary += f"; these are the best {limit or SHOWN}"
        if out:
            write_matches(shown, patterns, out, data=data, summary=summary)
            note(f"wrote {out}")
    if as_json:
        print_json(
            {
                "total": len(matches),
                "names": [pattern.names for pattern in patterns],
                "matches": [
                    {"id": match.id, "score": match.score, "image": graphs.image_path[match.row] or None}
                    for match in matches[:limit]
                ],
            }
        )
        return
    results.print(summary, soft_wrap=True)
    rows = [
        (
            score_text(match.score),
            match.id,
            "; ".join(" ".join(name or "?" for name in row) for row in graph[0].triplets()),
        )
        for match, graph in shown
    ]
    if rows:
        print_table(["score", "id", "relations"], rows)
