"""The files of a run. docs/training.md lists them."""

import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Self, get_args

import torch
from pydantic import BaseModel, NonNegativeFloat, TypeAdapter, ValidationError, model_validator
from torch import Tensor

from graphs.core.triplets import TripletCounts
from graphs.core.vocabulary import Vocabulary
from graphs.datasets.fingerprints import Fingerprints
from graphs.errors import InputError, describe
from graphs.support.console import note
from graphs.support.files import PARTIAL, atomic_folder, refuse_inputs, require_empty_folder, state_of, write_text
from sgg.data.knowledge import USUAL_ASPECT, Knowledge
from sgg.features.encoder import Encoder, Source
from sgg.features.owl.detector import OpenProposer
from sgg.runs.judge_files import JudgeFiles
from sgg.runs.migrations import FORMAT_VERSION, migrated
from sgg.runs.tensors import read_tensors, write_tensors
from sgg.settings.settings import Settings

# The plain tensors of `Knowledge`, each with its name in knowledge.safetensors.
_STORED_AS = {
    "vectors": "vectors",
    "predicate_vectors": "predicate_vectors",
    "vector_centre": "vector_centre",
    "seen_in_photos": "pictured",
    "aspect": "aspect",
}
STARTER = Path(__file__).parents[1] / "starter"

OpenPart = Literal["backbone", "detector"]


class Description(BaseModel, frozen=True):
    """What run.json holds."""

    format_version: int = FORMAT_VERSION
    settings: Settings
    earlier_settings: Settings | None  # those from before fine-tuning on detected boxes
    saw_test_labels: bool  # through Oracle-ZS, here or in the run that this one started from
    parent_saw_degraded_copies: bool = False  # or an earlier ancestor; runs before version 4 do not record it
    backbone_revision: str
    backbone_is_copied: bool  # a local backbone travels with the run, in its folder `backbone`
    detector_revision: str | None  # None where training used no detector, and named no folder
    detector_is_copied: bool
    map_shape: tuple[int, int, int]  # channels, height, width; zeros if it has learned from no photo
    data_digest: str  # of the training and validation graphs, for `--resume`
    photo_digest: str | None = None  # of their images; version 1 has none
    parent_digest: str | None = None  # of the weights of the run that `--from` named; recorded from version 4 on
    open_parts: tuple[OpenPart, ...] = ()  # those that are open-vocabulary detectors
    proposes_by_tokens: bool = False  # the detector is one too, but gives only boxes, as the parent had no use for more
    vocabulary: Vocabulary
    inherited_thresholds: dict[str, NonNegativeFloat] = {}
    inherited: Vocabulary = Vocabulary((), ())  # the further names of its parents

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, stored: Any) -> Any:
        return migrated(stored)

    @property
    def saw_degraded_copies(self) -> bool:
        """Whether this run, or one that it started from, is known to have trained on degraded copies of photos."""
        trainings = [settings for settings in (self.settings, self.earlier_settings) if settings]
        has_own = any(self.map_shape) and any(settings.degraded_share > 0 for settings in trainings)
        return has_own or self.parent_saw_degraded_copies

    @property
    def handed_down(self) -> Settings:
        """The settings with which another run starts from this one."""
        settings = self.earlier_settings or self.settings
        detection = {"detector": self.settings.detector, "detector_side": self.settings.detector_side}
        # Whether mirroring is safe depends on the names. A child gets a judge even if this run has none.
        return settings.model_copy(update={**detection, "flip": False, "judge_steps": settings.judge_steps or None})

    def of_copy(self, weights_digest: str, judge_steps: int | None) -> Self:
        """For a copy of this run, whose weights have that digest, which gets another judge."""
        changes = {
            "format_version": FORMAT_VERSION,
            "settings": self.settings.portable().model_copy(update={"judge_steps": judge_steps}),
            "earlier_settings": self.earlier_settings and self.earlier_settings.portable(),
            "parent_digest": weights_digest,
        }
        return self.model_copy(update=changes)

    def with_published_sources(self) -> Self:
        """A run means published models by its names. A file or folder here that has such a name is never read."""
        earlier = self.earlier_settings and self.earlier_settings.with_published_sources()
        return self.model_copy(update={"settings": self.settings.with_published_sources(), "earlier_settings": earlier})

    @model_validator(mode="after")
    def _names_nothing_outside(self) -> Self:
        """A stranger's run must not make us read this machine's files."""
        for settings in filter(None, (self.settings, self.earlier_settings)):
            for name in ("vectors", "backbone", "detector"):
                is_name = re.fullmatch(r"local:[^/\\]*|(hf:)?\w[\w.-]*(/\w[\w.-]*)?", source := getattr(settings, name))
                if not is_name:
                    raise ValueError(
                        f"its {name} {source!r} is a path outside the run, which may name only a published model"
                    )
        if self.detector_is_copied and not self.detector_revision:
            raise ValueError("its copy of the detector has no digest")
        return self


def encoder_fields(encoder: Encoder, *, uses_detector: bool) -> dict[str, Any]:
    """The fields of a `Description` from which `RunFolder.encoder` makes this encoder again.

    Args:
        uses_detector: Training takes the detector's proposals. If not, a closed detector is not even downloaded.
    """
    parts = {"backbone": encoder.backbone, "detector": encoder.detector}
    open_parts = tuple(name for name, part in parts.items() if "cell_boxes" in part.yields)
    is_detector_pinned = uses_detector or encoder.detector.is_local or "detector" in open_parts
    return {
        "backbone_revision": encoder.backbone.revision,
        "backbone_is_copied": encoder.backbone.is_local,
        "detector_revision": encoder.detector.revision if is_detector_pinned else None,
        "detector_is_copied": encoder.detector.is_local,
        "open_parts": open_parts,
        "proposes_by_tokens": isinstance(encoder.detector, OpenProposer),
    }


class RunFolder:
    """Every file is replaced whole, and none is a pickle."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.weights = self.path / "weights.safetensors"
        self.gan = self.path / "gan.safetensors"
        self.judge = JudgeFiles.at(self.path, "judge")
        self.start_judge = JudgeFiles.at(self.path, "start-judge")  # the parent's, until this run has its own
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.start = self.path / "start.safetensors"
        self._description = self.path / "run.json"
        self._knowledge = self.path / "knowledge.safetensors"
        self._fingerprints = self.path / "fingerprints.safetensors"
        self._thresholds = self.path / "thresholds.json"
        self._metrics = self.path / "metrics.jsonl"
        self._known_state = state_of(self._description)

    @classmethod
    def find(cls, name: Path | str) -> "RunFolder":
        """The run in that folder; or for "starter", unless a run has that name here, the one in this package."""
        return cls(STARTER if str(name) == "starter" and not cls(name).exists() else name)

    def exists(self) -> bool:
        return self._description.is_file()

    def is_finished(self) -> bool:
        return self.exists() and len(self.history()) == self.description().settings.epochs

    def require_free(self, *, force: bool) -> None:
        if self.exists() and not force:
            raise InputError(
                f"{self.path} already holds a run; choose another --out, --resume it, or replace it with --force"
            )
        require_empty_folder(self.path, force=force)

    def is_replaced(self) -> bool:
        """Whether another command has started a run in this folder since this one opened or created it."""
        return state_of(self._description) != self._known_state

    def create(
        self,
        description: Description,
        knowledge: Knowledge,
        encoder: Encoder,
        fingerprints: Fingerprints,
        start: Mapping[str, Tensor] | None,
        *,
        force: bool,
        parent: "RunFolder | None" = None,
    ) -> None:
        """Write what training starts with, such as the parent's judge. run.json, which makes it a run, comes last."""
        if self.is_replaced():
            raise InputError(f"another command has started a run in {self.path}, which stays; choose another --out")
        copied = {"backbone": encoder.backbone, "detector": encoder.detector}
        sources = {name: frozen.local_files() for name, frozen in copied.items() if frozen.is_local}
        with atomic_folder(
            self.path, force=force, inputs=chain(*sources.values()), last=self._description.name
        ) as scratch:
            draft = RunFolder(scratch)
            draft.write_description(description)
            tensors = {stored: getattr(knowledge, name) for name, stored in _STORED_AS.items()}
            for name, counts in (("train", knowledge.train_counts), ("seen", knowledge.seen_counts)):
                tensors |= {f"{name}_triplets": counts.triplets, f"{name}_counts": counts.counts}
            write_tensors(draft._knowledge, tensors)
            write_tensors(draft._fingerprints, fingerprints.tensors())
            for name, files in sources.items():
                (scratch / name).mkdir()
                for file in files:
                    shutil.copyfile(file, scratch / name / file.name)
            if start:
                write_tensors(draft.start, start)
            if parent:
                draft.inherit_judge(parent)
            # What a replaced run has learned must not pass for this one's.
            stale = self._results()
            for name in sources if self.exists() else ():
                stale += [file for file in (self.path / name).glob("*") if file.suffix in (".json", ".safetensors")]
            refuse_inputs(stale, chain(*sources.values()))
            for path in stale:
                path.unlink(missing_ok=True)
        self._known_state = state_of(self._description)

    def write_description(self, description: Description) -> None:
        write_text(self._description, description.model_dump_json(indent=1) + "\n")

    def inherit_judge(self, parent: "RunFolder") -> None:
        judge = parent.judge if parent.judge.exists() else parent.start_judge  # an interrupted run has only that one
        if judge.exists():
            for file, copy in zip(judge.required(), self.start_judge, strict=True):
                shutil.copyfile(file, copy)

    def files(self) -> list[Path]:
        """All that the run has."""
        own = [self._description, self._knowledge, self._fingerprints, *self._results()]
        copies = [file for name in get_args(OpenPart) for file in (self.path / name).glob("*")]
        return [file for file in (*own, *copies) if file.is_file()]

    def remove_results(self) -> None:
        """Delete what the run here has learned, before another takes its place."""
        for path in self._results() if self.exists() else ():
            path.unlink(missing_ok=True)

    def _results(self) -> list[Path]:
        trained = [self.weights, self.gan, *self.judge, *self.start_judge, self.checkpoint, self.start]
        return [*trained, self._metrics, self._thresholds]

    def finish(self) -> None:
        """Delete what only `--resume` needed."""
        for path in (self.checkpoint, self.start, *self.start_judge):
            path.unlink(missing_ok=True)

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
            return Description.model_validate(stored).with_published_sources()
        except InputError:
            raise
        except ValidationError as error:
            raise InputError(f"{self._description}: {describe(error)}") from None
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self._description} is damaged: {error}") from None

    def knowledge(self, description: Description) -> Knowledge:
        tensors, _ = read_tensors(self._knowledge)
        vocabulary = description.vocabulary.extended(description.inherited)
        if description.format_version == 1:
            tensors["pictured"] = torch.ones(len(vocabulary.objects), dtype=torch.bool)
            tensors["aspect"] = torch.tensor(USUAL_ASPECT)
        try:
            train, seen = (
                TripletCounts(vocabulary, tensors[f"{name}_triplets"], tensors[f"{name}_counts"])
                for name in ("train", "seen")
            )
            return Knowledge(
                vocabulary,
                **{name: tensors[stored] for name, stored in _STORED_AS.items()},
                train_counts=train,
                seen_counts=seen,
                own=description.vocabulary,
            )
        except KeyError as error:
            raise InputError(f"{self._knowledge} lacks the tensor {error}") from None

    def fingerprints(self, description: Description) -> Fingerprints:
        """Of what the relation models of this run and its parents trained and validated on. The judge has its own."""
        if description.format_version == 1:
            note(f"{self.path} has format version 1, which does not record its training images: a test may hold them")
            return Fingerprints.empty()
        try:
            return Fingerprints.from_tensors(read_tensors(self._fingerprints)[0])
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None

    def all_fingerprints(self, description: Description) -> Fingerprints:
        """Of all that no test may hold."""
        return self.judge.joined_with(self.fingerprints(description))

    def trained_weights(self) -> dict[str, Tensor]:
        if not self.weights.is_file():
            remedy = (
                "restore it, or train again" if self.is_finished() else "`train --resume` finishes the interrupted run"
            )
            raise InputError(f"the run is incomplete: {self.weights} is missing; {remedy}")
        return read_tensors(self.weights)[0]

    def weights_digest(self) -> str:
        with self.weights.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def encoder(self, description: Description, device: torch.device) -> Encoder:
        """With the revisions that the run was trained with."""
        settings = description.settings
        backbone = Source(
            self._copy("backbone") if description.backbone_is_copied else settings.backbone,
            description.backbone_revision,
            is_open="backbone" in description.open_parts,
        )
        detector = Source(
            self._copy("detector") if description.detector_is_copied else settings.detector,
            description.detector_revision,
            is_open="detector" in description.open_parts,
        )
        encoder = Encoder.of(settings, backbone, detector, device)
        if description.proposes_by_tokens:
            return encoder.with_detector(detector.name, side=settings.detector_side)
        return encoder

    def thresholds(self) -> dict[str, float]:
        """For each task that validation could measure, the triplet score from which a relation is sure."""
        try:
            return (
                TypeAdapter(dict[str, NonNegativeFloat]).validate_json(self._thresholds.read_bytes())
                if self._thresholds.is_file()
                else {}
            )
        except ValidationError as error:
            raise InputError(f"{self._thresholds}: {describe(error)}") from None

    def write_thresholds(self, thresholds: Mapping[str, float]) -> None:
        write_text(self._thresholds, json.dumps(thresholds) + "\n")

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
