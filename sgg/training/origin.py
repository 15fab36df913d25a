"""Where a training starts: afresh, from a parent run, or from where it was stopped."""

from dataclasses import dataclass
from pathlib import Path

import torch

from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import Vocabulary
from graphs.datasets.fingerprints import Fingerprints
from graphs.errors import InputError
from graphs.support.console import note
from graphs.support.files import refuse_inputs
from graphs.text.word_vectors import embed_names
from sgg.data.knowledge import Knowledge
from sgg.features.encoder import Encoder
from sgg.features.photos import photo_digest
from sgg.layers.labels import FromTrainingData
from sgg.networks.interface import Network
from sgg.runs.folder import Description, RunFolder, encoder_fields
from sgg.runs.tensors import load_weights, read_tensors
from sgg.settings.model_table import model_class
from sgg.settings.settings import Settings
from sgg.training.encoders import encoder_settings, inherited_encoder, new_encoder
from sgg.training.transfer import Parent


@dataclass(frozen=True)
class Origin:
    """Supplies what a training starts with. At most one of `stored` and `parent` is set.

    Attributes:
        folder: Where the run is written.
        stored: The description of the run in `folder`, if that is resumed.
        parent: The run that `--from` names.
    """

    folder: RunFolder
    stored: Description | None = None
    parent: Parent | None = None

    @classmethod
    def of(cls, folder: RunFolder, *, start_from: Path | str | None, resume: bool, force: bool) -> "Origin":
        parent_folder = RunFolder.find(start_from) if start_from else None
        if resume and folder.exists():
            stored = folder.description()
            if parent_folder:
                _require_same_parent(folder, stored, parent_folder)
            return cls(folder, stored=stored)

        folder.require_free(force=force)
        if parent_folder is None:
            return cls(folder)
        parent = Parent.open(parent_folder)
        refuse_inputs([folder.weights], [parent_folder.weights])
        return cls(folder, parent=parent)

    @property
    def settings(self) -> Settings:
        """Those that hold if none are given."""
        if self.stored:
            return self.stored.settings
        return self.parent.description.handed_down if self.parent else Settings()

    @property
    def map_shape(self) -> tuple[int, int, int]:
        """For a training without photos, which keeps the layers that an earlier one has fitted to maps."""
        if self.stored:
            return self.stored.map_shape
        return self.parent.description.map_shape if self.parent else (0, 0, 0)

    def fitted(self, settings: Settings, training: GraphSet) -> Settings:
        """With the `automatic` settings that suit the encoder and the data. A child keeps its parent's shapes."""
        if self.stored:
            return self.stored.settings
        sizes = model_class(settings.model).sizes(len(training), len(training.edge_type), is_child=bool(self.parent))
        if self.parent:
            sizes["predicate_width"] = self.parent.description.settings.predicate_width
        return settings.fitted(encoder_settings(settings, self.parent) | sizes)

    def encoder(self, settings: Settings, device: torch.device) -> Encoder:
        if self.stored:
            return self.folder.encoder(self.stored, device)
        settings = settings.fitted(encoder_settings(settings, self.parent))
        return inherited_encoder(settings, self.parent, device) if self.parent else new_encoder(settings, device)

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
            load_weights(network, read_tensors(self.folder.start)[0], self.folder.start)
            return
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
        """The run.json of a new run."""
        trains_on_proposals = settings.task == "sgdet" and not model_class(settings.model).finds_boxes
        description = Description(
            settings=settings.portable(),
            earlier_settings=None,
            saw_test_labels=settings.perturbation == "oracle",
            **encoder_fields(encoder, uses_detector=trains_on_proposals),
            map_shape=map_shape,
            data_digest=seen.digest(),
            photo_digest=photo_digest(seen),
            vocabulary=knowledge.own,
            inherited=Vocabulary(
                knowledge.vocabulary.objects[len(knowledge.own.objects) :],
                knowledge.vocabulary.predicates[len(knowledge.own.predicates) :],
            ),
        )
        if self.parent is None:
            return description
        before = self.parent.description
        from_parent = {
            "parent_digest": self.parent.folder.weights_digest(),
            "earlier_settings": before.handed_down.portable() if trains_on_proposals else None,
            "saw_test_labels": description.saw_test_labels or before.saw_test_labels,
            "parent_saw_degraded_copies": before.saw_degraded_copies,
            "inherited_thresholds": before.inherited_thresholds | self.parent.folder.thresholds(),
        }
        return description.model_copy(update=from_parent)


def _require_same_parent(folder: RunFolder, stored: Description, parent: RunFolder) -> None:
    """A resumed run goes on from the parent that it started with, so `--from` may name no other."""
    remedy = "leave out --from to go on with it as it is, or choose another --out"
    # Before version 4, only the file of a child's first weights shows that it has a parent, and only until it finishes.
    may_have_unrecorded_parent = stored.format_version < 4 and (folder.start.is_file() or folder.is_finished())
    if may_have_unrecorded_parent:
        note(f"{folder.path} does not record its parent, so --from is not checked, and the run goes on as it started")
    elif stored.parent_digest is None:
        raise InputError(f"{folder.path} was not started from another run; {remedy}")
    elif not parent.weights.is_file() or parent.weights_digest() != stored.parent_digest:
        raise InputError(f"{folder.path} was started from another run than {parent.path}; {remedy}")
