"""Reading the run.json of an earlier format version. Its run goes on predicting, and resuming, as it did."""

from typing import Any

FORMAT_VERSION = 3


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    version = stored.get("format_version", FORMAT_VERSION)
    return stored | {
        name: _settings(stored[name], version) for name in ("settings", "earlier_settings") if stored.get(name)
    }


def _settings(settings: dict[str, Any], version: int) -> dict[str, Any]:
    if version < 2:
        settings = settings | {"runtime": "fp32"}
    if version < 3:
        settings = settings | {"swap": "neigh", "gan": _gan(settings)}
    return settings


def _gan(settings: dict[str, Any]) -> Any:
    """A run that trained no GAN hands today's down to its children, unless it has the paper's."""
    gan = settings.get("gan", {})
    if not isinstance(gan, dict):  # damaged, as validation will say
        return gan
    trained = settings.get("augment") not in ("none", "labels")
    if gan.get("paste") and not trained:
        return {}
    return {"unblend": False} | gan | {"paint": not trained, "retouch": False}
