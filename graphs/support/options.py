"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

Split = Literal["train", "val", "test"]
DEFAULT_VECTORS = "glove-wiki-gigaword-200"
VECTORS_HELP = "Word vectors: a gensim-data name, a GloVe or word2vec file, or hf:MODEL."

Data = Annotated[Path, typer.Argument(metavar="DATA", help="A graph file or a dataset's folder.")]
Images = Annotated[Path | None, typer.Option(metavar="DIR", help="The folder that holds the images.")]
Counts = Annotated[Path | None, typer.Option(metavar="DATA", help="Count training triplets in this dataset.")]
Vectors = Annotated[str, typer.Option(help=VECTORS_HELP)]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seed of all that is random.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Force = Annotated[
    bool, typer.Option("--force", help="Also replace files that this command did not write, or that were edited.")
]
CORRUPTION_HELP = "One of the 20 corruptions, such as gaussian_noise, fog or mixed. Any other name lists them."
WithoutMissing = Annotated[
    bool,
    typer.Option("--without-missing-images", help="Take a graph whose image is not on disk as one without a photo."),
]


def source_path(name: str) -> Path:
    """Where the word vectors or the model that an option names lie, if they are a file or folder of the user's."""
    return Path(name.removeprefix("hf:"))
