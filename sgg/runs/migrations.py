"""Reading the files of an earlier format version. Its run goes on predicting, and resuming, as it did."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from sgg.settings.settings import AUTOMATIC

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


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """The contents of a run.json, with the settings under which today's code does what that version did."""
    version = stored.get("format_version", FORMAT_VERSION)
    current = dict(stored)
    for key in ("settings", "earlier_settings"):
        if stored.get(key):
            current[key] = _migrated_settings(stored[key], version)
    return current


def migrated_weights(weights: Mapping[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """Stored weights under the names that they have in `network` today.

    The network says which names are old, because run.json cannot. A resumed run keeps its old run.json while it writes
    new weights, a subclass of `open` has a model name of its own, and a user's model may still use the old names.
    """
    expected = network.state_dict().keys()
    renamed = {}
    for name, tensor in weights.items():
        new_name = _name_in_open_model(name)
        is_old = name not in expected and new_name in expected
        renamed[new_name if is_old else name] = tensor
    return renamed


def _name_in_open_model(name: str) -> str:
    """Today's name for the tensor of `open` that had this name in version 3. Any other name stays as it is."""
    for old_part, new_part in _OPEN_MODEL_PARTS.items():
        if name == f"model.{old_part}" or name.startswith(f"model.{old_part}."):
            return name.replace(f"model.{old_part}", f"model.{new_part}", 1)
    return name


def _migrated_settings(settings: dict[str, Any], version: int) -> dict[str, Any]:
    if version < 2:
        settings = settings | {"runtime": "fp32"}
    if version < 3:
        # The first runs lack this key, which also marks settings as stored, so that they are taken as they stand.
        settings = {"automatic": [name for name in AUTOMATIC if name not in settings]} | settings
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
