"""The command that compares perturbations."""

from pathlib import Path
from typing import Annotated

import typer

from graphs.support import options
from graphs.support.console import note, print_json
from plausibility.settings import DEFAULT_MODEL, Model, Settings

PAPER_ALPHAS = (2.0, 5.0, 10.0, 20.0)

app = typer.Typer()


@app.command()
def sweep(
    data: options.Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the plots and sweep.csv.")],
    alphas: Annotated[
        list[float] | None, typer.Option("--alpha", help="An α for GraphN. Repeat it. Default: 2, 5, 10 and 20.")
    ] = None,
    fraction: Annotated[float, typer.Option(help="The share of objects to relabel for hit rates.")] = 0.2,
    repeats: Annotated[int, typer.Option(min=1, help="How many seeds the hit rates average over.")] = 3,
    vectors: options.Vectors = options.DEFAULT_VECTORS,
    plausibility: Annotated[bool, typer.Option(help="Also score the graphs with BERT.")] = True,
    model: Model = DEFAULT_MODEL,
    limit: Annotated[int, typer.Option(min=1, help="BERT scores a seeded sample of this many test graphs.")] = 500,
    seed: options.Seed = 0,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Compare Rand, Neigh and GraphN at each α by hit rate and plausibility, without training."""
    from graphs.datasets.loading import dataset_files, load_dataset
    from graphs.support.files import refuse_inputs
    from graphs.support.outputs import claimed
    from graphs.text.word_vectors import embed_names
    from plausibility.language_model import LanguageModel
    from plausibility.scores import score_subsets
    from plausibility.selection import real_subsets
    from sgg.sweep.measure import measure_hit_rates, measure_plausibility
    from sgg.sweep.report import FILES, print_sweep, write_sweep

    files = [out / name for name in FILES]
    source = dataset_files(data)
    inputs = [*source, options.source_path(vectors), Path(model)]
    with claimed(files, command="sweep", force=force, inputs=inputs, source=source):
        dataset = load_dataset(data).require_labels().with_true_labels()
        refuse_inputs(files, dataset.image_path)
        dataset.require_split("train")
        test = dataset.require_split("test")
        embedded = embed_names(dataset.vocabulary.objects, vectors)
        language_model = LanguageModel(model) if plausibility else None

        seeds = range(seed, seed + repeats)
        trials = measure_hit_rates(dataset, embedded, alphas=alphas or PAPER_ALPHAS, fraction=fraction, seeds=seeds)
        real = {}
        if language_model is not None:
            settings = Settings(limit=limit, seed=seed)
            real = score_subsets(real_subsets(dataset) | {"all": test}, language_model, settings)
            for trial in trials:
                trial.plausibility = measure_plausibility(trial, dataset, embedded, language_model, settings)

        written = write_sweep(out, trials, real)
    if as_json:
        by_subset = {key: scores.summary() for key, scores in real.items()}
        print_json({"methods": [trial.summary() for trial in trials], "real": by_subset})
    else:
        print_sweep(trials, real)
    note(f"wrote {', '.join(written)} to {out}")
