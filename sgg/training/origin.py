"""Where a training starts: afresh, from a parent run, or from where it was stopped."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from graphs.core.graph_set import GraphSet
from graphs.datasets.fingerprints import Fingerprints
from graphs.support.files import refuse_inputs
from graphs.text.word_vectors import embed_names
from sgg.data.knowledge import Knowledge
from sgg.features.backbone import Backbone, Framing
from sgg.features.detector import Detector
from sgg.features.encoder import Encoder
from sgg.features.photos import photo_digest
from sgg.layers.labels import FromTrainingData
from sgg.networks.interface import Network
from sgg.runs.folder import Description, RunFolder
from sgg.runs.tensors import load_weights, read_tensors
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

    def encoder(self, settings: Settings, device: torch.device) -> Encoder:
        """A resumed run's own, or the parent's, at the revisions that it names. A child may name another detector."""
        if self.stored:
            return self.folder.encoder(self.stored, device)
        if not self.parent:
            backbone = Backbone(settings.backbone, Framing(settings.image_side, settings.pad_images))
            return Encoder(backbone, Detector(settings.detector, side=settings.detector_side), device)
        before = self.parent.description
        sizes = {name: getattr(settings, name) for name in ("image_side", "pad_images", "detector_side")}
        encoder = self.parent.folder.encoder(
            before.model_copy(update={"settings": before.settings.updated(sizes)}), device
        )
        is_other = settings.detector != before.settings.detector
        return (
            replace(encoder, detector=Detector(settings.detector, side=settings.detector_side)) if is_other else encoder
        )

    def knowledge(self, seen: GraphSet, settings: Settings) -> Knowledge:
        if self.stored:
            return self.folder.knowledge(self.stored)
        if self.parent:
            return self.parent.knowledge_of(seen, settings.vectors)
        names = seen.vocabulary
        return Knowledge.of(seen, embed_names(names.objects, settings.vectors, optional=names.predicates))

    def initialise(self, network: Network, knowledge: Knowledge, settings: Settings, training: GraphSet) -> None:
        """Give a fresh network what it starts from. Only what no earlier run supplies is counted in `training`."""
        if self.stored and self.folder.start.is_file():
            return load_weights(network, read_tensors(self.folder.start)[0], self.folder.start)
        inherited = self.parent.hand_down(network, knowledge, settings) if self.parent else []
        for layer in network.modules():
            if isinstance(layer, FromTrainingData) and layer not in inherited:
                layer.fit(training)

    def fingerprints(self, seen: GraphSet) -> Fingerprints:
        own = Fingerprints.of(seen)
        return own.joined(self.parent.folder.fingerprints(self.parent.description)) if self.parent else own

    def description(
        self, settings: Settings, encoder: Encoder, seen: GraphSet, map_shape: tuple[int, int, int]
    ) -> Description:
        backbone, detector, before = encoder.backbone, encoder.detector, self.parent and self.parent.description
        tunes_for_detection = settings.task == "sgdet" and not model_class(settings.model).finds_boxes
        return Description(
            settings=settings.portable(),
            earlier_settings=before.handed_down if before and tunes_for_detection else None,
            saw_test_labels=settings.augment == "oracle" or bool(before and before.saw_test_labels),
            backbone_revision=backbone.revision,
            backbone_is_copied=backbone.is_local,
            detector_revision=detector.revision if tunes_for_detection or detector.is_local else None,
            detector_is_copied=detector.is_local,
            map_shape=map_shape,
            data_digest=seen.digest(),
            photo_digest=photo_digest(seen),
            vocabulary=seen.vocabulary,
        )
