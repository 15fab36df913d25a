"""What one choice implies for the other settings.

The constructor of `Settings`, `updated`, configuration files and options all go through `with_changes`, so the same
values give the same settings by each way. It works on values that are not checked yet.
"""

from collections.abc import Mapping
from typing import Any

from sgg.settings.model_table import MODELS

Values = dict[str, Any]

# Fine-tuning on detected boxes is short and gentle (Knyazev et al., appendix B.6). Detections may have no label, so
# nothing is augmented.
_SGDET_TUNING: Values = {"epochs": 2, "true_label_share": 0.5, "augment": "none", "perturbed_boxes": "kept"}
_SGDET_RATE_DIVISOR = 10
_SWAP_SETTINGS = frozenset({"swap", "fraction", "label_swaps"})


def with_changes(start: Values, changes: Mapping[str, Any], *, defaults: Values) -> Values:
    """All settings, after `changes` to those of `start`.

    A new model, or the task `sgdet`, brings its own values for what `changes` leaves out. One that is left takes its
    values away again, and the `defaults` return.
    """
    if "automatic" in changes:  # these are stored settings, for which all of this was done when they were made
        return start | dict(changes)

    values = dict(start)
    model = changes.get("model", start["model"])
    if model != start["model"]:
        _withdraw(values, _model_defaults(start["model"]), defaults)
        _choose(values, _model_defaults(model))

    task = changes.get("task", values["task"])
    if task != values["task"] and not _finds_boxes(model):
        if task == "sgdet":
            _choose(values, _sgdet_tuning(values))
        else:
            _withdraw(values, _sgdet_tuning(defaults), defaults)

    can_swap = task != "sgdet" and not _finds_boxes(model)
    if can_swap and values["augment"] == "none" and not _SWAP_SETTINGS.isdisjoint(changes):
        values["augment"] = "labels"  # whoever says how to swap labels wants them swapped

    _choose(values, changes)
    if "fraction" in changes and "label_swaps" not in changes and values["augment"] == "labels":
        values["label_swaps"] = changes["fraction"]  # the share of objects to relabel, which has a lower default here
    if changes.get("detector", start["detector"]) != start["detector"] and _finds_boxes(model):
        values["backbone"] = values["detector"]  # such a model's backbone is its detector
        values["detector"] = start["detector"]
    return values


def _choose(values: Values, chosen: Mapping[str, Any]) -> None:
    gan = values["gan"]
    values.update(chosen)
    if isinstance(chosen.get("gan"), Mapping):  # it may name only some of the GAN's settings
        values["gan"] = dict(gan) | dict(chosen["gan"])
    values["automatic"] = [name for name in values["automatic"] if name not in chosen]


def _withdraw(values: Values, implied: Mapping[str, Any], defaults: Values) -> None:
    """Put back the defaults of those settings that still have their implied values."""
    withdrawn = [name for name, value in implied.items() if values[name] == value]
    values.update({name: defaults[name] for name in withdrawn})
    values["automatic"] = [name for name in defaults["automatic"] if name in (*values["automatic"], *withdrawn)]


def _sgdet_tuning(values: Values) -> Values:
    return _SGDET_TUNING | {"learning_rate": values["learning_rate"] / _SGDET_RATE_DIVISOR}


def _model_defaults(model: object) -> Mapping[str, Any]:
    return MODELS[model].defaults if isinstance(model, str) and model in MODELS else {}


def _finds_boxes(model: object) -> bool:
    return isinstance(model, str) and model in MODELS and MODELS[model].finds_boxes
