"""The page of `evaluate --report`."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.core.vocabulary import UNLABELLED
from graphs.drawing.figures import DEFAULT_TOP, Drawing
from graphs.drawing.inspection import svg_address
from graphs.drawing.looks import object_names
from graphs.drawing.marks import edges_in_order
from graphs.drawing.pages import render_page
from graphs.drawing.plots import COLOURS, data_address, png_of
from graphs.support.console import cell_text
from graphs.support.files import write_text
from sgg.evaluation.diagnosis import (
    CONFUSED,
    DETAIL_K,
    FOUND,
    MISNAMED,
    OUTCOMES,
    THRESHOLDS,
    Case,
    Diagnosis,
)
from sgg.evaluation.recall import Scores
from sgg.settings.choices import TASK_TITLES

MOST_NAMES, MOST_CONFUSIONS = 500, 15
_LISTED_THRESHOLDS = (0, 1, 2, 5, 10, 20, 30, 40, 50, 70, 90)  # rows of THRESHOLDS


def write_report(diagnosis: Diagnosis, scores: Scores, path: Path, *, run: str) -> None:
    """`scores` are those of `Run.evaluate`, with `causes`."""
    truth, names, outcome = diagnosis.truth, diagnosis.names, diagnosis.outcomes(DETAIL_K)
    subjects, predicates, objects = truth.triplets.T
    is_second = subjects != objects  # a relation within one class counts for it once
    by_class = torch.cat([subjects, objects[is_second]]), torch.cat([outcome, outcome[is_second]])
    is_confused = outcome == CONFUSED
    is_misnamed = (diagnosis.named_as != truth.y) & (diagnosis.named_as != UNLABELLED) & (truth.degree > 0)
    curves = [curve.tolist() for curve in diagnosis.by_threshold()]
    page = render_page(
        "sgg",
        "diagnosis.html",
        run=run,
        data=Path(truth.source),
        task=TASK_TITLES[scores["task"]],
        scores=scores,
        k=DETAIL_K,
        top=DEFAULT_TOP,
        outcomes=[name for name in OUTCOMES if any(at[name]["relations"] for at in scores["causes"].values())],
        by_predicate=_by_name(names.predicates, predicates, outcome),
        by_class=_by_name(names.objects, *by_class),
        most_names=MOST_NAMES,
        confused=_confusions(names.predicates, predicates[is_confused], diagnosis.said[is_confused]),
        misnamed=_confusions(names.objects, truth.y[is_misnamed], diagnosis.named_as[is_misnamed]),
        chart=data_address(_threshold_chart(*curves)),
        thresholds=[
            [f"{THRESHOLDS[row]:.2f}", *(None if math.isnan(curve[row]) else curve[row] for curve in curves)]
            for row in _LISTED_THRESHOLDS
        ],
        cases=[_case(diagnosis, outcome, case) for case in diagnosis.worst],
        cell_text=cell_text,
    )
    write_text(path, page)


def _by_name(names: Sequence[str], labels: Tensor, outcome: Tensor) -> list[tuple[str, dict[str, int]]]:
    """Each name's relations by outcome, the most missed first."""
    counts = torch.bincount(labels * len(OUTCOMES) + outcome, minlength=len(names) * len(OUTCOMES))
    rows = [(name, row) for name, row in zip(names, counts.view(-1, len(OUTCOMES)).tolist(), strict=True) if any(row)]
    rows.sort(key=lambda entry: (entry[1][FOUND] - sum(entry[1]), -sum(entry[1])))
    return [(name, dict(zip(OUTCOMES, row, strict=True))) for name, row in rows]


def _confusions(names: Sequence[str], true: Tensor, said: Tensor) -> list[tuple[str, str, int]]:
    counts = Counter(zip(true.tolist(), said.tolist(), strict=True))
    return [(names[first], names[second], count) for (first, second), count in counts.most_common(MOST_CONFUSIONS)]


def _threshold_chart(recall: list[float], kept: list[float], annotated: list[float]) -> bytes:
    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(THRESHOLDS, recall, color=COLOURS[0], label="recall")
    axes.plot(THRESHOLDS, annotated, color=COLOURS[1], label="kept relations that are annotated")
    axes.set(xlabel="threshold", ylabel="%", xlim=(0, 1), ylim=(0, 102))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return png_of(figure)


def _case(diagnosis: Diagnosis, outcome: Tensor, case: Case) -> dict[str, Any]:
    """The two drawings, and each miss with its cause and what was predicted instead."""
    image, names = case.order[-1], diagnosis.names
    truth, first_node = diagnosis.truth.select([image]), int(diagnosis.truth.node_ptr[image])
    truth = replace(truth, edge_score=torch.full_like(truth.edge_score, torch.nan))  # or it is drawn as a prediction
    rows = slice(*diagnosis.truth.edge_ptr[image : image + 2].tolist())
    codes, said = outcome[rows].tolist(), diagnosis.said[rows].tolist()
    named_as = diagnosis.named_as[truth.edge_index.T + first_node].tolist()
    true = _drawing(truth, ("right" if code == FOUND else "missed" for code in codes))
    shown = case.predicted.with_relations(torch.arange(min(DEFAULT_TOP, len(case.is_annotated))))
    labels, misses = object_names(true.network), []
    for subject, target, relation in edges_in_order(true.network):
        row, instead = relation["row"], ""
        if codes[row] == CONFUSED:
            instead = names.predicates[said[row]]
        elif codes[row] == MISNAMED:
            ends = zip((subject, target), named_as[row], truth.y[truth.edge_index[:, row]].tolist(), strict=True)
            instead = ", ".join(f"{names.objects[guess]} for {labels[end]}" for end, guess, y in ends if guess != y)
        if codes[row] != FOUND:
            misses.append((labels[subject], relation["predicate"], labels[target], OUTCOMES[codes[row]], instead))
    return {
        "id": truth.image_id[0],
        "found": codes.count(FOUND),
        "relations": len(codes),
        "truth": svg_address(true),
        "predicted": svg_address(_drawing(shown, ("right" if mark else "wrong" for mark in case.is_annotated))),
        "misses": misses,
    }


def _drawing(graph: GraphSet, verdicts: Iterable[str]) -> Drawing:
    """The related objects of one graph, with the scorer's verdicts, which depend on its protocol."""
    graph = graph.with_objects(graph.degree > 0) if len(graph.edge_type) else graph
    drawing = Drawing.of(graph.without_columns()[0])
    by_row = list(verdicts)
    for *_, relation in drawing.network.edges(data=True):
        relation["verdict"] = by_row[relation["row"]]
    return drawing
