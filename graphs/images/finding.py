"""Finding a dataset's images in a folder that is laid out otherwise than its paths say."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from graphs.core.graph_set import GraphSet
from graphs.errors import InputError
from graphs.images.reading import IMAGE_SUFFIXES
from graphs.support.console import note, some

_MASK_FOLDERS = "panoptic_"  # COCO's masks have the stems of its photos
_UPLOAD = re.compile(r"upload/\d+/(?:[0-9a-f]{8}-)?([^/]+)$")  # Label Studio puts a random word before the name


def with_images_from(graphs: GraphSet, folder: Path) -> GraphSet:
    """Take every image from `folder`. One that is not there gets a path under it that does not exist."""
    folder = folder.resolve()
    stated = [path for path in dict.fromkeys(graphs.image_path) if path]
    found = find_images(stated, folder)
    if missing := [path for path in stated if path not in found]:
        names = [Path(path).name for path in missing]
        note(f"{folder} lacks {len(missing):,} of the {len(stated):,} images: {some(names, 2)}")
        # The subfolders stay, so that a missing image never reads as its namesake.
        root = os.path.commonpath([Path(path).parent for path in stated])
        for path in missing:
            below = folder / Path(path).relative_to(root)
            found[path] = str(folder / Path(*Path(path).parts[1:]) if below.exists() else below)
    return replace(graphs, image_path=[path and found[path] for path in graphs.image_path])


def with_images_nearby(graphs: GraphSet, folder: Path) -> GraphSet:
    """Look in `folder` for the images that are not where their paths say."""
    stated = [path for path in dict.fromkeys(graphs.image_path) if path]
    in_place = {path for path in stated if Path(path).is_file()}
    if len(in_place) == len(stated):
        return graphs
    missing = [path for path in stated if path not in in_place]
    found = find_images(missing, folder.resolve(), in_use=set(map(os.path.realpath, in_place)))
    return replace(graphs, image_path=[found.get(path, path) for path in graphs.image_path])


def find_images(stated: Iterable[str], folder: Path, *, in_use: Collection[str] = ()) -> dict[str, str]:
    """The file under `folder` for each stated path that has one.

    It has the same stem. Among several, the best shares the most enclosing folders' names with the stated
    path, then has its extension, then lies least deep. No file serves two different paths: a path whose best
    files all suit other paths better has none.

    Args:
        in_use: The real paths of files that already serve other paths.
    """
    by_ending: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for file in _image_files(folder):
        parts = _stem_parts(os.path.join(folder.name, file))  # noqa: PTH118
        for start in range(len(parts)):
            by_ending[parts[start:]].append(file)
        by_ending[_as_uploaded(parts[-1])].append(file)

    # Namesakes, such as the first frame of every video, rank their files once.
    namesakes: defaultdict[tuple[tuple[str, ...], str], list[str]] = defaultdict(list)
    for path in stated if by_ending else ():
        parts = _stem_parts(path)
        endings = [parts[start:] for start in range(len(parts))]
        if upload := _UPLOAD.search("/".join(parts)):
            endings.append(_as_uploaded(upload[1]))
        if ending := next(filter(by_ending.__contains__, endings), None):
            namesakes[ending, Path(path).suffix].append(path)

    claims = []
    for (ending, suffix), paths in namesakes.items():
        ranks = {file: (not file.endswith(suffix), file.count(os.sep)) for file in by_ending[ending]}
        best = min(ranks.values())
        claims.append(((-len(ending), best[0]), paths, sorted(file for file in ranks if ranks[file] == best)))

    owner: dict[str, tuple[tuple[int, bool], str]] = {}
    for rank, paths, files in sorted(claims):
        if all(
            (file in owner and owner[file][0] < rank) or (in_use and os.path.realpath(folder / file) in in_use)
            for file in files
        ):
            continue
        file = files[0]
        if len(files) > 1:
            raise InputError(
                f"both {folder / file} and {folder / files[1]} could be the image {Path(paths[0]).name}; "
                "give --images the folder with the right one"
            )
        rivals = [owner[file][1], *paths] if file in owner else paths
        if len(rivals) > 1:
            raise InputError(
                f"{folder / file} could be either {rivals[0]} or {rivals[1]}; "
                "keep the subfolders that tell these images apart"
            )
        owner[file] = rank, paths[0]
    return {path: str(folder / file) for file, (_, path) in owner.items()}


def _stem_parts(path: str) -> tuple[str, ...]:
    """A path's folders and stem. macOS stores accents decomposed."""
    stem, suffix = os.path.splitext(unicodedata.normalize("NFC", path))  # noqa: PTH122
    return tuple((stem if suffix.lower() in IMAGE_SUFFIXES else stem + suffix).split(os.sep))  # noqa: PTH206


def _as_uploaded(stem: str) -> tuple[str]:
    """What Django's `get_valid_filename` leaves of a stem, as an ending that no path has."""
    return ("/" + re.sub(r"[^-\w.]", "", stem.strip().replace(" ", "_")),)


def _image_files(folder: Path) -> Iterator[str]:
    """The images at any depth, relative to `folder`. Datasets often link to their images' folders."""
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", _MASK_FOLDERS)))
        below = Path(parent).relative_to(folder)
        yield from (str(below / name) for name in files if Path(name).suffix.lower() in IMAGE_SUFFIXES)
