"""The commands that train, predict and measure. Each imports what it needs when it runs."""

import typer

from sgg.commands import asking, evaluation, export, prediction, search, studies, sweep, training

app = typer.Typer()
for group in (training, prediction, asking, search, export, evaluation, studies, sweep):
    app.add_typer(group.app)
