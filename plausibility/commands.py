"""The command that scores graphs with a language model."""

import math
from pathlib import Path
from typing import Annotated

import typer

from graphs.errors import InputError
from graphs.support import options
from graphs.support.console import note, print_json
from plausibility.settings import DEFAULT_MODEL, Model, Settings

app = typer.Typer()


@app.command()
def plausibility(
    data: Annotated[list[Path], typer.Argument(metavar="DATA...", help="Graph files or datasets' folders.")],
    split: Annotated[
        options.Split | None, typer.Option(help="The split to score. Default: the perturbed ones, or else all.")
    ] = None,
    model: Model = DEFAULT_MODEL,
    limit: Annotated[int | None, typer.Option(min=1, help="Score a seeded sample of this many graphs of each.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write report.html and scores.csv here.")] = None,
    paired: Annotated[bool, typer.Option("--paired", help="Score each changed object before and after.")] = False,
    write: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the perturbed DATA with its scores. Implies --paired.")
    ] = None,
    min_score: Annotated[float | None, typer.Option(help="With --write, undo the swaps that score less.")] = None,
    all_nodes: Annotated[bool, typer.Option("--all-nodes", help="Mask every object in turn, not one.")] = False,
    context: Annotated[bool, typer.Option(help="Show the model the graph's other triplets.")] = True,
    subsets: Annotated[bool, typer.Option(help="Also score the shot subsets of the first DATA's test split.")] = True,
    fp32: Annotated[bool, typer.Option("--fp32", help="Do without bf16, which is faster where it exists.")] = False,
    seed: options.Seed = 0,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Score how plausible BERT finds real and perturbed graphs."""
    from graphs.datasets.graph_file import write_graphs
    from graphs.datasets.loading import dataset_files, load_dataset
    from graphs.support.files import refuse_inputs
    from graphs.support.outputs import claimed
    from plausibility.language_model import LanguageModel
    from plausibility.marking import with_scores
    from plausibility.report import PAGE, TABLE, print_scores, write_report
    from plausibility.scores import score_graphs, score_subsets
    from plausibility.selection import comparable_parts, perturbed_parts, real_subsets

    if min_score is not None and (write is None or limit is not None or math.isnan(min_score)):
        raise InputError("--min-score takes a number, needs --write FILE, and has to score every swap: give no --limit")
    if out and write and write.resolve() in (out.resolve(), (out / PAGE).resolve(), (out / TABLE).resolve()):
        raise InputError(f"--write {write} is where --out puts the report; choose another file")
    settings = Settings(limit=limit, all_nodes=all_nodes, context=context, paired=paired or bool(write), seed=seed)
    files, inputs = [out / PAGE, out / TABLE] if out else [], [file for path in data for file in dataset_files(path)]
    read = [*inputs, Path(model)]
    with (
        claimed(files, command="plausibility", force=force, inputs=read, source=dataset_files(data[0])),
        claimed([write] if write else [], command="plausibility --write", force=force, inputs=read, source=inputs),
    ):
        datasets = [load_dataset(path) for path in data]
        parts = comparable_parts(datasets, split)
        perturbed = perturbed_parts(parts) if settings.paired else []
        if write and len(perturbed) > 1:
            raise InputError(f"--write takes one perturbed DATA, but {len(perturbed)} are given")
        refuse_inputs([write] if write else [], [path for dataset in datasets for path in dataset.image_path])
        shots = real_subsets(datasets[0]) if subsets else {}
        language_model = LanguageModel(model, fp32=fp32)

        scored = [
            score_graphs(part, language_model, settings, name=f"{path} ({', '.join(sorted(set(part.split)))})")
            for path, part in zip(data, parts, strict=True)
        ]
        scored_shots = score_subsets(shots, language_model, settings)
        if as_json:
            by_shot = {name: scores.summary() for name, scores in scored_shots.items()}
            print_json({"model": model, "datasets": [scores.summary() for scores in scored], "subsets": by_shot})
        else:
            print_scores([*scored, *scored_shots.values()])
        if out is not None:
            write_report(out, scored, list(scored_shots.values()), model=model, settings=settings)
            note(f"wrote {out / PAGE} and {out / TABLE}")
        if write is not None:
            dataset, scores = datasets[perturbed[0]], scored[perturbed[0]]
            marked = with_scores(dataset, scores, min_score=-math.inf if min_score is None else min_score)
            write_graphs(marked, write)
            undone = "" if min_score is None else f", of which {int((marked.y != dataset.y).sum()):,} are undone"
            note(f"wrote {write}: {len(scores.swaps):,} swaps were scored{undone}")
