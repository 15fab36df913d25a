"""What a command reads beside its data. No output may replace these files, even with `--force`."""

from collections.abc import Iterable
from pathlib import Path

from graphs.support.options import source_path
from sgg.runs.folder import RunFolder
from sgg.settings.model_table import model_files


def model_inputs(
    runs: Iterable[Path | None] = (), *, model: str | None = None, sources: Iterable[str | None] = ()
) -> list[Path]:
    """The files and folders that a command's models come from. Options that were not given may be among the arguments.

    Args:
        model: The value of `--model`, which may name a class in a file of the user's.
        sources: The values of `--vectors`, `--detector` and the like, which may name a file or folder.
    """
    folders = [RunFolder.find(run).path for run in runs if run]
    named = [source_path(source) for source in sources if source]
    return [*folders, *named, *map(Path, model_files(model))]
