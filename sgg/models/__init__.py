"""Scene graph models. A model is one file or folder, and one entry in `MODELS`."""

from sgg.networks.relation_model import Logits, RelationModel
from sgg.settings.model_table import MODELS

__all__ = ["MODELS", "Logits", "RelationModel"]
