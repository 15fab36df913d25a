"""The files of a run. docs/training.md lists them."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from graphs.core.triplets import TripletCounts
from graphs.core.vocabulary import Vocabulary
from graphs.errors import InputError, describe
from graphs.support.files import PARTIAL, atomic, atomic_folder, require_empty_folder, write_text
from sgg.data.knowledge import Knowledge
from sgg.features.backbone import Backbone, Framing
from sgg.features.detector import Detector
from sgg.features.encoder import Encoder
from sgg.settings.settings import Settings

FORMAT_VERSION = 1
_VECTORS = ("vectors", "predicate_vectors", "vector_centre")
STARTER = Path(__file__).parents[1] / "starter"


class Description(BaseModel, frozen=True):
    """What run.json holds."""

    format_version: int = FORMAT_VERSION
    settings: Settings
    earlier_settings: Settings | None  # those from before fine-tuning on detected boxes
    saw_test_labels: bool  # through Oracle-ZS, here or in the run that this one started from
    backbone_revision: str
    backbone_is_copied: bool  # a local backbone travels with the run, in its folder `backbone`
    detector_revision: str | None  # None where training used no detector, and named no folder
    detector_is_copied: bool
    map_shape: tuple[int, int, int]  # channels, height, width
    data_digest: str  # of the training and validation graphs, for `--resume`
    vocabulary: Vocabulary

    @property
    def handed_down(self) -> Settings:
        """The settings with which another run starts from this one."""
        settings = self.earlier_settings or self.settings
        return settings.updated({"detector": self.settings.detector, "detector_side": self.settings.detector_side})


class RunFolder:
    """Every file is replaced whole, and none is a pickle."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.weights = self.path / "weights.safetensors"
        self.gan = self.path / "gan.safetensors"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.start = self.path / "start.safetensors"
        self._description = self.path / "run.json"
        self._knowledge = self.path / "knowledge.safetensors"
        self._metrics = self.path / "metrics.jsonl"

    @classmethod
    def find(cls, name: Path | str) -> "RunFolder":
        """The run in that folder; or for "starter", unless a run has that name here, the one in this package."""
        return cls(STARTER if str(name) == "starter" and not cls(name).exists() else name)

    def exists(self) -> bool:
        return self._description.is_file()

    def require_free(self) -> None:
        if self.exists():
            raise InputError(f"{self.path} already holds a run; choose another --out, or go on with --resume")
        require_empty_folder(self.path)

    def create(
        self,
        description: Description,
        knowledge: Knowledge,
        encoder: Encoder,
        start: Mapping[str, Tensor] | None,
    ) -> None:
        """Write what training never changes. run.json, which makes the folder a run, comes last."""
        with atomic_folder(self.path, last=self._description.name) as scratch:
            draft = RunFolder(scratch)
            write_text(draft._description, description.model_dump_json(indent=1) + "\n")
            tensors = {name: getattr(knowledge, name) for name in _VECTORS}
            for name, counts in (("train", knowledge.train_counts), ("seen", knowledge.seen_counts)):
                tensors |= {f"{name}_triplets": counts.triplets, f"{name}_counts": counts.counts}
            write_tensors(draft._knowledge, tensors)
            for name, frozen in (("backbone", encoder.backbone), ("detector", encoder.detector)):
                for file in frozen.local_files() if frozen.is_local else ():
                    (scratch / name).mkdir(exist_ok=True)
                    shutil.copyfile(file, scratch / name / file.name)
            if start:
                write_tensors(draft.start, start)

    def finish(self) -> None:
        """Delete what only `--resume` needed."""
        self.checkpoint.unlink(missing_ok=True)
        self.start.unlink(missing_ok=True)

    def remove_leftovers(self) -> None:
        """Delete the scratch files of a process that was killed while it wrote."""
        for path in self.path.glob(f"{PARTIAL}*.*"):
            path.unlink()

    def description(self) -> Description:
        if not self.exists():
            raise InputError(f"{self.path} is not a run: it has no {self._description.name}")
        try:
            stored = json.loads(self._description.read_bytes())
            if (version := stored["format_version"]) > FORMAT_VERSION:
                raise InputError(
                    f"{self._description}: format_version is {version}, and this sgg-pyg reads up to "
                    f"{FORMAT_VERSION}; upgrade it"
                )
            return Description.model_validate(stored)
        except InputError:
            raise
        except ValidationError as error:
            raise InputError(f"{self._description}: {describe(error)}") from None
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self._description} is damaged: {error}") from None

    def knowledge(self, description: Description) -> Knowledge:
        tensors, vocabulary = read_tensors(self._knowledge)[0], description.vocabulary
        try:
            train, seen = (
                TripletCounts(vocabulary, tensors[f"{name}_triplets"], tensors[f"{name}_counts"])
                for name in ("train", "seen")
            )
            return Knowledge(
                vocabulary, **{name: tensors[name] for name in _VECTORS}, train_counts=train, seen_counts=seen
            )
        except KeyError as error:
            raise InputError(f"{self._knowledge} lacks the tensor {error}") from None

    def encoder(self, description: Description, device: torch.device) -> Encoder:
        """With the revisions that the run was trained with."""
        settings, framing = (
            description.settings,
            Framing(description.settings.image_side, description.settings.pad_images),
        )
        backbone = self._copy("backbone") if description.backbone_is_copied else settings.backbone
        detector = self._copy("detector") if description.detector_is_copied else settings.detector
        return Encoder(
            Backbone(backbone, framing, revision=description.backbone_revision),
            Detector(detector, side=settings.detector_side, revision=description.detector_revision),
            device,
        )

    def _copy(self, name: str) -> str:
        if not (self.path / name).is_dir():
            raise InputError(f"the run is incomplete: {self.path / name} is missing")
        return str(self.path / name)

    def history(self) -> list[dict[str, Any]]:
        """One record for each finished epoch."""
        try:
            return list(map(json.loads, self._metrics.read_bytes().splitlines())) if self._metrics.is_file() else []
        except ValueError as error:
            raise InputError(f"{self._metrics} is damaged: {error}") from None

    def write_history(self, history: list[dict[str, Any]]) -> None:
        write_text(self._metrics, "".join(json.dumps(record) + "\n" for record in history))


def write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: Mapping[str, Any] | None = None) -> None:
    with atomic(path) as scratch:
        plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        scratch.touch()
        mode = scratch.stat().st_mode  # what the umask allows; safetensors leaves a file to its owner alone
        try:
            save_file(plain, scratch, metadata={"notes": json.dumps(notes or {})})
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None
        scratch.chmod(mode)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and notes that `write_tensors` stored."""
    if not path.is_file():
        raise InputError(f"the run is incomplete: {path} is missing; `train --resume` finishes an interrupted run")
    try:
        with safe_open(path, framework="pt") as file:
            names, notes = file.keys(), (file.metadata() or {}).get("notes", "{}")
            return {name: file.get_tensor(name) for name in names}, json.loads(notes)
    except SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def load_weights(module: nn.Module, tensors: Mapping[str, Tensor], path: Path) -> None:
    """Every tensor must be there, in its shape, with none to spare."""
    try:
        module.load_state_dict(tensors)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()
        raise InputError(f"{path} does not fit the run's settings: {cause:.200}") from None
