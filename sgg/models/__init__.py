"""Scene graph models. A model is one file and one entry in `MODELS`."""

from sgg.models.base import Logits, RelationModel
from sgg.models.freq import Freq
from sgg.models.imp import IterativeMessagePassing
from sgg.models.motifs import Motifs

MODELS: dict[str, type[RelationModel]] = {"motifs": Motifs, "imp": IterativeMessagePassing, "freq": Freq}

__all__ = ["MODELS", "Logits", "RelationModel"]
