"""Reading the files of an earlier format version. Its run goes on predicting, and resuming, as it did."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

FORMAT_VERSION = 4

# Version 4 renamed the parts of the model `open`. Their shapes and their order stayed, so the optimiser's state in
# a checkpoint, which is stored by position, needs no change.
_OPEN_MODEL_PARTS = {
    "trust": "context_weight",
    "name": "name_embedding.linear",
    "box": "box_embedding",
    "ends": "pair_embedding.from_names",
    "layout": "pair_embedding.from_layout",
    "average": "pair_embedding.average",
    "pair": "pair_mlp",
    "forwards.shared": "predicate_classifier.shared",
    "forwards.own": "predicate_classifier.per_predicate",
    "backwards.shared": "reverse_classifier.shared",
    "backwards.own": "reverse_classifier.per_predicate",
    "rivals.layout": "relatedness.competition.from_layout",
    "rivals.ends": "relatedness.competition.from_ends",
    "rivals.edge": "relatedness.competition.edge_mlp",
    "rivals.scores": "relatedness.competition.to_scores",
    "rivals.messages": "relatedness.competition.from_received",
    "rivals.update": "relatedness.competition.node_mlp",
    "in_scene": "relatedness.from_pair",
    "related": "relatedness.mlp",
    "related_average": "relatedness.average",
    "surroundings.placement": "object_context.from_placement",
    "surroundings.neighbour": "object_context.from_neighbour",
    "surroundings.edge": "object_context.edge_mlp",
    "surroundings.update": "object_context.node_mlp",
    "confusions.common": "confusions.predicates",
    "confusions.said": "confusions.counts",
    "lee": "visual_residual.lee",
    "node_looks": "visual_residual.from_objects",
    "pair_looks": "visual_residual.from_union",
}
_OPTIONAL_PARTS = {"lee"}


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """The contents of a run.json, with the settings under which today's code does what that version did."""
    version = stored.get("format_version", FORMAT_VERSION)
    current = dict(stored)
    for key in ("settings", "earlier_settings"):
        if stored.get(key):
            current[key] = _migrated_settings(stored[key], version)
    return current


def migrated_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A network's weights under today's names.

    The names themselves say whether they are old, because run.json cannot. A resumed run keeps its old run.json while
    it writes new weights, and a subclass of `open` has a model name of its own. A user's model that merely shares
    some of the old names keeps them.
    """
    old_parts = {name: _open_model_part(name) for name in weights}
    missing_parts = _OPEN_MODEL_PARTS.keys() - old_parts.values()
    if missing_parts - _OPTIONAL_PARTS:
        return dict(weights)

    renamed = {}
    for name, part in old_parts.items():
        new_name = name if part is None else name.replace(f"model.{part}", f"model.{_OPEN_MODEL_PARTS[part]}", 1)
        renamed[new_name] = weights[name]
    return renamed


def _open_model_part(name: str) -> str | None:
    """The key of `_OPEN_MODEL_PARTS` to which a tensor of this name belongs, if any."""
    for part in _OPEN_MODEL_PARTS:
        if name == f"model.{part}" or name.startswith(f"model.{part}."):
            return part
    return None


def _migrated_settings(settings: dict[str, Any], version: int) -> dict[str, Any]:
    if version < 2:
        settings = settings | {"runtime": "fp32"}
    if version < 3:
        settings = settings | {"swap": "neigh", "gan": _migrated_gan(settings)}
    return settings


def _migrated_gan(settings: dict[str, Any]) -> Any:
    """A run that trained no GAN hands today's down to its children, unless it has the paper's."""
    gan = settings.get("gan", {})
    if not isinstance(gan, dict):  # damaged, as validation will say
        return gan
    has_trained_gan = settings.get("augment") not in ("none", "labels")
    if gan.get("paste") and not has_trained_gan:
        return {}
    return {"unblend": False} | gan | {"paint": not has_trained_gan, "retouch": False}
