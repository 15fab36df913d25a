"""Starting from another run, under the same vocabulary or a new one."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import UNLABELLED, positions
from graphs.errors import InputError
from sgg.data.knowledge import Knowledge
from sgg.features.pretrained import Pretrained
from sgg.layers.averages import Average
from sgg.layers.labels import FromTrainingData
from sgg.runs.folder import Description, RunFolder
from sgg.runs.tensors import load_weights
from sgg.settings.settings import Settings

# Any other value would leave trained layers without a place.
_FIXED = (
    *("model", "backbone", "node_patch", "edge_patch", "node_geometry", "region_layers", "node_width", "edge_width"),
    *("hidden_width", "object_layers", "edge_layers", "refine_head", "predicate_width"),
    *("pair_geometry", "pair_labels", "pair_rivalry", "pair_similarity"),
)


@dataclass(frozen=True)
class Parent:
    """The run that training starts from."""

    folder: RunFolder
    description: Description
    knowledge: Knowledge
    weights: dict[str, Tensor]

    @classmethod
    def open(cls, folder: RunFolder) -> "Parent":
        description = folder.description()
        return cls(folder, description, folder.knowledge(description), folder.trained_weights())

    def require_fit(self, settings: Settings) -> None:
        if local := settings.local_sources().get("backbone"):
            Pretrained(str(local), revision=self.description.backbone_revision)  # refuses other files
        for name in _FIXED:
            if (value := getattr(settings.portable(), name)) != (before := getattr(self.description.settings, name)):
                raise InputError(f"{self.folder.path} has {name} = {before!r}, so a run from it cannot have {value!r}")

    def knowledge_of(self, seen: GraphSet, source: str, *, inherits: bool) -> Knowledge:
        """The new graphs' knowledge, in this run's space of word vectors. What this run saw stays seen.

        Args:
            inherits: Also keep the names that only this run has.
        """
        old = self.knowledge
        names = seen.vocabulary.extended(old.vocabulary) if inherits else seen.vocabulary
        knowledge = Knowledge.of(
            seen, old.embedded((*names.objects, *names.predicates), source=source), inherited=names
        )
        # What an own name means is for its own photos to say: here, "person" may be all that the parent called "man".
        inherited = old.pictured[self._rows(names.objects[seen.num_classes :], "objects")]
        return replace(
            knowledge,
            vector_centre=old.vector_centre,
            pictured=torch.cat([knowledge.pictured[: seen.num_classes], inherited]),
            seen_counts=knowledge.seen_counts.at_least(old.seen_counts),
        )

    @torch.no_grad()
    def hand_down(self, network: nn.Module, knowledge: Knowledge, settings: Settings) -> list[FromTrainingData]:
        """Copy what this run has learned into a fresh network, and list the layers that need no `fit` now."""
        before, counts, fitted = self.knowledge.train_counts, knowledge.train_counts, []
        for prefix, layer in network.named_modules():
            # Means are taken anew, and objectness suits the features only while both train together.
            if isinstance(layer, Average) or (prefix == "objectness" and settings.task != "sgdet"):
                continue
            if isinstance(layer, FromTrainingData):
                own = {
                    name.removeprefix(f"{prefix}."): rows
                    for name, rows in self.weights.items()
                    if name.startswith(f"{prefix}.")
                }
                has_rows = torch.equal(before.triplets, counts.triplets) or not layer.follows_triplets
                if own and before.vocabulary == counts.vocabulary and has_rows:
                    load_weights(layer, own, self.folder.weights)
                    fitted.append(layer)
                continue
            for name, tensor in (*layer.named_parameters(prefix, False), *layer.named_buffers(prefix, False)):
                if name in self.weights and hasattr(layer, "named_rows"):
                    self._copy_rows(layer, tensor, self.weights[name].to(tensor), knowledge)
                elif name in self.weights and self.weights[name].shape == tensor.shape:
                    tensor.copy_(self.weights[name])
        return fitted

    def _copy_rows(self, layer: nn.Module, new: Tensor, old: Tensor, knowledge: Knowledge) -> None:
        """A new name starts from its nearest old one in a classifier, and from its own vector in an embedding."""
        kind, first = vars(layer)["named_rows"]
        source, old_names = (
            self._rows(getattr(knowledge.vocabulary, kind), kind),
            getattr(self.knowledge.vocabulary, kind),
        )
        if isinstance(layer, nn.Linear):
            field = "vectors" if kind == "objects" else "predicate_vectors"
            similarity, nearest = (getattr(knowledge, field) @ getattr(self.knowledge, field).T).max(dim=1)
            source = torch.where((source == UNLABELLED) & (similarity > 0), nearest, source)
        rows = (source != UNLABELLED).nonzero()[:, 0]
        new[:first], new[first + len(source) :] = old[:first], old[first + len(old_names) :]
        new[first + rows] = old[first + source[rows]]

    def _rows(self, names: tuple[str, ...], kind: str) -> Tensor:
        return positions(names, getattr(self.knowledge.vocabulary, kind))
