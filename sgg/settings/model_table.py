"""The table of models' names. A model's file is imported when it is first asked for."""

import pkgutil
import sys
from collections import UserDict
from typing import Any

from graphs.errors import InputError


class _Table(UserDict[str, Any]):
    def __getitem__(self, name: str) -> Any:
        entry = super().__getitem__(name)
        return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry


MODELS = _Table(
    open="sgg.models.open.model:OpenModel",
    motifs="sgg.models.motifs:Motifs",
    imp="sgg.models.imp:IterativeMessagePassing",
    freq="sgg.models.freq:Freq",
    vctree="sgg.models.vctree.model:VcTree",
    vtranse="sgg.models.vtranse:VTransE",
    dpl="sgg.models.dpl:Dpl",
    hiker="sgg.models.hiker.model:Hiker",
    egtr="sgg.models.egtr.model:Egtr",
)


def model_class(name: str, own: type | None = None) -> Any:
    """It imports only what the table lists, since a stranger's run may give the name. `own` serves for other names."""
    if own and not isinstance(MODELS.data.get(name), str):
        return own
    if name not in MODELS:
        raise InputError(
            f"there is no model {name!r}; the models are: {', '.join(MODELS)}. "
            "Name your own with --model MODULE:CLASS, or from Python with model=CLASS"
        )
    return MODELS[name]


def imported_model(name: str | None) -> Any:
    """The class of a MODULE:CLASS that the user typed, also from the working directory. Other names give None."""
    if not name or ":" not in name:
        return None
    sys.path += [""] * ("" not in sys.path)
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"--model {name}: {error}") from None
    if not (isinstance(found, type) and hasattr(found, "require_supported")):
        raise InputError(f"--model {name}: this is no subclass of sgg.models.RelationModel")
    MODELS[name] = found
    return found
