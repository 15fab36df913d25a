"""Arguments and options that several of this package's commands share."""

from pathlib import Path
from typing import Annotated

import typer

from graphs.options import Split
from sgg.choices import Device

RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A folder that `train` wrote, or `starter`.")]
ScoredSplit = Annotated[Split, typer.Option(help="The split to score.")]
DeviceOption = Annotated[Device, typer.Option(help="`auto` takes CUDA if there is any.")]
