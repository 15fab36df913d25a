"""The table of models' names. A model's file is imported when it is first asked for."""

import pkgutil
import sys
from collections import UserDict
from pathlib import Path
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
    if name in MODELS:
        return MODELS[name]
    if ":" in name:
        raise InputError(
            f"the model {name} is not one of sgg's, and a run imports no code itself. If that model is yours, repeat "
            f"--model {name}: each command on such a run needs --model MODULE:CLASS, and sgg.load needs model=CLASS"
        )
    raise InputError(
        f"there is no model {name!r}; the models are: {', '.join(MODELS)}. "
        "For a model of your own, or a run of one, give --model MODULE:CLASS, or from Python model=CLASS"
    )


def imported_model(name: str | None) -> Any:
    """The class of a MODULE:CLASS that the user typed, also from the working directory. Other names give None."""
    if not name or ":" not in name:
        return None
    if "" not in sys.path:
        sys.path.append("")  # last, so that no file in the working directory hides a library
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"--model {name}: {_hidden_by_another(name.partition(':')[0]) or error}") from None
    if not (isinstance(found, type) and hasattr(found, "require_supported")):
        raise InputError(f"--model {name}: this is no subclass of sgg.models.RelationModel")
    MODELS[name] = found
    return found


def _hidden_by_another(module: str) -> str | None:
    """A message, if the working directory has this module and Python has imported another of its name instead."""
    own = Path(f"{module}.py")
    imported = getattr(sys.modules.get(module), "__file__", None)
    if imported and own.is_file() and not own.samefile(imported):
        return f"{imported} hides {own}; give yours another name"
    return None


def model_files(name: str | None) -> list[str]:
    """The source files of a MODULE:CLASS that the user typed: that module's, and those of the class and its bases."""
    found = imported_model(name)
    if name is None or found is None:
        return []
    modules = [name.partition(":")[0], *(base.__module__ for base in found.__mro__)]
    files = [getattr(sys.modules.get(module), "__file__", None) for module in modules]
    return [file for file in files if file]
