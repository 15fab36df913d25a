"""The named choices of the settings. They stand apart so that `--help` can list them without loading torch."""

from typing import Literal

Preset = Literal["default", "paper"]
Augment = Literal["none", "labels", "gan", "rand", "neigh", "graphn", "oracle"]
Norm = Literal["none", "in", "nrm", "nrm-peak"]
Loss = Literal["dnorm", "mean"]
Task = Literal["sgcls", "predcls"]
Protocol = Literal["standard", "strict"]
Precision = Literal["auto", "fp32", "bf16"]
Device = Literal["auto", "cpu", "cuda"]
