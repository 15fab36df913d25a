"""Parts of a dataset: the graphs of a list, and the most frequent classes and predicates."""

import re
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.records import SPLIT_OF_NAME
from graphs.core.vocabulary import UNLABELLED, name_key
from graphs.errors import InputError
from graphs.support.console import some

_ID_AND_SPLIT = re.compile(r"(.*[^\s,;])[\s,;]+(\S+)")


def read_id_list(path: Path) -> dict[str, str]:
    """Ids with their splits, or "" for none. A line is an id, or an id and a split after a space, tab or comma."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text") from None
    split_of: dict[str, str] = {}
    for number, row in enumerate(lines, start=1):
        line = row.strip().rstrip(",; \t")  # a spreadsheet's empty cells
        image_id, word = map(_unquoted, match.groups() if (match := _ID_AND_SPLIT.fullmatch(line)) else (line, ""))
        if not line or line.startswith("# ") or (not split_of and name_key(word) == "split"):  # comment or header
            continue
        if name_key(word) not in SPLIT_OF_NAME:  # the id itself holds a space
            image_id, word = _unquoted(line), ""
        if image_id in split_of:
            raise InputError(f"{path}, line {number}: the id {image_id!r} is listed twice")
        split_of[image_id] = SPLIT_OF_NAME[name_key(word)]
    if not split_of:
        raise InputError(f"{path} lists no id")
    return split_of


def _unquoted(cell: str) -> str:
    """R and spreadsheets put cells in quotes."""
    return cell[1:-1].replace('""', '"') if re.fullmatch('".*"', cell) else cell


def only_listed(graphs: GraphSet, path: Path) -> GraphSet:
    """The graphs that the file lists, in its order, and in its splits where it gives them."""
    split_of = read_id_list(path)
    row_of = {image_id: row for row, image_id in enumerate(graphs.image_id)}
    if unknown := [image_id[:100] for image_id in split_of if image_id not in row_of]:
        raise InputError(
            f"{path}: {graphs.source} has no id {some(unknown)}; "
            f"a line is an id such as {graphs.image_id[0]!r}, which train, val or test may follow"
        )
    chosen = graphs.select([row_of[image_id] for image_id in split_of])
    splits = [given or own for given, own in zip(split_of.values(), chosen.split, strict=True)]
    if any(splits) and not all(splits):
        without = [image_id for image_id, split in zip(split_of, splits, strict=True) if not split]
        raise InputError(f"{path}: no split for {some(without)}, though other ids have one; give all a split, or none")
    return replace(chosen, split=splits)


def most_frequent(graphs: GraphSet, *, classes: int | None = None, predicates: int | None = None) -> GraphSet:
    """Keep the objects of the most frequent classes and, between those, the most frequent predicates.

    All splits are counted, but no false relation. Ties go to the name that the vocabulary lists first.
    Every graph stays, even if empty.
    """
    if classes is not None:
        kept_classes = _commonest(graphs.y[graphs.y != UNLABELLED], classes)
        graphs = graphs.with_objects(torch.isin(graphs.y, kept_classes))
    if predicates is not None:
        kept_predicates = _commonest(graphs.edge_type[graphs.holds], predicates)
        graphs = graphs.with_relations(torch.isin(graphs.edge_type, kept_predicates).nonzero()[:, 0])
    return graphs.in_vocabulary(graphs.used_vocabulary())


def _commonest(labels: Tensor, count: int) -> Tensor:
    """The `count` commonest of the labels that occur."""
    distinct, occurrences = labels.unique(return_counts=True)
    return distinct[occurrences.argsort(descending=True, stable=True)[:count]]
