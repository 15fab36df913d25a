"""The scorer beside sgbench on the same predictions: their times, and their R@K and mR@K.

pip install --no-deps sgbench tifffile    # its own requirements would downgrade numpy
python -m benchmarks.scoring DATA PREDICTIONS
"""

import json
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import typer

from benchmarks.timing import medians
from graphs import GraphSet, load_dataset, read_graphs, write_graphs
from graphs.support.console import print_table
from sgg import score_predictions
from sgg.evaluation.matching import KS, ranked


def sgbench_files(truth: GraphSet, predicted: GraphSet, folder: Path) -> tuple[Path, Path]:
    """sgbench scores a list as it is given, and its mR is NaN unless every predicate listed is in the truth."""
    truth = truth.in_vocabulary(truth.used_vocabulary())
    predicted = ranked(predicted.in_vocabulary(truth.vocabulary), constrained=True, protocol="strict")

    def rows(graphs: GraphSet, id_key: str, boxes_key: str, class_key: str, relations_key: str) -> list[dict[str, Any]]:
        return [
            {
                id_key: graph.image_id,
                boxes_key: [
                    {"bbox": box, class_key: y} for box, y in zip(graph.boxes.tolist(), graph.y.tolist(), strict=True)
                ],
                relations_key: list(zip(*graph.edge_index.tolist(), graph.edge_type.tolist(), strict=True)),
            }
            for graph in graphs
        ]

    annotation = {
        "predicate_classes": truth.vocabulary.predicates,
        "test_image_ids": dict.fromkeys(truth.image_id),  # as a list, its look-ups would take quadratic time
        "data": rows(truth, "image_id", "annotations", "category_id", "relations"),
    }
    prediction = {"version": 1, "images": rows(predicted, "id", "annotation", "category", "triplets")}
    paths = folder / "truth.json", folder / "predicted.json"
    for path, content in zip(paths, (annotation, prediction), strict=True):
        path.write_text(json.dumps(content), encoding="utf-8")
    write_graphs(truth, folder / "truth.jsonl")
    write_graphs(predicted, folder / "predicted.jsonl")
    return paths


def repeated(graphs: GraphSet, copies: int) -> GraphSet:
    ids = [f"{image_id}-{copy}" for copy in range(copies) for image_id in graphs.image_id]
    return replace(GraphSet.concatenate([graphs] * copies), image_id=ids)


def main(data: Path, predictions: Path, copies: int = 10) -> None:
    from sgbench import file as sgbench

    warnings.filterwarnings("ignore", "Mean of empty slice")
    truth = repeated(load_dataset(data).require_split("test"), copies)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        paths = sgbench_files(truth, repeated(read_graphs(predictions), copies), folder)

        def read() -> tuple[GraphSet, GraphSet]:
            return read_graphs(folder / "truth.jsonl"), read_graphs(folder / "predicted.jsonl")

        graphs, (annotation, prediction) = read(), (json.loads(path.read_bytes()) for path in paths)
        parsed = sgbench.parse_pred(prediction)

        def sgbench_in_memory() -> dict[str, float]:
            with patch.object(sgbench, "parse_pred", lambda _: parsed), patch("json.load", lambda _: annotation):
                return sgbench._evaluate(paths[0], prediction, None, None, workers=0)

        works = {
            "sgbench, in memory": sgbench_in_memory,
            "ours, in memory": lambda: score_predictions(*graphs, protocol="strict"),
            "sgbench, from files": lambda: sgbench.evaluate(*paths),
            "ours, from files": lambda: score_predictions(*read(), protocol="strict"),
        }
        times = medians(works, repeats=3)
        theirs, ours = sgbench.evaluate(*paths), score_predictions(*graphs, protocol="strict")["all"]
    print_table([f"{len(truth):,} images", "ms"], [[name, 1000 * time] for name, time in times.items()])
    keys = [f"{name}@{k}" for name in ("R", "mR") for k in KS]
    print_table(
        ["", *keys],
        [["sgbench", *(f"{100 * theirs[k]:.4f}" for k in keys)], ["ours", *(f"{ours[k]:.4f}" for k in keys)]],
    )


if __name__ == "__main__":
    typer.run(main)
