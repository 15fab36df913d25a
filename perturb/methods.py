"""The perturbations' names. This module is light enough for `--help`."""

from typing import Literal

Method = Literal["graphn", "neigh", "rand", "oracle"]
NEEDS_VECTORS = ("graphn", "neigh")
TITLES = {"graphn": "GraphN", "neigh": "Neigh", "rand": "Rand", "oracle": "Oracle-ZS"}
