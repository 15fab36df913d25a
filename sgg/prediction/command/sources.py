"""What `predict` is given: images, folders of images, graph files and datasets."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from graphs.core.graph_set import GraphSet
from graphs.core.records import from_records
from graphs.datasets.graph_file import read_graphs
from graphs.datasets.loading import GRAPH_FILE, dataset_files, is_dataset, load_dataset, read_dataset
from graphs.errors import InputError
from graphs.images.folders import FoundPhoto, PhotoFinder, photos_in, stem_of
from graphs.support.console import note, some
from graphs.support.record import WrittenFiles

_BYTES_SEARCHED_FOR_SCORES = 2**20


@dataclass(frozen=True)
class Sources:
    """The command's inputs, as graphs. Of the images, only the names have been read."""

    parts: list[GraphSet]  # in the order of the inputs: each dataset, and the photos between them
    annotations: list[Path]  # the files of the datasets
    faults: list[str]  # about the images that are left out already

    @classmethod
    def read(
        cls,
        paths: Sequence[Path],
        *,
        split: str | None,
        images: Path | None,
        needs_boxes: bool,
        recursive: bool,
        draw: Path | None,
    ) -> "Sources":
        """Read the datasets, and list the photos.

        Args:
            needs_boxes: The task is not one for bare photos.
            draw: The folder for the drawings, from which no photo is taken.
        """
        asks_for_dataset = needs_boxes or split is not None or images is not None
        finder = PhotoFinder(recursive=recursive, drawings=draw)
        photos = {}
        for path in paths:
            if not is_dataset(path) or (not asks_for_dataset and _holds_predictions(path, recursive)):
                photos[path] = finder.photos_of(path)
        if split and photos:
            raise InputError(f"--split chooses among a dataset's graphs, and {next(iter(photos))} is no dataset")
        ids = _photo_ids([photo for found in photos.values() for photo in found])

        parts = []
        annotations = []
        for are_photos, group in groupby(paths, key=lambda path: path in photos):
            neighbours = list(group)
            if are_photos:  # those in a row become one part, so that they fill whole batches
                records = [{"id": ids[photo], "image": photo.file} for path in neighbours for photo in photos[path]]
                _require_distinct([record["id"] for record in records])
                parts.append(from_records(records, source=str(neighbours[0]) if len(neighbours) == 1 else "the input"))
            else:
                for path in neighbours:
                    parts.append(_dataset(path, split=split, images=images))
                    annotations += dataset_files(path)
        sources = cls(parts, annotations, finder.faults)
        _require_distinct(sources.ids)
        return sources

    @property
    def ids(self) -> list[str]:
        return [image_id for part in self.parts for image_id in part.image_id]

    def files(self) -> Iterator[Path | str]:
        """All that is read, which no output may replace."""
        yield from self.annotations
        for part in self.parts:
            yield from (path for path in part.image_path if path)


def _dataset(path: Path, *, split: str | None, images: Path | None) -> GraphSet:
    if split:
        return load_dataset(path, images=images).require_split(split)
    graphs = read_dataset(path, images=images)
    if path.is_dir() and not images:
        listed = {Path(image).name for image in graphs.image_path}
        unlisted = [name for name in photos_in(path) if name not in listed]
        if unlisted:
            note(f"{path} is a dataset that does not list {some(unlisted)}; name such photos themselves")
    return graphs


def _photo_ids(photos: Sequence[FoundPhoto]) -> dict[FoundPhoto, str]:
    """A photo's id is its name without the extension; where several share that, its name, or else its path."""
    name_uses = Counter(photo.name.strip() for photo in photos)
    stem_uses = Counter(stem_of(photo.name).strip() for photo in photos)
    ids = {}
    for photo in photos:
        stem = stem_of(photo.name)
        if stem.strip() and stem_uses[stem.strip()] == 1:
            ids[photo] = stem
        elif name_uses[photo.name.strip()] == 1:
            ids[photo] = photo.name
        else:
            ids[photo] = Path(photo.file).as_posix()
    return ids


def _require_distinct(ids: Sequence[str]) -> None:
    for image_id, uses in Counter(ids).most_common(1):
        if uses > 1:
            raise InputError(f"{uses} of the inputs have the id {image_id!r}; predict them one at a time")


def _holds_predictions(folder: Path, recursive: bool) -> bool:
    """Whether a folder's graph file only holds earlier predictions for the photos in it, and so is no dataset."""
    file = folder / GRAPH_FILE
    if not file.is_file():
        return False
    is_own_output = WrittenFiles(folder, "predict").wrote(file)  # its graphs may be empty, and then show no score
    if not (is_own_output or _mentions_scores(file)):
        return False
    graphs = read_graphs(file)
    top = folder.resolve()
    if recursive:
        in_folder = [top in Path(image).parents for image in graphs.image_path]
    else:
        in_folder = [top == Path(image).parent for image in graphs.image_path]
    if is_own_output:
        return any(in_folder)  # the earlier command may have had further inputs
    is_scored = len(graphs.edge_score) > 0 and not graphs.edge_score.isnan().any()
    return is_scored and all(in_folder)


def _mentions_scores(file: Path) -> bool:
    """A look at the file's beginning spares reading a large dataset twice."""
    with file.open("rb") as content:
        return b'"score"' in content.read(_BYTES_SEARCHED_FOR_SCORES)
