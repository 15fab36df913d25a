"""The published formats, known by their file names."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from graphs.core.graph_set import GraphSet
from graphs.errors import InputError
from graphs.formats import coco, gqa, gqa200, psg, vg150, visual_genome, vrd

_FEW = 0.05  # Visual Genome, and what derives from it, was published with a few wrong sizes


@dataclass(frozen=True)
class Format:
    """A format's files, as patterns within its folder, and its reader.

    Args:
        read: Takes the folder, the annotation files that it holds, then one file for each companion.
        annotations: The files with graphs. Any one of them is enough.
        companions: The other files that are needed, each as its alternative names, the preferred one first.
        optional: Files that follow the companions if they are there.
        to_pixels: Runs once the images have given their true sizes.
        wrong_sizes: The share of the stated sizes that may differ from the images' own, while the boxes still fit.
    """

    name: str
    read: Callable[..., GraphSet]
    annotations: tuple[str, ...]
    companions: tuple[tuple[str, ...], ...] = ()
    optional: tuple[str, ...] = ()
    to_pixels: Callable[[GraphSet], GraphSet] = lambda graphs: graphs
    wrong_sizes: float = 0

    def __str__(self) -> str:
        needed = " and ".join(names[-1] for names in self.companions)
        return f"{self.name}: {' or '.join(self.annotations)}" + (needed and f", with {needed}")


FORMATS = (
    Format(
        "VG150",
        vg150.read,
        ("VG-SGG-with-attri.h5", "VG-SGG.h5"),
        (("VG-SGG-dicts-with-attri.json", "VG-SGG-dicts.json"), ("image_data.json",)),
        to_pixels=vg150.to_pixels,
        wrong_sizes=1,
    ),
    Format(
        "GQA200",
        gqa200.read,
        ("GQA_200_Train.json", "GQA_200_Test.json"),
        (("GQA_200_ID_Info.json",),),
        wrong_sizes=_FEW,
    ),
    Format("GQA", gqa.read, ("train_sceneGraphs.json", "val_sceneGraphs.json"), wrong_sizes=_FEW),
    Format(
        "VRD", vrd.read, ("annotations_train.json", "annotations_test.json"), (("objects.json",), ("predicates.json",))
    ),
    Format(
        "Visual Genome",
        visual_genome.read,
        ("scene_graphs.json", "relationships.json"),
        optional=("image_data.json",),
        wrong_sizes=_FEW,
    ),
    Format("PSG", psg.read, ("psg.json",)),
    Format("COCO-style", coco.read, (coco.FILE_NAME, f"*/{coco.FILE_NAME}")),
)


@dataclass(frozen=True)
class Published:
    """A dataset on disk."""

    format: Format
    folder: Path
    annotations: list[Path]
    companions: list[Path]
    missing: list[str]  # the companions that are not there

    def read(self) -> GraphSet:
        try:
            return self.format.read(self.folder, self.annotations, *self.companions)
        except InputError as error:
            raise InputError(f"{error}. {self.annotations[0].name} was read as {self.format.name}") from None


def recognise(path: Path) -> Published | None:
    """The dataset in the folder `path`, or the part of one that the annotation file `path` holds."""
    folder = path if path.is_dir() else path.parent
    for kind in FORMATS:
        annotations = _present(folder, kind.annotations) if path.is_dir() else [path] * (path.name in kind.annotations)
        if annotations:
            found = {names[-1]: _present(folder, names) for names in kind.companions}
            companions = [files[0] for files in found.values() if files] + _present(folder, kind.optional)
            return Published(kind, folder, annotations, companions, [name for name in found if not found[name]])
    return None


def _present(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [file for pattern in patterns for file in sorted(folder.glob(pattern))]
