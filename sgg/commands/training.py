"""Commands that train."""

from pathlib import Path
from typing import Annotated

import typer

from graphs.support import options
from perturb.methods import Method
from sgg.commands.options import (
    DetectorOption,
    DeviceOption,
    Devices,
)
from sgg.settings.choices import (
    DETR,
    Augment,
    Loss,
    Norm,
    Preset,
    Resample,
    TrainedTask,
)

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
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml|RUN", help="Settings that change the preset, or a run's.")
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
    from graphs import InputError, load_dataset
    from sgg.runs.folder import RunFolder
    from sgg.settings.model_table import imported_model
    from sgg.settings.settings import LOCAL, read_toml

    imported_model(model)
    if preset and start_from:
        raise InputError("--from brings its own settings, so it takes no --preset")
    settings = sgg.PRESETS[preset or "default"]
    if resume and RunFolder(out).exists() and preset is None:
        settings = RunFolder(out).description().settings
    elif start_from:
        settings = RunFolder.find(start_from).description().handed_down
    if config and RunFolder.find(config).exists():
        if preset:
            raise InputError("--config names a run, which brings its own settings, so it takes no --preset")
        settings, config = RunFolder.find(config).description().settings, None
    given = {
        **{"model": model, "task": task, "augment": augment, "fraction": fraction, "top_k": top_k, "alpha": alpha},
        **{"resample": resample, "norm": norm, "lee": lee, "loss": loss, "backbone": backbone, "detector": detector},
        **{"swap": swap, "degraded_share": degraded_share, "vectors": vectors, "epochs": epochs, "seed": seed},
    }
    given = {name: value for name, value in given.items() if value is not None}
    settings = settings.layered({str(config): read_toml(config) if config else {}, "options": given})
    if fraction is not None and settings.augment == "labels":
        settings = settings.updated({"label_swaps": fraction}, source="--fraction")
    if not (start_from or resume) and (
        local := [name for name in ("vectors", "backbone", "detector") if getattr(settings, name).startswith(LOCAL)]
    ):
        raise InputError(f"--config: that run's {local[0]} was a file or folder of its own; name it with --{local[0]}")
    datasets = [
        load_dataset(path, images=images if path is data[0] else None, without_missing_images=without_missing_images)
        for path in data
    ]
    sgg.train(
        datasets, out, settings, start_from=start_from, resume=resume, device=device, devices=devices, force=force
    )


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
