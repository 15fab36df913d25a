"""Scene graph models: training, evaluation and prediction."""

from importlib.util import find_spec
from pathlib import Path

import lazy_loader


def _require_own_package(name: str) -> None:
    """Python looks beside a script first, so a user's own `generator.py` there would be imported in place of ours."""
    spec = find_spec(name)
    if spec is None:
        return
    ours = Path(__file__).resolve().parents[1] / name / "__init__.py"
    found = Path(spec.origin or next(iter(spec.submodule_search_locations or [name])))  # a plain folder has no origin
    if found.resolve() != ours:
        raise ImportError(f"{found} hides the package `{name}`, which is part of sgg-pyg; give yours another name")


# Only the command line imports `plausibility` and `run`, so a script may have modules of those names.
for _name in ("graphs", "perturb", "generator"):
    _require_own_package(_name)

# The names of __init__.pyi load on first use, so that `--help` never waits for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
