"""The commands that train, predict and measure. Each imports what it needs when it runs."""

import typer

from sgg.commands import evaluation, export, prediction, search, studies, sweep, training

app = typer.Typer()
for group in (training, prediction, search, export, evaluation, studies, sweep):
    app.add_typer(group.app)
