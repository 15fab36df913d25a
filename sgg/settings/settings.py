"""A run's settings, and the two presets. docs/training.md explains each setting."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from generator.settings import PAPER_GAN, GanSettings
from graphs.errors import InputError, describe
from graphs.support.options import DEFAULT_VECTORS
from graphs.support.typed_table import TypedTable
from sgg.settings.choices import DEFAULT_DETECTOR, Augment, Loss, Norm, Precision, Preset, Resample, TrainedTask

Share = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]

LOCAL = "local:"

# What `model = "egtr"` changes, unless these are given too.
EGTR_DEFAULTS: dict[str, Any] = {
    "task": "sgdet",
    "backbone": DEFAULT_DETECTOR,
    "image_side": 400,
    "pad_images": False,
    "frequency_bias": True,
    "epochs": 6,
    "batch_size": 4,
    "optimiser": "adamw",
    "learning_rate": 1e-3,
    "region_rate_factor": 0.02,
    "weight_decay": 1e-4,
    "gradient_clip": 0.1,
    "flip": False,
    "augment": "none",
}


class Settings(TypedTable):
    """Everything that decides what training gives. The defaults are the `default` preset."""

    # Features
    backbone: str = "facebook/dinov2-small"
    image_side: int = Field(default=448, ge=32, le=2048)
    pad_images: bool = False
    vectors: str = DEFAULT_VECTORS
    norm: Norm = "none"
    node_patch: PositiveInt = 2
    edge_patch: PositiveInt = 1
    node_geometry: bool = True
    spatial_masks: bool = False
    region_layers: PositiveInt = 1
    node_width: PositiveInt = 384
    edge_width: PositiveInt = 128

    # Detection
    detector: str = DEFAULT_DETECTOR
    detector_side: int = Field(default=480, ge=32, le=2048)
    detections: int = Field(default=64, ge=1, le=100)

    # Model
    model: str = "motifs"
    hidden_width: int = Field(default=64, ge=2)
    object_layers: PositiveInt = 1
    edge_layers: PositiveInt = 1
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
    flip: bool = True
    resample: Resample = "none"
    precision: Precision = "fp32"

    # Augmentation
    augment: Augment = "labels"
    fraction: float = Field(default=0.2, gt=0, le=1)
    label_swaps: float = Field(default=0.1, gt=0, le=1)
    top_k: PositiveInt | None = None
    alpha: NonNegativeFloat = 2
    perturbed_boxes: Literal["kept", "predicted", "test"] = "kept"
    fake_weight: NonNegativeFloat = 1
    gan: GanSettings = GanSettings()

    @model_validator(mode="before")
    @classmethod
    def _with_model_defaults(cls, given: Any) -> Any:
        return EGTR_DEFAULTS | given if isinstance(given, dict) and given.get("model") == "egtr" else given

    @property
    def uses_gan(self) -> bool:
        return self.augment not in ("none", "labels")

    def updated(self, changes: Mapping[str, Any], *, source: str = "settings") -> "Settings":
        """A checked copy. `changes["gan"]` may name only some of the GAN's settings.

        A change to EGTR, or to the task `sgdet`, brings its own defaults for the settings that `changes` leaves out.
        """
        values = self.model_dump() | self._implied(changes) | dict(changes)
        if values["model"] == "egtr" and changes.get("detector", self.detector) != self.detector:
            values |= {"backbone": changes["detector"], "detector": self.detector}  # EGTR's backbone is its detector
        if isinstance(values["gan"], Mapping):
            values["gan"] = self.gan.model_dump() | dict(values["gan"])
        try:
            return Settings.model_validate(values)
        except ValidationError as error:
            raise InputError(f"{source}: {describe(error)}") from None

    def layered(self, layers: Mapping[str, Mapping[str, Any]]) -> "Settings":
        """`updated` with the changes of several sources at once. Later ones win, and all win over implied defaults."""
        merged: dict[str, Any] = {}
        for source, changes in layers.items():
            self.updated(changes, source=source)  # so that a fault is reported as its source's
            merged |= {**changes, "gan": {**merged.get("gan", {}), **changes.get("gan", {})}}
        return self.updated(merged)

    def local_sources(self) -> dict[str, Path]:
        """Those of the vectors, backbone and detector that name a file or folder here."""
        paths = {name: Path(getattr(self, name).removeprefix("hf:")) for name in ("vectors", "backbone", "detector")}
        return {name: path for name, path in paths.items() if path.exists()}

    def portable(self) -> "Settings":
        """As a run stores them: a local source is known by its name alone, since the run holds what it needs of it."""
        local = {name: f"{LOCAL}{path.resolve().name}" for name, path in self.local_sources().items()}
        return self.model_copy(update=local)

    def _implied(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        if changes.get("model") == "egtr" != self.model:
            return EGTR_DEFAULTS
        if changes.get("task") == "sgdet" != self.task:  # Knyazev et al., appendix B.6
            brief = {"epochs": 2, "learning_rate": self.learning_rate / 10, "true_label_share": 0.5}
            return brief | {"augment": "none", "perturbed_boxes": "kept"}
        return {}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


PRESETS: dict[Preset, Settings] = {
    "default": Settings(),
    "paper": Settings(
        backbone="timm/vgg16.tv_in1k",
        image_side=592,
        pad_images=True,
        norm="none",
        node_patch=7,
        edge_patch=7,
        node_geometry=False,
        spatial_masks=True,
        region_layers=2,
        node_width=4096,
        edge_width=4096,
        detector_side=800,
        model="imp",
        hidden_width=512,
        object_layers=2,
        edge_layers=4,
        lee=False,
        refine_head=False,
        pair_geometry=False,
        pair_labels=False,
        pair_rivalry=False,
        pair_similarity=False,
        node_dropout=0.1,
        dropout=0.1,
        frequency_bias=False,
        epochs=20,
        batch_size=24,
        optimiser="sgd",
        schedule="step",
        learning_rate=0.024,
        region_rate_factor=0.1,
        weight_decay=1e-4,
        gradient_clip=5,
        loss="dnorm",
        degree_weight=0,
        pairs_per_image=1024,
        background_ratio=1024,
        true_label_share=0.5,
        flip=False,
        precision="auto",
        augment="none",
        fraction=0.2,
        alpha=2,
        fake_weight=1,
        gan=PAPER_GAN,
    ),
}
