"""Arguments and options that several of this package's commands share."""

from pathlib import Path
from typing import Annotated

import typer

from graphs.support.options import Split
from sgg.settings.choices import Debias, Device, Protocol

RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A folder that `train` wrote, or `starter`.")]
ScoredSplit = Annotated[Split, typer.Option(help="The split to score.")]
DeviceOption = Annotated[Device, typer.Option(help="`auto` takes CUDA if there is any.")]
ProtocolOption = Annotated[
    Protocol, typer.Option(help="`strict` and `vrd` allow one hit a prediction; `vrd` pools all relations.")
]
Devices = Annotated[int, typer.Option(min=1, help="Processes to run: one for each GPU, or several on the CPU.")]
BatchSize = Annotated[int, typer.Option(min=1, help="Images at a time. It changes no result.")]
DetectorOption = Annotated[
    str | None, typer.Option(help="For SGDet: a Hugging Face detector, or a folder that train-detector wrote.")
]
FavourUnseen = Annotated[float, typer.Option(metavar="X", help="Favour unseen triplets: 2 or 3 are usual.")]
Reweight = Annotated[float, typer.Option(metavar="X", help="Favour rare predicates: 1 to 3 are usual.")]
DebiasOption = Annotated[Debias, typer.Option(help="Subtract what the model would say without looking.")]
OwnModel = Annotated[str | None, typer.Option("--model", metavar="MODULE:CLASS", help="For a run of your own model.")]
ClassesFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The objects' names to choose among, one a line.")
]
PredicatesFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The predicates to choose among, one a line.")
]
RunVectors = Annotated[
    str | None, typer.Option("--vectors", help="For new names, if the run's word vectors were a file.")
]
