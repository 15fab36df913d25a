"""Where a training starts: afresh, from a parent run, or from where it was stopped."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import Vocabulary
from graphs.datasets.fingerprints import Fingerprints
from graphs.errors import InputError
from graphs.support.files import refuse_inputs
from graphs.text.word_vectors import embed_names
from sgg.data.knowledge import Knowledge
from sgg.features.encoder import Encoder, Source
from sgg.features.open_detector import OpenDetector, open_layout
from sgg.features.photos import photo_digest
from sgg.features.pretrained import Pretrained
from sgg.layers.labels import FromTrainingData
from sgg.networks.interface import Network
from sgg.runs.folder import Description, OpenPart, RunFolder
from sgg.runs.migrations import migrated_weights
from sgg.runs.tensors import load_weights, read_tensors
from sgg.settings.choices import DETR
from sgg.settings.model_table import model_class
from sgg.settings.settings import Settings
from sgg.training.transfer import Parent


@dataclass(frozen=True)
class Origin:
    folder: RunFolder
    stored: Description | None = None  # of the run in `folder` that is resumed
    parent: Parent | None = None

    @classmethod
    def of(cls, folder: RunFolder, *, start_from: Path | str | None, resume: bool, force: bool) -> "Origin":
        if resume and folder.exists():
            return cls(folder, stored=folder.description())
        folder.require_free(force=force)
        parent = Parent.open(RunFolder.find(start_from)) if start_from else None
        refuse_inputs([folder.weights], [parent.folder.weights] if parent else [])
        return cls(folder, parent=parent)

    @property
    def settings(self) -> Settings:
        """Those that hold if none are given."""
        return (
            self.stored.settings if self.stored else self.parent.description.handed_down if self.parent else Settings()
        )

    @property
    def map_shape(self) -> tuple[int, int, int]:
        """For a training without photos, which keeps the layers that an earlier one has fitted to maps."""
        earlier = self.stored or (self.parent and self.parent.description)
        return earlier.map_shape if earlier else (0, 0, 0)

    def fitted(self, settings: Settings, training: GraphSet) -> Settings:
        """With the `automatic` settings that suit the encoder and the data. A child keeps its parent's shapes."""
        if self.stored:
            return self.stored.settings
        sizes = model_class(settings.model).sizes(len(training), len(training.edge_type), is_child=bool(self.parent))
        return self._for_encoder(settings).fitted(
            sizes | ({"predicate_width": self.parent.description.settings.predicate_width} if self.parent else {})
        )

    def encoder(self, settings: Settings, device: torch.device) -> Encoder:
        """A resumed run's own, or the parent's, at the revisions that it names. A child may name another detector."""
        if self.stored:
            return self.folder.encoder(self.stored, device)
        settings = self._for_encoder(settings)
        if not self.parent:
            return Encoder.of(
                settings, Source(settings.backbone), Source(settings.detector), list(_layouts(settings)), device
            )
        before = self.parent.description
        own = {name: getattr(settings, name) for name in ("image_side", "pad_images", "detector_side", "runtime")}
        encoder = self.parent.folder.encoder(
            before.model_copy(update={"settings": before.settings.updated(own)}), device
        )
        if settings.detector == before.settings.detector:
            return encoder
        if encoder.reader is not None and encoder.reader is not encoder.backbone:
            raise InputError(
                f"{self.parent.folder.path} reads its detector's features, so a run from it cannot have another"
            )
        return encoder.with_detector(settings.detector, side=settings.detector_side)

    def _for_encoder(self, settings: Settings) -> Settings:
        if self.parent:
            is_other = settings.detector != self.parent.description.settings.detector
            return settings.fitted({"detector_side": Settings().detector_side} if is_other else {})
        layouts = _layouts(settings)
        sides = {
            name: layouts[part]["side"]
            for name, part in (("image_side", "backbone"), ("detector_side", "detector"))
            if part in layouts
        }
        return settings.fitted(sides | {"pad_images": any(layout["pad"] for layout in layouts.values())})

    def knowledge(self, seen: GraphSet, settings: Settings) -> Knowledge:
        if self.stored:
            return self.folder.knowledge(self.stored)
        if self.parent:
            return self.parent.knowledge_of(seen, settings.vectors, inherits=model_class(settings.model).reads_names)
        names = seen.vocabulary
        return Knowledge.of(seen, embed_names(names.objects, settings.vectors, optional=names.predicates))

    def initialise(self, network: Network, knowledge: Knowledge, settings: Settings, training: GraphSet) -> None:
        """Give a fresh network what it starts from. Only what no earlier run supplies is counted in `training`."""
        if self.stored and self.folder.start.is_file():
            return load_weights(network, migrated_weights(read_tensors(self.folder.start)[0]), self.folder.start)
        inherited = self.parent.hand_down(network, knowledge, settings) if self.parent else []
        for layer in network.modules():
            if isinstance(layer, FromTrainingData) and layer not in inherited:
                layer.fit(training)

    def fingerprints(self, seen: GraphSet) -> Fingerprints:
        own = Fingerprints.of(seen)
        return own.joined(self.parent.folder.fingerprints(self.parent.description)) if self.parent else own

    def description(
        self,
        settings: Settings,
        encoder: Encoder,
        seen: GraphSet,
        knowledge: Knowledge,
        map_shape: tuple[int, int, int],
    ) -> Description:
        backbone, detector, before = encoder.backbone, encoder.detector, self.parent and self.parent.description
        tunes_for_detection = settings.task == "sgdet" and not model_class(settings.model).finds_boxes
        is_open: dict[OpenPart, bool] = {
            "backbone": isinstance(backbone, OpenDetector),
            "detector": detector is encoder.reader,
        }
        return Description(
            settings=settings.portable(),
            earlier_settings=before.handed_down if before and tunes_for_detection else None,
            saw_test_labels=settings.perturbation == "oracle" or bool(before and before.saw_test_labels),
            backbone_revision=backbone.revision,
            backbone_is_copied=backbone.is_local,
            detector_revision=detector.revision
            if tunes_for_detection or detector.is_local or detector is encoder.reader
            else None,
            detector_is_copied=detector.is_local,
            map_shape=map_shape,
            data_digest=seen.digest(),
            photo_digest=photo_digest(seen),
            open_parts=tuple(part for part in is_open if is_open[part]),
            proposes_by_tokens=isinstance(detector, OpenDetector) and encoder.proposes_apart,
            inherited_thresholds=(before.inherited_thresholds | self.parent.folder.thresholds())
            if before and self.parent
            else {},
            vocabulary=knowledge.own,
            inherited=Vocabulary(
                knowledge.vocabulary.objects[seen.num_classes :],
                knowledge.vocabulary.predicates[len(knowledge.own.predicates) :],
            ),
        )


def _layouts(settings: Settings) -> dict[str, dict[str, Any]]:
    """Of those of the backbone and the detector that are open-vocabulary detectors."""
    names = {"backbone": settings.backbone} | (
        {} if model_class(settings.model).finds_boxes else {"detector": settings.detector}
    )
    layouts = {part: open_layout(Pretrained(name)) for part, name in names.items() if name != DETR}
    return {part: layout for part, layout in layouts.items() if layout}
