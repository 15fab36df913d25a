"""The named choices of the settings. They stand apart so that `--help` can list them without loading torch."""

from typing import Any, Literal, get_args

from graphs.errors import InputError

Preset = Literal["default", "accurate", "paper"]
Augment = Literal["none", "labels", "gan", "rand", "neigh", "graphn", "oracle"]
Norm = Literal["none", "in", "snr", "nrm", "nrm-peak"]
Loss = Literal["dnorm", "mean"]
Task = Literal["sgcls", "predcls", "sgdet"]
UserTask = Literal["sgcls", "predcls", "sgdet", "claims"]  # "claims" is PredCls, after which given relations are judged
TrainedTask = Literal["sgcls", "sgdet"]
Resample = Literal["none", "predicates", "triplets"]
Debias = Literal["none", "tde", "te"]
Protocol = Literal["standard", "strict", "vrd"]
Precision = Literal["auto", "fp32", "bf16"]
Runtime = Literal["auto", "fp32", "bf16", "int8"]
NameSource = Literal["run", "data"]
Device = Literal["auto", "cpu", "cuda"]

TASK_TITLES = {"predcls": "PredCls", "sgcls": "SGCls", "sgdet": "SGDet"}
DETR = "facebook/detr-resnet-50"
OWL_VIT = "google/owlvit-base-patch32"
MINILM = "hf:sentence-transformers/all-MiniLM-L6-v2"
MOST_FOLDS = 20


def require_choice(name: str, value: object, choices: Any) -> None:
    """Refuse a value from Python that the command line would not have let through."""
    if value not in get_args(choices):
        raise InputError(f"{name} is {value!r}; it must be one of: {', '.join(get_args(choices))}")
