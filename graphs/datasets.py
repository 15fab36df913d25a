"""Opening what a command calls DATA."""

from dataclasses import replace
from pathlib import Path

from graphs.errors import InputError
from graphs.graph_file import read_graphs
from graphs.graph_set import GraphSet
from graphs.splits import with_splits

GRAPH_FILE = "graphs.jsonl"


def is_dataset(path: Path) -> bool:
    """Whether `path` is a graph file, or a folder with a dataset's files."""
    return (path / GRAPH_FILE).is_file() if path.is_dir() else path.suffix.lower() in (".jsonl", ".json", ".ndjson")


def dataset_files(path: Path) -> list[Path]:
    """The files that `read_dataset` reads, which no command may overwrite."""
    return [path / GRAPH_FILE if path.is_dir() else path]


def read_dataset(path: Path | str, *, images: Path | str | None = None) -> GraphSet:
    """Read a graph file or a dataset's folder, with the splits that it has.

    Args:
        images: A folder in which to find the images, by their file names.
    """
    graphs = read_graphs(dataset_files(Path(path))[0])
    if not len(graphs):
        raise InputError(f"{graphs.source} holds no graph")
    if images is None:
        return graphs
    folder = Path(images).resolve()
    return replace(graphs, image_path=[image and str(folder / Path(image).name) for image in graphs.image_path])


def load_dataset(path: Path | str, *, images: Path | str | None = None) -> GraphSet:
    """`read_dataset`, with a split for every graph."""
    return with_splits(read_dataset(path, images=images))
