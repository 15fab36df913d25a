"""Commands that measure recall."""

from pathlib import Path
from typing import Annotated

import typer

from graphs.support import options
from graphs.support.console import note, print_json
from sgg.commands.options import (
    BatchSize,
    DebiasOption,
    DetectorOption,
    DeviceOption,
    Devices,
    FavourUnseen,
    OwnModel,
    ProtocolOption,
    Reweight,
    RunPath,
    RunVectors,
    ScoredSplit,
)
from sgg.settings.choices import NameSource, UserTask

app = typer.Typer()


@app.command()
def evaluate(
    run: RunPath,
    data: options.Data,
    task: Annotated[
        UserTask | None,
        typer.Option(
            help="SGCls, the default, is given the boxes; PredCls also the labels; SGDet neither. "
            "`claims` measures the probabilities of true and false relations."
        ),
    ] = None,
    split: ScoredSplit = "test",
    vocabulary: Annotated[
        NameSource | None,
        typer.Option(help="Whose names to choose among. By default the data's, if the run lacks some of them."),
    ] = None,
    vectors: RunVectors = None,
    corruption: Annotated[str | None, typer.Option(metavar="NAME", help=options.CORRUPTION_HELP)] = None,
    severity: Annotated[int | None, typer.Option(min=1, max=5, help="Of the corruption; 5 if not given.")] = None,
    reweight: Reweight = 0,
    favour_unseen: FavourUnseen = 1,
    debias: DebiasOption = "none",
    detector: DetectorOption = None,
    model: OwnModel = None,
    protocol: ProtocolOption = "standard",
    counts: options.Counts = None,
    batch_size: BatchSize = 8,
    seed: options.Seed = 0,
    images: options.Images = None,
    without_missing_images: options.WithoutMissing = False,
    device: DeviceOption = "auto",
    devices: Devices = 1,
    report: Annotated[Path | None, typer.Option(metavar="DIR", help="Write a page of what goes wrong here.")] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Measure a run's recall on one split of a dataset."""
    from graphs import InputError
    from graphs.datasets.counts import seen_counts
    from graphs.datasets.loading import dataset_files, load_for_scoring
    from graphs.support.outputs import claimed
    from perturb.corruptions import Corruption
    from sgg import load
    from sgg.commands.inputs import model_inputs
    from sgg.devices import launch
    from sgg.evaluation.evaluate import ONE_PROCESS, REPORT
    from sgg.evaluation.report import print_scores
    from sgg.settings.model_table import imported_model

    if severity and corruption is None:
        raise InputError("--severity needs --corruption")
    if report and devices > 1:
        raise InputError(ONE_PROCESS)
    damage = None if corruption is None else Corruption(corruption, severity or 5, seed)
    pages = [report / REPORT] if report else []
    files = dataset_files(data)
    inputs = [*files, *model_inputs([run], model=model, sources=[vectors, detector])]
    if counts:
        inputs += dataset_files(counts)
    with claimed(pages, command="evaluate", force=force, inputs=inputs, source=[run, *files]):
        dataset = load_for_scoring(data, split, images=images, without_missing_images=without_missing_images)
        fabric = launch(device=device, devices=devices)
        scores = load(
            run,
            device=fabric.device,
            detector=detector,
            reweight=reweight,
            favour_unseen=favour_unseen,
            debias=debias,
            model=imported_model(model),
            vectors=vectors,
        ).evaluate(
            dataset,
            task=task,
            split=split,
            vocabulary=vocabulary,
            protocol=protocol,
            corruption=damage,
            batch_size=batch_size,
            fabric=fabric,
            report=report,
            counts=seen_counts(dataset, split, instead=counts) if counts else None,
        )
    if report:
        note(f"wrote {report / REPORT}")
    if fabric.is_global_zero:
        (print_json if as_json else print_scores)(scores)


@app.command()
def score(
    data: options.Data,
    predictions: Annotated[Path, typer.Argument(metavar="PREDICTIONS", help="A graph file of predictions.")],
    split: ScoredSplit = "test",
    protocol: ProtocolOption = "standard",
    counts: options.Counts = None,
    as_json: options.Json = False,
) -> None:
    """Measure the recall of predictions from any tool. It needs no images."""
    from graphs import read_graphs
    from graphs.datasets.counts import seen_counts
    from graphs.datasets.loading import load_for_scoring
    from sgg import score_predictions
    from sgg.evaluation.report import print_scores

    dataset = load_for_scoring(data, split)
    truth, seen = dataset.require_split(split), seen_counts(dataset, split, instead=counts)
    if seen is None:
        note(f"{dataset.source} has no training split, so there are no shot subsets; --counts names one")
    scores = score_predictions(truth, read_graphs(predictions), counts=seen, protocol=protocol)
    (print_json if as_json else print_scores)({"split": split, **scores})
