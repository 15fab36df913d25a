"""A run's settings. docs/training.md explains each setting."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from generator.settings import GanSettings
from graphs.errors import InputError, describe
from graphs.support.hub import PUBLISHED
from graphs.support.options import source_path
from graphs.support.typed_table import TypedTable
from perturb.methods import Method
from sgg.settings.choices import MINILM, OWL_VIT, Augment, Loss, Norm, Precision, Resample, Runtime, TrainedTask
from sgg.settings.implied import with_changes
from sgg.settings.model_table import model_class

Share = Annotated[float, Field(ge=0, le=1)]
Few = Annotated[int, Field(ge=1, le=64)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]

SOURCES = ("vectors", "backbone", "detector")  # each names a published model, or a file or folder
LOCAL = "local:"  # in a stored run, how the name of a source begins that was a file or folder
# Unless they are set, `train` fits the first three to the encoder, and lets the model fit the others to the data.
AUTOMATIC = (
    "image_side",
    "detector_side",
    "pad_images",
    "epochs",
    "batch_size",
    "predicate_width",
    "precision",
    "learning_rate",
    "degraded_share",
)


class Settings(TypedTable):
    """Everything that decides what training gives. The defaults are the `default` preset.

    A model, or the task `sgdet`, may bring other defaults. `Settings(**values)` equals `Settings().updated(values)`.
    """

    # Features
    backbone: str = OWL_VIT
    image_side: int = Field(default=448, ge=32, le=2048)
    pad_images: bool = False
    runtime: Runtime = "auto"
    vectors: str = MINILM
    norm: Norm = "none"
    node_patch: Few = 2
    edge_patch: Few = 1
    node_geometry: bool = True
    spatial_masks: bool = False
    region_layers: Few = 1
    node_width: PositiveInt = 384
    edge_width: PositiveInt = 128

    # Detection
    detector: str = OWL_VIT
    detector_side: int = Field(default=480, ge=32, le=2048)
    detections: int = Field(default=64, ge=1, le=100)

    # Model
    model: str = "open"
    hidden_width: int = Field(default=64, ge=2)
    object_layers: Few = 1
    edge_layers: Few = 1
    lee: bool = False
    refine_head: bool = True
    pair_geometry: bool = True
    pair_labels: bool = True
    pair_rivalry: bool = True
    pair_similarity: bool = True
    feature_dropout: BelowOne = 0.5
    label_dropout: BelowOne = 0.1
    predicate_width: PositiveInt = 256
    frequency_bias: bool = False
    node_dropout: BelowOne = 0.5
    dropout: BelowOne = 0.25

    # Training
    task: TrainedTask = "sgcls"
    seed: int = Field(default=0, ge=0, lt=2**32)
    epochs: PositiveInt = 12
    batch_size: PositiveInt = 8
    optimiser: Literal["adamw", "sgd"] = "adamw"
    schedule: Literal["cosine", "step"] = "cosine"
    learning_rate: PositiveFloat = 2e-3
    region_rate_factor: PositiveFloat = 1
    weight_decay: NonNegativeFloat = 0.2
    gradient_clip: PositiveFloat = 5
    loss: Loss = "dnorm"
    degree_weight: NonNegativeFloat = 1
    pairs_per_image: int = Field(default=1024, ge=4)
    background_ratio: NonNegativeFloat = 5
    true_label_share: Share = 0.9
    flip: bool = False
    degraded_share: BelowOne = 0
    resample: Resample = "none"
    resample_power: float = Field(default=1, gt=0, le=1)
    precision: Precision = "fp32"
    judge_steps: NonNegativeInt | None = None  # None follows the number of claims, and 0 trains no judge

    # Augmentation
    augment: Augment = "none"
    swap: Method = "neigh"
    fraction: float = Field(default=0.2, gt=0, le=1)
    label_swaps: float = Field(default=0.1, gt=0, le=1)
    top_k: PositiveInt | None = None
    alpha: NonNegativeFloat = 2
    perturbed_boxes: Literal["kept", "predicted", "test"] = "kept"
    fake_weight: NonNegativeFloat = 1
    gan: GanSettings = GanSettings()

    automatic: tuple[str, ...] = AUTOMATIC  # those of them that nobody has set

    @model_validator(mode="before")
    @classmethod
    def _with_implied_values(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return with_changes(_defaults(), given, defaults=_defaults())

    @property
    def uses_gan(self) -> bool:
        return self.augment not in ("none", "labels")

    @property
    def perturbation(self) -> Method | None:
        if self.augment == "none" or self.augment == "gan":
            return None
        return self.swap if self.augment == "labels" else self.augment

    def updated(self, changes: Mapping[str, Any], *, source: str = "settings") -> "Settings":
        """A checked copy. `changes["gan"]` may name only some of the GAN's settings.

        A change of the model, or to the task `sgdet`, brings its own defaults for what `changes` leaves out.

        Args:
            source: Where the changes come from, for the message about a fault in them.
        """
        try:
            return Settings.model_validate(with_changes(self.model_dump(), changes, defaults=_defaults()))
        except ValidationError as error:
            raise InputError(f"{source}: {describe(error)}") from None

    def layered(self, layers: Mapping[str, Mapping[str, Any]]) -> "Settings":
        """`updated` with the changes of several sources at once. Later ones win, and all win over implied defaults."""
        merged: dict[str, Any] = {}
        gan: dict[str, Any] = {}
        for source, changes in layers.items():
            self.updated(changes, source=source)  # so that a fault is reported as its source's
            if "fraction" in changes:  # it sets `label_swaps` too, where labels are swapped
                merged.pop("label_swaps", None)
            merged.update(changes)
            gan.update(changes.get("gan", {}))
        settings = self.updated(merged | {"gan": gan})
        if "swap" in merged:
            settings._require_swaps()
        return settings

    def fitted(self, values: Mapping[str, Any]) -> "Settings":
        """A copy with those of `values` that nobody has set. They stay `automatic`."""
        return self.model_copy(update={name: value for name, value in values.items() if name in self.automatic})

    def local_sources(self) -> dict[str, Path]:
        """Those of the vectors, backbone and detector that name a file or folder here."""
        paths = {name: source_path(getattr(self, name)) for name in SOURCES}
        return {name: path for name, path in paths.items() if path.exists()}

    def portable(self) -> "Settings":
        """As a run stores them: a local source is known by its name alone, since the run holds what it needs of it."""
        local = {name: f"{LOCAL}{path.resolve().name}" for name, path in self.local_sources().items()}
        plain = {name: getattr(self, name).removeprefix(PUBLISHED) for name in SOURCES}
        return self.model_copy(update=plain | local)

    def with_published_sources(self) -> "Settings":
        """A copy whose sources mean the published models, also where a file or folder here has the same name."""
        return self.model_copy(update={name: PUBLISHED + getattr(self, name) for name in self.local_sources()})

    def _require_swaps(self) -> None:
        """Refuse the choice of a way to swap labels where none are swapped."""
        if self.augment != "labels":
            raise InputError(f"--swap needs --augment labels, but augment is {self.augment!r}")
        if not model_class(self.model).learns_from_labels(self):
            raise InputError(f"--swap has no effect: with these settings, {self.model} learns from no given label")


def _defaults() -> dict[str, Any]:
    return {name: field.default for name, field in Settings.model_fields.items()}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        hint = "; of JSON files, only `train --config` takes a run's run.json" if path.suffix == ".json" else ""
        raise InputError(f"{path}: not valid TOML: {error}{hint}") from None
