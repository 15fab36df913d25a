"""What to score, and with which model. This module is light enough for `--help`."""

from dataclasses import dataclass
from typing import Annotated

import typer

DEFAULT_MODEL = "google-bert/bert-base-uncased"

Model = Annotated[str, typer.Option(metavar="NAME", help="A masked language model: a Hugging Face name or a folder.")]


@dataclass(frozen=True, kw_only=True)
class Settings:
    limit: int | None = None  # the most graphs of a set to score, as a seeded sample
    all_nodes: bool = False  # score each node in turn, and average over the graph
    context: bool = True  # show the other triplets of the graph too
    paired: bool = False  # in perturbed graphs, score each changed node before and after
    seed: int = 0
