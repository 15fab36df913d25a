"""The page of `evaluate --task claims --report`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from graphs.core.graph_set import GraphSet
from graphs.drawing.figures import Drawing
from graphs.drawing.inspection import svg_address
from graphs.drawing.pages import render_page
from graphs.drawing.plots import COLOURS, data_address, png_of
from graphs.support.console import cell_text
from graphs.support.files import write_text
from sgg.evaluation.claims import Verdicts
from sgg.evaluation.report import CLAIM_COLUMNS, claim_rows

WORST_CLAIMS = 12
_MOST_ROWS = 200


def write_claims_report(truth: GraphSet, verdicts: Verdicts, scores: dict[str, Any], path: Path, *, run: str) -> None:
    """`scores` are those of `Run.evaluate`."""
    errors = (verdicts.probability - verdicts.is_true.float()).abs().nan_to_num(0)
    worst = errors.argsort(descending=True, stable=True)[:WORST_CLAIMS]
    page = render_page(
        "sgg",
        "claims.html",
        run=run,
        data=Path(truth.source),
        scores=scores,
        columns=CLAIM_COLUMNS.values(),
        rows=claim_rows(scores)[:_MOST_ROWS],
        diagram=data_address(_reliability_diagram(verdicts)),
        cases=[_case(truth, row, float(verdicts.probability[row])) for row in worst[errors[worst] > 0.5].tolist()],
        cell_text=cell_text,
    )
    write_text(path, page)


def _reliability_diagram(verdicts: Verdicts) -> bytes:
    counts, said, true = verdicts.reliability()
    figure = Figure(figsize=(4.8, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="grey", linestyle="--", linewidth=1)
    axes.plot(said, true, color=COLOURS[0], marker="o", clip_on=False)
    for count, x, y in zip(counts.tolist(), said.tolist(), true.tolist(), strict=True):
        offset = (8, -12) if x < 0.8 else (-14, 6)
        axes.annotate(f"{count:,}", (x, y), xytext=offset, textcoords="offset points", ha="center", fontsize=8)
    axes.set(xlabel="probability", ylabel="share of claims that are true", xlim=(0, 1.02), ylim=(-0.05, 1.05))
    axes.grid(alpha=0.3)
    return png_of(figure)


def _case(truth: GraphSet, row: int, probability: float) -> dict[str, Any]:
    """One claim, drawn with its two boxes alone."""
    image = int(truth.edge_graph[row])
    graph = truth.select([image]).with_relations(row - truth.edge_ptr[image, None]).without_columns()
    graph = replace(graph, holds=torch.ones(1, dtype=torch.bool), edge_score=torch.full((1,), torch.nan))
    claim = graph.with_objects(graph.degree > 0)[0]
    return {
        "id": claim.image_id,
        "claim": claim.to_text(),
        "is_true": bool(truth.holds[row]),
        "probability": f"{probability:.2f}",
        "drawing": svg_address(Drawing.of(claim)),
    }
