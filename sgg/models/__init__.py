"""Scene graph models. A model is one file and one entry in `MODELS`."""

from sgg.models.dpl import Dpl
from sgg.models.egtr.model import Egtr
from sgg.models.freq import Freq
from sgg.models.hiker.model import Hiker
from sgg.models.imp import IterativeMessagePassing
from sgg.models.motifs import Motifs
from sgg.models.vctree.model import VcTree
from sgg.models.vtranse import VTransE
from sgg.networks.relation_model import Logits, RelationModel

MODELS: dict[str, type[RelationModel] | type[Egtr]] = {
    "motifs": Motifs,
    "imp": IterativeMessagePassing,
    "freq": Freq,
    "vctree": VcTree,
    "vtranse": VTransE,
    "dpl": Dpl,
    "hiker": Hiker,
    "egtr": Egtr,
}

__all__ = ["MODELS", "Logits", "RelationModel"]
