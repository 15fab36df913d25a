"""Opening what a command calls DATA."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from graphs.core.frames import refuse_oversized
from graphs.core.graph_set import GraphSet
from graphs.datasets.graph_file import read_graphs
from graphs.datasets.splits import with_splits, with_validation
from graphs.errors import InputError
from graphs.formats.table import FORMATS, Published, recognise
from graphs.formats.unread import unread_format
from graphs.images.finding import with_images_from, with_images_nearby
from graphs.images.reading import with_present_images, with_true_sizes

GRAPH_FILE = "graphs.jsonl"
_GRAPH_SUFFIXES = (".jsonl", ".json", ".ndjson")


def is_dataset(path: Path) -> bool:
    """Whether `path` is a graph file or holds a dataset's files, even of a format that `read_dataset` will refuse."""
    if recognise(path):
        return True
    is_graph_file = (path / GRAPH_FILE).is_file() if path.is_dir() else path.suffix.lower() in _GRAPH_SUFFIXES
    return is_graph_file or unread_format(path) is not None


def dataset_files(path: Path) -> list[Path]:
    """The files that `read_dataset` reads, which no command may overwrite."""
    if published := _published(path):
        return published.annotations + published.companions
    return [path / GRAPH_FILE if path.is_dir() else path]


def read_dataset(path: Path | str, *, images: Path | str | None = None) -> GraphSet:
    """Read a graph file or a dataset's folder, with the splits that it has.

    Args:
        images: A folder in which to find the images, at any depth, by their file names.
    """
    path = Path(path)
    if images is not None and not Path(images).is_dir():
        raise InputError(f"--images {images}: no such folder")
    published = _published(path)
    graphs = _read_published(published) if published else _read_graph_file(path)
    if not len(graphs):
        raise InputError(f"{graphs.source} holds no graph")
    if images is not None:
        graphs = with_images_from(graphs, Path(images))
    elif published:
        graphs = with_images_nearby(graphs, published.folder)
    if not published:
        return graphs
    graphs = with_true_sizes(graphs, wrong_share=published.format.wrong_sizes)
    return refuse_oversized(published.format.to_pixels(graphs))


def load_dataset(
    path: Path | str, *, images: Path | str | None = None, without_missing_images: bool = False, transform: Any = None
) -> GraphSet:
    """`read_dataset`, with a split for every graph.

    Args:
        without_missing_images: Take a graph whose image is not on disk as one without a photo.
        transform: A PyG transform, for each graph that is taken out of the dataset.
    """
    graphs = replace(with_splits(read_dataset(path, images=images)), transform=transform)
    return with_present_images(graphs) if without_missing_images else graphs


def load_for_scoring(path: Path, split: str, **options: Any) -> GraphSet:
    """`load_dataset`. To score `val` where there is none, it is taken from train as training takes it."""
    dataset = load_dataset(path, **options)
    return with_validation(dataset) if split == "val" else dataset


def _published(path: Path) -> Published | None:
    return None if (path / GRAPH_FILE).is_file() or not path.exists() else recognise(path)


def _read_published(published: Published) -> GraphSet:
    if published.missing:
        raise InputError(
            f"{published.folder} holds {published.format.name}'s {published.annotations[0].name}, "
            f"but not its {' or '.join(published.missing)}"
        )
    return published.read()


def _read_graph_file(path: Path) -> GraphSet:
    if path.is_dir() and not (path / GRAPH_FILE).is_file():
        if message := unread_format(path):
            raise InputError(message)
        looked_for = "".join(f"\n  {kind}" for kind in (f"a graph file: {GRAPH_FILE}", *FORMATS))
        raise InputError(f"{path} holds no dataset of a known format. These files were looked for:{looked_for}")
    if path.suffix.lower() == ".csv" and path.is_file():
        raise InputError(f"{path}: only Open Images' tables are read, in UTF-8; line 1 must be ImageID,LabelName1,...")
    return read_graphs(path / GRAPH_FILE if path.is_dir() else path)
