"""Commands that measure runs against each other."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from graphs.errors import InputError
from graphs.support import options
from graphs.support.console import note, some
from sgg.commands.options import DeviceOption, OwnModel, RunPath, ScoredSplit
from sgg.settings.choices import MOST_FOLDS, Preset, Task, require_choice
from sgg.settings.model_table import imported_model

app = typer.Typer()

Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the report.")]


@app.command()
def robustness(
    data: options.Data,
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Gains are over the first.")],
    out: Out,
    task: Annotated[
        list[str] | None, typer.Option(help="predcls, sgcls or sgdet; repeat it for several. By default the first two.")
    ] = None,
    corruption: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Repeat it. By default all 20.")] = None,
    severity: Annotated[list[int] | None, typer.Option(min=1, max=5, help="Repeat it. By default 5.")] = None,
    curve: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Also plot this corruption at all severities.")
    ] = None,
    split: ScoredSplit = "test",
    seed: options.Seed = 0,
    images: options.Images = None,
    model: OwnModel = None,
    device: DeviceOption = "auto",
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Evaluate runs on clean and corrupted images. After an interruption, the same command goes on."""
    from graphs.datasets.loading import dataset_files, load_for_scoring
    from graphs.images.reading import require_images
    from graphs.support.outputs import claimed
    from sgg import load
    from sgg.commands.inputs import model_inputs
    from sgg.evaluation.leaks import SEEN, unseen
    from sgg.studies.page import print_results
    from sgg.studies.robustness import DEGRADED_NOTE, Plan, Robustness
    from sgg.studies.robustness_report import FILES, PAGE, main_tables, write_report
    from sgg.studies.trials import Trials

    plan = Plan.of(task or ["predcls", "sgcls"], corruption or [], severity or [], curve or [], seed)  # type: ignore[arg-type]
    for name in plan.tasks:
        require_choice("--task", name, Task)
    source = dataset_files(data)
    inputs = [*source, *model_inputs(runs, model=model)]
    with claimed([out / name for name in FILES], command="robustness", force=force, inputs=inputs, source=source):
        loaded = [(str(path), load(path, device=device, model=imported_model(model))) for path in runs]
        if not task and any(run.predictor.tasks == ("sgdet",) for _, run in loaded):
            plan = replace(plan, tasks=["sgdet"])
        dataset = load_for_scoring(data, split, images=images)
        whole = require_images(dataset.require_split(split), "to corrupt")
        truth = unseen(whole, [run.fingerprints for _, run in loaded])
        if not truth.holds.any():
            raise InputError(f"{truth.source}: the {split} split has no relation to find")
        study = Robustness(loaded, plan, Trials(truth, out / "matches"), dataset, seed)
        results = {"split": split, SEEN: len(whole) - len(truth), **study.measure()}
        write_report(out, study, results)
    print_results(results, main_tables(results), as_json=as_json)
    if any(run["degraded_copies"] for run in results["runs"]):
        note(DEGRADED_NOTE)
    note(f"wrote {out / PAGE}, with JSON and CSV beside it")


@app.command()
def fidelity(
    run: RunPath,
    data: options.Data,
    out: Out,
    boxes: Annotated[bool, typer.Option("--boxes", help="Also train the box predictor, and measure it.")] = False,
    split: ScoredSplit = "test",
    seed: options.Seed = 0,
    images: options.Images = None,
    model: OwnModel = None,
    device: DeviceOption = "auto",
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Measure how like real features those of a run's generator are, and draw both."""
    from graphs.datasets.loading import dataset_files, load_for_scoring
    from graphs.support.files import refuse_inputs
    from graphs.support.outputs import claimed
    from sgg import load
    from sgg.commands.inputs import model_inputs
    from sgg.studies.fidelity import Fidelity, box_fidelity
    from sgg.studies.fidelity_report import FILES, PAGE, tables, write_report
    from sgg.studies.page import print_results

    files = [out / name for name in FILES]
    source = dataset_files(data)
    inputs = [*source, *model_inputs([run], model=model)]
    with claimed(files, command="fidelity", force=force, inputs=inputs, source=source):
        loaded = load(run, device=device, model=imported_model(model))
        dataset = load_for_scoring(data, split, images=images)
        refuse_inputs(files, dataset.image_path)
        study = Fidelity.of(loaded, dataset, split=split, seed=seed)
        results = {"split": split, **study.scores()}
        results |= {"boxes": box_fidelity(loaded, dataset, split=split, seed=seed)} if boxes else {}
        write_report(out, study, results)
    print_results(results, tables(results), as_json=as_json)
    note(f"wrote {out / PAGE}, with JSON and pictures beside it")


@app.command()
def experiment(
    file: Annotated[Path, typer.Argument(metavar="FILE.toml", help="Variants, seeds and evaluations.")],
    data: Annotated[
        list[Path], typer.Option(metavar="DATA", help="A dataset. Repeat it: the others add training graphs.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For runs and reports. Experiments may share it.")],
    preset: Annotated[Preset | None, typer.Option(help="In place of the file's.")] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Settings for every variant.")] = None,
    vectors: Annotated[str | None, typer.Option(help=options.VECTORS_HELP)] = None,
    seed: Annotated[
        list[int] | None, typer.Option(min=0, max=2**32 - 1, help="Repeat it. In place of the file's.")
    ] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="VARIANT", help="Repeat it. By default all.")] = None,
    split: Annotated[options.Split | None, typer.Option(help="In place of the file's split or folds.")] = None,
    folds: Annotated[
        int | None,
        typer.Option(min=2, max=MOST_FOLDS, help="Cross-validate within train and val, in place of a split."),
    ] = None,
    images: options.Images = None,
    model: OwnModel = None,
    device: DeviceOption = "auto",
    force: options.Force = False,
) -> None:
    """Train and evaluate what an experiment lacks, and report means, spreads and intervals."""
    from graphs.datasets.loading import dataset_files, load_dataset
    from graphs.support.outputs import claimed
    from sgg.commands.inputs import model_inputs
    from sgg.settings.settings import read_toml
    from sgg.studies.experiments.file import Experiment
    from sgg.studies.experiments.folds import Folds
    from sgg.studies.experiments.laboratory import Laboratory
    from sgg.studies.experiments.report import print_experiment, report_names, write_report

    if split and folds:
        raise InputError("give --split or --folds, not both: folds score the train and val splits")
    imported_model(model)
    overrides = {str(config): read_toml(config) if config else {}, "options": {"vectors": vectors} if vectors else {}}
    plan = Experiment.read(file, preset=preset, overrides=overrides, seeds=seed or ())
    plan = replace(plan, split=split or plan.split, folds=None if split else folds or plan.folds)
    names = report_names(file.stem, plan, is_selection=bool(only or seed))
    files = [out / name for name in names]
    source = [file, *(part for path in data for part in dataset_files(path))]
    inputs = [*source, *model_inputs(model=model)]
    for variant in plan.variants.values():
        inputs += variant.settings.local_sources().values()
    if config:
        inputs.append(config)
    with claimed(files, command="experiment", force=force, inputs=inputs, source=source):
        variants = plan.only(only or ())
        dataset = load_dataset(data[0], images=images)
        others = list(map(load_dataset, data[1:]))
        laboratory = (
            Folds(dataset, out, count=plan.folds, others=others, device=device)
            if plan.folds
            else Laboratory(dataset, out, split=plan.split, others=others, device=device)
        )
        rows = laboratory.run(variants)
        scored = f"{laboratory.held_out.description} ({data[0].resolve().name})"
        write_report(files, plan, rows, scored=scored)
    print_experiment(plan, rows)
    note(f"wrote {', '.join(names)} in {out}")
    if absent := {variant.baseline for variant in variants.values()} - variants.keys():
        note(f"for differences, give the baseline an --only too: {some(sorted(absent))}")
    for name, row in rows.items():
        if row.failure:
            raise InputError(f"variant {name!r} has no figures: {row.failure}")
