"""Starting from another run, the parent, under the same vocabulary or a new one."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import UNLABELLED, positions
from graphs.errors import InputError
from sgg.data.knowledge import Knowledge
from sgg.features.pretrained import Pretrained
from sgg.layers.averages import Average
from sgg.layers.labels import FromTrainingData, NameKind, named_rows
from sgg.runs.folder import Description, RunFolder
from sgg.runs.migrations import migrated_weights
from sgg.runs.tensors import load_weights
from sgg.settings.settings import Settings

# A child must share these with its parent. Any other value would leave trained layers without a place.
_FIXED_SETTINGS = (
    "model",
    "backbone",
    "node_patch",
    "edge_patch",
    "node_geometry",
    "region_layers",
    "node_width",
    "edge_width",
    "hidden_width",
    "object_layers",
    "edge_layers",
    "refine_head",
    "predicate_width",
    "pair_geometry",
    "pair_labels",
    "pair_rivalry",
    "pair_similarity",
)


@dataclass(frozen=True)
class Parent:
    """The run that training starts from. The new run is its child."""

    folder: RunFolder
    description: Description
    knowledge: Knowledge
    weights: dict[str, Tensor]

    @classmethod
    def open(cls, folder: RunFolder) -> "Parent":
        description = folder.description()
        return cls(folder, description, folder.knowledge(description), folder.trained_weights())

    def require_fit(self, settings: Settings) -> None:
        """Refuse a child's settings if the parent's weights would not fit them."""
        local_backbone = settings.local_sources().get("backbone")
        if local_backbone:
            # This raises if the folder holds other files than those that the parent was trained with.
            Pretrained(str(local_backbone), revision=self.description.backbone_revision)

        portable = settings.portable()
        for name in _FIXED_SETTINGS:
            before = getattr(self.description.settings.portable(), name)
            value = getattr(portable, name)
            if value != before:
                raise InputError(f"{self.folder.path} has {name} = {before!r}, so a run from it cannot have {value!r}")

    def knowledge_of(self, seen: GraphSet, source: str, *, inherits: bool) -> Knowledge:
        """The child's knowledge, in the parent's space of word vectors. Triplets that the parent saw stay seen.

        Args:
            seen: The child's training and validation graphs.
            source: Where the word vectors of new names come from.
            inherits: Also keep the names that only the parent has. They come after the child's own.
        """
        parent = self.knowledge
        vocabulary = seen.vocabulary.extended(parent.vocabulary) if inherits else seen.vocabulary
        vectors = parent.embedded((*vocabulary.objects, *vocabulary.predicates), source=source)
        child = Knowledge.of(seen, vectors, inherited=vocabulary)

        # One of the child's own classes counts as learned from photos only if the child's photos show it. Its meaning
        # may have changed: the child's "person" may be all that the parent called "man".
        own_in_photos = child.seen_in_photos[: seen.num_classes]
        inherited_classes = vocabulary.objects[seen.num_classes :]
        inherited_in_photos = parent.seen_in_photos[positions(inherited_classes, parent.vocabulary.objects)]
        return replace(
            child,
            vector_centre=parent.vector_centre,
            seen_in_photos=torch.cat([own_in_photos, inherited_in_photos]),
            seen_counts=child.seen_counts.at_least(parent.seen_counts),
        )

    @torch.no_grad()
    def hand_down(self, network: nn.Module, knowledge: Knowledge, settings: Settings) -> list[FromTrainingData]:
        """Copy what the parent has learned into a fresh network, which has the child's `knowledge` and `settings`.

        Returns:
            The `FromTrainingData` layers that were copied, and so need no `fit`.
        """
        parent = replace(self, weights=migrated_weights(self.weights, network))
        copied = []
        for prefix, layer in network.named_modules():
            if isinstance(layer, Average):  # its mean is taken anew after training
                continue
            if prefix == "objectness" and settings.task != "sgdet":  # it suits the features only while both train
                continue
            if not isinstance(layer, FromTrainingData):
                parent._copy_layer(layer, prefix, knowledge)
                continue
            weights = parent._weights_under(prefix)
            if weights and parent._has_same_rows(layer, knowledge):
                load_weights(layer, weights, self.folder.weights)
                copied.append(layer)
        return copied

    def _weights_under(self, prefix: str) -> dict[str, Tensor]:
        """The parent's weights of one layer, under the names that they have within that layer."""
        start = f"{prefix}."
        return {name.removeprefix(start): tensor for name, tensor in self.weights.items() if name.startswith(start)}

    def _has_same_rows(self, layer: FromTrainingData, knowledge: Knowledge) -> bool:
        """Whether each row of this layer stands for the same thing in parent and child."""
        parent_counts = self.knowledge.train_counts
        child_counts = knowledge.train_counts
        if parent_counts.vocabulary != child_counts.vocabulary:
            return False
        return not layer.follows_triplets or torch.equal(parent_counts.triplets, child_counts.triplets)

    def _copy_layer(self, layer: nn.Module, prefix: str, knowledge: Knowledge) -> None:
        """Copy a layer's own tensors, without those of its sublayers. What the parent lacks stays as it is."""
        tensors = [*layer.named_parameters(prefix, recurse=False), *layer.named_buffers(prefix, recurse=False)]
        mark = named_rows(layer)
        for name, tensor in tensors:
            if name not in self.weights:
                continue
            stored = self.weights[name]
            if mark is not None:
                sources = self._source_rows(knowledge, mark.kind, or_nearest=isinstance(layer, nn.Linear))
                stored_names = len(getattr(self.knowledge.vocabulary, mark.kind))
                _copy_rows(tensor, stored.to(tensor), sources, first=mark.first, old_names=stored_names)
            elif stored.shape == tensor.shape:
                tensor.copy_(stored)

    def _source_rows(self, knowledge: Knowledge, kind: NameKind, *, or_nearest: bool) -> Tensor:
        """For each of the child's names, the parent's name whose weights it starts from, or `UNLABELLED` for none.

        Args:
            or_nearest: A new name starts from the parent's nearest, by word vector. That suits a classifier. In an
                embedding, a new name keeps the row that it has, which starts from its own word vector.
        """
        rows = positions(getattr(knowledge.vocabulary, kind), getattr(self.knowledge.vocabulary, kind))
        if not or_nearest:
            return rows
        if kind == "objects":
            cosines = knowledge.vectors @ self.knowledge.vectors.T
        else:
            cosines = knowledge.predicate_vectors @ self.knowledge.predicate_vectors.T
        best_cosine, nearest = cosines.max(dim=1)
        return torch.where((rows == UNLABELLED) & (best_cosine > 0), nearest, rows)


def _copy_rows(new: Tensor, old: Tensor, sources: Tensor, *, first: int, old_names: int) -> None:
    """Copy into each name's row of `new` the row of `old` that `sources` gives for it.

    In both tensors, the names' rows start at `first`. The rows before and after them belong to no name, and are copied
    as they are.
    """
    new[:first] = old[:first]
    new[first + len(sources) :] = old[first + old_names :]
    names_with_source = (sources != UNLABELLED).nonzero()[:, 0]
    new[first + names_with_source] = old[first + sources[names_with_source]]
