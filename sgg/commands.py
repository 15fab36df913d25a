"""Commands that train, evaluate and predict."""

from pathlib import Path
from typing import Annotated

import typer

from graphs import options
from graphs.console import note, print_json
from sgg.choices import DEFAULT_DETECTOR, Augment, Debias, Loss, Norm, Preset, Protocol, Resample, Task, TrainedTask
from sgg.options import DeviceOption, RunPath, ScoredSplit
from sgg.studies import commands as study_commands
from sgg.sweep import commands as sweep_commands

app = typer.Typer()
app.add_typer(study_commands.app)
app.add_typer(sweep_commands.app)

ProtocolOption = Annotated[Protocol, typer.Option(help="`strict` removes repeats and allows one hit a prediction.")]
Devices = Annotated[int, typer.Option(min=1, help="Processes to run: one for each GPU, or several on the CPU.")]
BatchSize = Annotated[int, typer.Option(min=1, help="Images at a time. It changes no result.")]
DetectorOption = Annotated[
    str | None, typer.Option(help="For SGDet: a Hugging Face detector, or a folder that train-detector wrote.")
]
Reweight = Annotated[float, typer.Option(metavar="X", help="Favour rare predicates: 1 to 3 are usual.")]
DebiasOption = Annotated[Debias, typer.Option(help="Subtract what the model would say without looking.")]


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
    start_from: Annotated[
        Path | None, typer.Option("--from", metavar="RUN", help="Fine-tune this run, or `starter`, with its settings.")
    ] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Settings that change the preset.")] = None,
    model: Annotated[str | None, typer.Option(help="motifs, imp, freq, vctree, vtranse, dpl, hiker or egtr.")] = None,
    task: Annotated[TrainedTask | None, typer.Option(help="`sgdet` fine-tunes --from on detected boxes.")] = None,
    augment: Annotated[Augment | None, typer.Option(help="`gan` and the names after it train the GAN.")] = None,
    fraction: Annotated[float | None, typer.Option(help="The share of nodes to perturb.")] = None,
    top_k: Annotated[int | None, typer.Option(help="The neighbours that Neigh and GraphN draw from.")] = None,
    alpha: Annotated[float | None, typer.Option(help="The lowest triplet count that GraphN accepts.")] = None,
    resample: Annotated[Resample | None, typer.Option(help="Draw images with rare ones more often.")] = None,
    norm: Annotated[Norm | None, typer.Option(help="How to normalise the feature map.")] = None,
    lee: Annotated[bool | None, typer.Option(help="Gate features with embeddings of their boxes.")] = None,
    loss: Annotated[Loss | None, typer.Option(help="The density-normalised edge loss, or the plain one.")] = None,
    backbone: Annotated[str | None, typer.Option(help="A timm or transformers model, by name or folder.")] = None,
    detector: DetectorOption = None,
    vectors: Annotated[str | None, typer.Option(help=options.VECTORS_HELP)] = None,
    epochs: Annotated[int | None, typer.Option(help="Passes over the training split.")] = None,
    seed: Annotated[int | None, typer.Option(help="Seed of all that is random; 0 if not given.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in --out, if there is one.")] = False,
    images: options.Images = None,
    device: DeviceOption = "auto",
    devices: Devices = 1,
) -> None:
    """Train a model. Options change the settings of --config, which change those of the preset or of --from."""
    import sgg
    from graphs import InputError, load_dataset
    from sgg.run_folder import RunFolder
    from sgg.settings import read_toml

    if preset and start_from:
        raise InputError("--from brings its own settings, so it takes no --preset")
    settings = sgg.PRESETS[preset or "default"]
    if resume and RunFolder(out).exists() and preset is None:
        settings = RunFolder(out).description().settings
    elif start_from:
        settings = RunFolder.find(start_from).description().handed_down
    given = {
        **{"model": model, "task": task, "augment": augment, "fraction": fraction, "top_k": top_k, "alpha": alpha},
        **{"resample": resample, "norm": norm, "lee": lee, "loss": loss, "backbone": backbone, "detector": detector},
        **{"vectors": vectors, "epochs": epochs, "seed": seed},
    }
    given = {name: value for name, value in given.items() if value is not None}
    settings = settings.layered({str(config): read_toml(config) if config else {}, "options": given})
    dataset = load_dataset(data, images=images)
    sgg.train(dataset, out, settings, start_from=start_from, resume=resume, device=device, devices=devices)


@app.command()
def train_detector(
    data: options.Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    detector: Annotated[str, typer.Option(help="The Hugging Face detector to start from.")] = DEFAULT_DETECTOR,
    epochs: Annotated[int, typer.Option(min=1, help="Passes over the training split.")] = 10,
    side: Annotated[int, typer.Option(min=32, max=2048, help="The most pixels on an image's short side.")] = 480,
    learning_rate: Annotated[float, typer.Option(help="Of the transformer. The class head learns faster.")] = 5e-5,
    train_backbone: Annotated[bool, typer.Option("--train-backbone", help="Slow on a CPU.")] = False,
    seed: options.Seed = 0,
    images: options.Images = None,
    device: DeviceOption = "auto",
) -> None:
    """Fine-tune a detector on a dataset's own classes, for --detector."""
    import sgg
    from graphs import load_dataset

    sgg.train_detector(
        load_dataset(data, images=images),
        out,
        detector=detector,
        epochs=epochs,
        side=side,
        learning_rate=learning_rate,
        train_backbone=train_backbone,
        seed=seed,
        device=device,
    )


@app.command()
def evaluate(
    run: RunPath,
    data: options.Data,
    task: Annotated[
        Task | None,
        typer.Option(help="SGCls, the default, is given the boxes; PredCls also the labels; SGDet neither."),
    ] = None,
    split: ScoredSplit = "test",
    corruption: Annotated[str | None, typer.Option(metavar="NAME", help=options.CORRUPTION_HELP)] = None,
    severity: Annotated[int | None, typer.Option(min=1, max=5, help="Of the corruption; 5 if not given.")] = None,
    reweight: Reweight = 0,
    debias: DebiasOption = "none",
    detector: DetectorOption = None,
    protocol: ProtocolOption = "standard",
    batch_size: BatchSize = 8,
    seed: options.Seed = 0,
    images: options.Images = None,
    device: DeviceOption = "auto",
    devices: Devices = 1,
    as_json: options.Json = False,
) -> None:
    """Measure a run's recall on one split of a dataset."""
    from graphs import InputError
    from graphs.datasets import load_for_scoring
    from perturb.corruptions import Corruption
    from sgg import load
    from sgg.devices import launch
    from sgg.evaluation.report import print_scores

    if severity and corruption is None:
        raise InputError("--severity needs --corruption")
    damage = None if corruption is None else Corruption(corruption, severity or 5, seed)
    dataset = load_for_scoring(data, split, images=images)
    fabric = launch(device=device, devices=devices)
    scores = load(run, device=fabric.device, detector=detector, reweight=reweight, debias=debias).evaluate(
        dataset, task=task, split=split, protocol=protocol, corruption=damage, batch_size=batch_size, fabric=fabric
    )
    if fabric.is_global_zero:
        (print_json if as_json else print_scores)(scores)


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
    batch_size: BatchSize = 8,
    images: options.Images = None,
    device: DeviceOption = "auto",
) -> None:
    """Predict ranked, named triplets for photos. An image that cannot be read is named, and the others go on."""
    from itertools import chain

    from sgg import load
    from sgg.predict_inputs import Inputs, readable, require_no_faults
    from sgg.predict_outputs import Outputs

    given = Inputs.read(inputs, split=split, images=images)
    loaded = load(run, device=device, detector=detector, reweight=reweight, debias=debias)
    outputs = Outputs(given, run=loaded.folder.path, out=out, draw=draw, features=features)
    parts, faults = zip(*map(readable, given.parts), strict=True)
    streams = [
        loaded.beliefs(part, task=task, batch_size=batch_size, features=bool(features)) for part in parts if part
    ]
    if streams:
        outputs.deliver(chain.from_iterable(streams), top=top, unconstrained=unconstrained)
    require_no_faults(list(chain(given.faults, *faults)))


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
    from graphs.datasets import load_for_scoring
    from graphs.triplets import seen_counts
    from sgg import score_predictions
    from sgg.evaluation.report import print_scores

    dataset = load_for_scoring(data, split)
    truth, seen = dataset.require_split(split), seen_counts(dataset, split, instead=counts)
    if seen is None:
        note(f"{dataset.source} has no training split, so there are no shot subsets; --counts names one")
    scores = score_predictions(truth, read_graphs(predictions), counts=seen, protocol=protocol)
    (print_json if as_json else print_scores)({"split": split, **scores})
