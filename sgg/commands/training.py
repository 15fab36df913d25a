"""Commands that train."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphs.errors import InputError
from graphs.support import options
from graphs.support.files import refuse_inputs
from perturb.methods import Method
from sgg.commands.options import DetectorOption, DeviceOption, Devices
from sgg.settings.choices import DETR, Augment, Loss, Norm, Preset, Resample, TrainedTask

if TYPE_CHECKING:
    from sgg.runs.folder import RunFolder
    from sgg.settings.settings import Settings

_DESCRIPTION = "run.json"
_RUN_FILES = (_DESCRIPTION, "thresholds.json", "metrics.jsonl", "*.safetensors")  # what `train --force` replaces

app = typer.Typer()


@app.command()
def demo(
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default a new folder in runs/.")] = None,
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Run the starter on a photo, train on a few rendered scenes in four ways, compare them, and draw graphs."""
    from sgg.demo import run_demo

    run_demo(out, seed=seed, force=force)


@app.command()
def train(
    data: Annotated[
        list[Path], typer.Argument(metavar="DATA...", help="The first gives the validation split; others add examples.")
    ],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder to write.")],
    preset: Annotated[
        Preset | None, typer.Option(help="`default` and `accurate` suit a CPU; `paper` needs a GPU.")
    ] = None,
    start_from: Annotated[
        Path | None, typer.Option("--from", metavar="RUN", help="Fine-tune this run, or `starter`, with its settings.")
    ] = None,
    judge_only: Annotated[
        bool, typer.Option("--judge-only", help="Keep the names and scores of --from, and train only its judge.")
    ] = False,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE.toml|RUN", help="Settings that change the preset; or a run, or its run.json."),
    ] = None,
    model: Annotated[str | None, typer.Option(help="A name of docs/models.md, or MODULE:CLASS.")] = None,
    task: Annotated[TrainedTask | None, typer.Option(help="`sgdet` fine-tunes --from on detected boxes.")] = None,
    augment: Annotated[Augment | None, typer.Option(help="`gan` and the names after it train the GAN.")] = None,
    swap: Annotated[Method | None, typer.Option(help="How `--augment labels` changes the labels.")] = None,
    fraction: Annotated[float | None, typer.Option(help="The share of nodes to perturb.")] = None,
    top_k: Annotated[int | None, typer.Option(help="The neighbours that Neigh and GraphN draw from.")] = None,
    alpha: Annotated[float | None, typer.Option(help="The lowest triplet count that GraphN accepts.")] = None,
    degraded_share: Annotated[float | None, typer.Option(help="How often a photo's degraded copy stands in.")] = None,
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
    without_missing_images: options.WithoutMissing = False,
    force: options.Force = False,
    device: DeviceOption = "auto",
    devices: Devices = 1,
) -> None:
    """Train a model. Options change the settings of --config, which change those of the preset or of --from."""
    import sgg
    from graphs.datasets.loading import dataset_files, read_dataset
    from graphs.images.reading import with_present_images
    from sgg.commands.inputs import model_inputs
    from sgg.runs.folder import RunFolder
    from sgg.settings.model_table import imported_model
    from sgg.settings.settings import read_toml

    imported_model(model)
    config_run = _run_named_by(config) if config else None
    if preset and start_from:
        raise InputError("--from brings its own settings, so it takes no --preset")
    if preset and config_run:
        raise InputError("--config names a run, which brings its own settings, so it takes no --preset")

    goes_on = resume and RunFolder(out).exists()
    if config_run:
        settings = config_run.description().settings
    elif goes_on and preset is None:
        settings = RunFolder(out).description().settings
    elif start_from:
        settings = RunFolder.find(start_from).description().handed_down
    else:
        settings = sgg.PRESETS[preset or "default"]

    layers = {}
    if config and not config_run:
        layers[str(config)] = read_toml(config)
    values = {
        "model": model,
        "task": task,
        "augment": augment,
        "swap": swap,
        "fraction": fraction,
        "top_k": top_k,
        "alpha": alpha,
        "degraded_share": degraded_share,
        "resample": resample,
        "norm": norm,
        "lee": lee,
        "loss": loss,
        "backbone": backbone,
        "detector": detector,
        "vectors": vectors,
        "epochs": epochs,
        "seed": seed,
    }
    layers["options"] = {name: value for name, value in values.items() if value is not None}
    settings = settings.layered(layers)
    if not (start_from or resume):
        _require_named_sources(settings)

    if force and not goes_on:
        inputs = [*model_inputs([start_from], model=model), *settings.local_sources().values()]
        inputs += [file for path in data for file in dataset_files(path)]
        if config:
            inputs.append(config)
        _refuse_replacing(inputs, out)
    datasets = [read_dataset(path, images=images if number == 0 else None) for number, path in enumerate(data)]
    if without_missing_images:
        datasets = list(map(with_present_images, datasets))
    sgg.train(
        datasets,
        out,
        settings,
        start_from=start_from,
        judge_only=judge_only,
        resume=resume,
        device=device,
        devices=devices,
        force=force,
    )


def _run_named_by(config: Path) -> "RunFolder | None":
    """The run whose folder or run.json `--config` names, if it does."""
    from sgg.runs.folder import RunFolder

    folder = RunFolder(config.parent) if config.name == _DESCRIPTION else RunFolder.find(config)
    return folder if folder.exists() else None


def _require_named_sources(settings: "Settings") -> None:
    """A run's settings do not say where its local sources lay, so a new run needs them named again."""
    from sgg.settings.settings import LOCAL, SOURCES

    for name in SOURCES:
        if getattr(settings, name).startswith(LOCAL):
            raise InputError(f"--config: that run's {name} was a file or folder of its own; name it with --{name}")


def _refuse_replacing(inputs: Iterable[Path], out: Path) -> None:
    """Refuse a new run in `out` that would replace one of these files, or a file in one of these folders."""
    replaced = [file for pattern in _RUN_FILES for file in out.glob(pattern)]
    for path in inputs:
        refuse_inputs(replaced, path.iterdir() if path.is_dir() else [path])


@app.command()
def train_detector(
    data: options.Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    detector: Annotated[str, typer.Option(help="The Hugging Face detector to start from.")] = DETR,
    epochs: Annotated[int, typer.Option(min=1, help="Passes over the training split.")] = 10,
    side: Annotated[int, typer.Option(min=32, max=2048, help="The most pixels on an image's short side.")] = 480,
    learning_rate: Annotated[float, typer.Option(help="Of the transformer. The class head learns faster.")] = 5e-5,
    train_backbone: Annotated[bool, typer.Option("--train-backbone", help="Slow on a CPU.")] = False,
    seed: options.Seed = 0,
    images: options.Images = None,
    force: options.Force = False,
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
        force=force,
    )
