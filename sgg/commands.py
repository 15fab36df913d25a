"""Commands that train, evaluate and predict."""

from pathlib import Path
from typing import Annotated

import typer

from graphs import options
from graphs.console import note, print_json
from sgg.choices import Augment, Device, Loss, Norm, Preset, Protocol, Task
from sgg.sweep import commands as sweep_commands

app = typer.Typer()
app.add_typer(sweep_commands.app)

RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A folder that `train` wrote.")]
ScoredSplit = Annotated[options.Split, typer.Option(help="The split to score.")]
ProtocolOption = Annotated[Protocol, typer.Option(help="`strict` removes repeats and allows one hit a prediction.")]
DeviceOption = Annotated[Device, typer.Option(help="`auto` takes CUDA if there is any.")]
Devices = Annotated[int, typer.Option(min=1, help="Processes to run: one for each GPU, or several on the CPU.")]
BatchSize = Annotated[int, typer.Option(min=1, help="Images at a time. It changes no result.")]


@app.command()
def demo(
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default a new folder in runs/.")] = None,
    seed: options.Seed = 0,
) -> None:
    """Render a small dataset, train a baseline and the full method on it, compare them, and draw graphs."""
    from sgg.demo import run_demo

    run_demo(out, seed=seed)


@app.command()
def train(
    data: options.Data,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder to write.")],
    preset: Annotated[Preset | None, typer.Option(help="`default` suits a CPU; `paper` needs a GPU.")] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Settings that change the preset.")] = None,
    model: Annotated[str | None, typer.Option(help="motifs, imp or freq.")] = None,
    augment: Annotated[Augment | None, typer.Option(help="`gan` and the names after it train the GAN.")] = None,
    fraction: Annotated[float | None, typer.Option(help="The share of nodes to perturb.")] = None,
    top_k: Annotated[int | None, typer.Option(help="The neighbours that Neigh and GraphN draw from.")] = None,
    alpha: Annotated[float | None, typer.Option(help="The lowest triplet count that GraphN accepts.")] = None,
    norm: Annotated[Norm | None, typer.Option(help="How to normalise the feature map.")] = None,
    lee: Annotated[bool | None, typer.Option(help="Gate features with embeddings of their boxes.")] = None,
    loss: Annotated[Loss | None, typer.Option(help="The density-normalised edge loss, or the plain one.")] = None,
    backbone: Annotated[str | None, typer.Option(help="A timm or transformers model, by name or folder.")] = None,
    vectors: Annotated[str | None, typer.Option(help=options.VECTORS_HELP)] = None,
    epochs: Annotated[int | None, typer.Option(help="Passes over the training split.")] = None,
    seed: Annotated[int | None, typer.Option(help="Seed of all that is random; 0 if not given.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in --out, if there is one.")] = False,
    images: options.Images = None,
    device: DeviceOption = "auto",
    devices: Devices = 1,
) -> None:
    """Train a model. Options change the settings of --config, which change those of the preset."""
    import sgg
    from graphs import load_dataset
    from sgg.run_folder import RunFolder

    folder = RunFolder(out)
    goes_on = resume and folder.exists() and preset is None
    settings = folder.description().settings if goes_on else sgg.PRESETS[preset or "default"]
    given = {
        **{"model": model, "augment": augment, "fraction": fraction, "top_k": top_k, "alpha": alpha, "norm": norm},
        **{"lee": lee, "loss": loss, "backbone": backbone, "vectors": vectors, "epochs": epochs, "seed": seed},
    }
    settings = settings.updated_from(config) if config else settings
    settings = settings.updated({name: value for name, value in given.items() if value is not None}, source="options")
    sgg.train(load_dataset(data, images=images), out, settings, resume=resume, device=device, devices=devices)


@app.command()
def evaluate(
    run: RunPath,
    data: options.Data,
    task: Annotated[Task, typer.Option(help="SGCls is given the boxes; PredCls also the labels.")] = "sgcls",
    split: ScoredSplit = "test",
    protocol: ProtocolOption = "standard",
    batch_size: BatchSize = 8,
    images: options.Images = None,
    device: DeviceOption = "auto",
    devices: Devices = 1,
    as_json: options.Json = False,
) -> None:
    """Measure a run's recall on one split of a dataset."""
    from graphs import load_dataset
    from graphs.splits import with_validation
    from sgg import load
    from sgg.devices import launch
    from sgg.evaluation.report import print_scores

    dataset = load_dataset(data, images=images)
    dataset = with_validation(dataset) if split == "val" else dataset
    fabric = launch(device=device, devices=devices)
    scores = load(run, device=fabric.device).evaluate(
        dataset, task=task, split=split, protocol=protocol, batch_size=batch_size, fabric=fabric
    )
    if fabric.is_global_zero:
        (print_json if as_json else print_scores)(scores)


@app.command()
def predict(
    run: RunPath,
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Graph files or datasets with boxes.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE.jsonl", help="The graph file to write.")] = None,
    task: Annotated[Task | None, typer.Option(help="By default, labels are used where they are given.")] = None,
    split: Annotated[options.Split | None, typer.Option(help="Predict this split alone.")] = None,
    top: Annotated[int, typer.Option(min=1, help="The most relations to keep for an image.")] = 100,
    unconstrained: Annotated[bool, typer.Option("--unconstrained", help="Allow several predicates a pair.")] = False,
    batch_size: BatchSize = 8,
    draw: Annotated[Path | None, typer.Option(metavar="DIR", help="Draw each graph into this folder.")] = None,
    images: options.Images = None,
    device: DeviceOption = "auto",
) -> None:
    """Predict ranked, named triplets for the boxes of a graph file or dataset."""
    from sgg import load
    from sgg.predict_files import PredictionJob

    job = PredictionJob(inputs, run=run, split=split, images=images, out=out, draw=draw)
    loaded = load(run, device=device)
    job.deliver(
        loaded.predict_graphs(job.graphs, task=task, top=top, unconstrained=unconstrained, batch_size=batch_size)
    )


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
    from graphs import load_dataset, read_graphs
    from graphs.splits import with_validation
    from graphs.triplets import seen_counts
    from sgg import score_predictions
    from sgg.evaluation.report import print_scores

    dataset = load_dataset(data)
    dataset = with_validation(dataset) if split == "val" else dataset
    truth, seen = dataset.require_split(split), seen_counts(dataset, split, instead=counts)
    if seen is None:
        note(f"{dataset.source} has no training split, so there are no shot subsets; --counts names one")
    scores = score_predictions(truth, read_graphs(predictions), counts=seen, protocol=protocol)
    (print_json if as_json else print_scores)({"split": split, **scores})
