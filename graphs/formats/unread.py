"""Formats that have no reader. Each is known by its content, so that a message can say what to do."""

import re
from pathlib import Path

from graphs.formats.reading import first_keys
from graphs.formats.table import files_beside_images

_REWRITE = (
    'which is not read; write the boxes and relations as a graph file, as "Your own data" in docs/datasets.md shows. '
    "To predict on the photos alone, name those, as in FOLDER/*.jpg"
)
_VOC = f"is in Pascal VOC's format, {_REWRITE}"
_HICO_DET = f"is in HICO-DET's format, {_REWRITE}"
_JSON_MIN = "is Label Studio's JSON-MIN export, which leaves out the relations; export the project as JSON"

_MOST_LOOKED_INTO = 20  # a folder may hold a file for every photo, and those are all alike
_VOC_ROOT = re.compile(rb"<annotation[\s>]")
_XML_START_LENGTH = 1024
_HICO_DET_KEYS = {"annotation.item.boxes_h", "item.hoi_annotation"}  # of its two common layouts
_JSON_MIN_BOX = re.compile(r"item\.[^.]+\.item\.(rectanglelabels|original_width)")
_JSON_MIN_TASK_KEYS = {"item.annotator", "item.annotation_id", "item.lead_time"}
_GRAPH_KEYS = {"objects.item.box", "item.objects.item.box"}


def unread_format(path: Path) -> str | None:
    """A message that names the format, if this file, or one in this folder, has one that is known but not read."""
    files = files_beside_images(path, (".json", ".xml"))[:_MOST_LOOKED_INTO] if path.is_dir() else [path]
    for file in files:
        if cause := _cause(file):
            return f"{file} {cause}"
    return None


def _cause(file: Path) -> str | None:
    suffix = file.suffix.lower()
    if suffix not in (".json", ".xml") or not file.is_file():
        return None
    if suffix == ".xml":
        with file.open("rb") as stream:
            return _VOC if _VOC_ROOT.search(stream.read(_XML_START_LENGTH)) else None
    keys = first_keys(file)
    if keys & _GRAPH_KEYS:  # graphs may have any other key
        return None
    if keys & _HICO_DET_KEYS:
        return _HICO_DET
    if keys >= _JSON_MIN_TASK_KEYS or any(_JSON_MIN_BOX.fullmatch(key) for key in keys):
        return _JSON_MIN
    return None
