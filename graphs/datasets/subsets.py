"""Parts of a dataset: the graphs of a list, and the most frequent classes and predicates."""

import re
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.records import SPLIT_OF_NAME, GraphSetBuilder, to_records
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

    All splits are counted, and ties go to the name that the vocabulary lists first. Every graph stays, even if empty.
    """
    keep_node = torch.ones_like(graphs.y, dtype=torch.bool)
    if classes is not None:
        keep_node = torch.isin(graphs.y, _commonest(graphs.y[graphs.y != UNLABELLED], classes))
    keep_edge = keep_node[graphs.edge_index].all(dim=0)
    if predicates is not None:
        keep_edge &= torch.isin(graphs.edge_type, _commonest(graphs.edge_type[keep_edge], predicates))

    # Records carry the keys that only the file knows along with their objects and relations.
    builder = GraphSetBuilder(graphs.source)
    nodes, edges = iter(keep_node.tolist()), iter(keep_edge.tolist())
    for record in to_records(graphs):
        kept = [old for old in range(len(record["objects"])) if next(nodes)]
        new_row = {old: new for new, old in enumerate(kept)}
        record["objects"] = [record["objects"][old] for old in kept]
        record["relations"] = [
            row | {"subject": new_row[row["subject"]], "object": new_row[row["object"]]}
            for row in record["relations"]
            if next(edges)
        ]
        builder.add(record, f"id {record['id']!r}")
    return builder.build()


def _commonest(labels: Tensor, count: int) -> Tensor:
    return torch.bincount(labels).argsort(descending=True, stable=True)[:count]
