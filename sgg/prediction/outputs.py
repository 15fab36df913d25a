"""What the `predict` command writes, draws and prints."""

import base64
import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import safetensors.torch

from graphs.core.scene_graph import counted, score_text
from graphs.errors import InputError
from graphs.images.reading import IMAGE_SUFFIXES
from graphs.support.console import note, print_table, results
from graphs.support.file_names import safe_stems
from graphs.support.files import atomic, relative_path
from sgg.prediction.feature_file import write_features
from sgg.prediction.journal import Journal, Place
from sgg.prediction.predicted import PredictedGraph
from sgg.prediction.sure import SURE_OBJECT

GRAPHS_PRINTED = 3


class Outputs:
    """Pictures are drawn at once. The rest waits in a journal, as three fields: for `out`, `as_json` and `features`."""

    def __init__(
        self, ids: Sequence[str], *, out: Path | None, draw: Path | None, features: Path | None, as_json: bool
    ) -> None:
        self._out, self._draw, self._features, self._as_json = out, draw, features, as_json
        self._folder = out.parent.resolve() if out else None
        self._stems, self._printed = safe_stems(ids) if draw else [], 0
        # Journals lie beside this.
        self.target = out or features or (draw and draw / "drawings")
        self.kinds = bool(out), bool(features), as_json
        if features and features.suffix != ".npz":
            raise InputError(f"--features {features}: the name must end in .npz, which numpy.load opens")
        if out and out.suffix.lower() in IMAGE_SUFFIXES:
            raise InputError(f"--out {out}: this writes a graph file, such as predictions.jsonl; --draw makes pictures")
        if out and features and out.resolve() == features.resolve():
            raise InputError(f"--out and --features both name {out}")

    def files(self) -> list[Path]:
        return list(filter(None, (self._out, self._features, *map(self.picture, range(len(self._stems))))))

    def picture(self, row: int) -> Path | None:
        return self._draw and self._draw / f"{self._stems[row]}.png"

    def show(self, row: int, graph: PredictedGraph, *, prints: bool) -> None:
        """All graphs are printed only if that is their one destination."""
        if prints and not self._as_json and (self._printed < GRAPHS_PRINTED or not self.target):
            print_sure(graph)
            self._printed += 1
        if path := self.picture(row):
            from graphs.drawing.figures import write_picture

            write_picture([graph.drawing()], path)

    def fields(self, graph: PredictedGraph) -> list[bytes]:
        line, tensors = "", b""
        if self._folder:
            if "image" in (record := graph.to_record()):
                record["image"] = relative_path(record["image"], self._folder)
            line = json.dumps(record, ensure_ascii=False)
        if self._features:
            rows = {name: graph[name].contiguous() for name in ("x", "edge_attr", "edge_index")}
            tensors = base64.b64encode(safetensors.torch.save(rows))
        return [line.encode(), graph.to_json().encode() if self._as_json else b"", tensors]

    def finish(self, journal: Journal, ids: Sequence[str], places: Sequence[Place], faults: Sequence[str]) -> None:
        """Write what the journal holds for these images. Without any, no file is written."""

        def column(index: int) -> Iterable[bytes]:
            return (journal.fields(place)[index] for place in places)

        graphs = counted(len(places), "graph")
        if 0 < self._printed < len(places):
            note(f"the terminal shows {self._printed} of {graphs}")
        if self._out and places:
            with atomic(self._out) as scratch, scratch.open("wb") as file:
                file.writelines(line + b"\n" for line in column(0))
            note(f"wrote {graphs} to {self._out}")
        if self._features and places:
            write_features(self._features, ids, (safetensors.torch.load(base64.b64decode(rows)) for rows in column(2)))
            note(f"wrote a vector for each object and relation to {self._features}")
        if self._draw and places:
            note(f"drew {graphs} in {self._draw}")
        if self._as_json:  # in ASCII, which any locale can print
            sys.stdout.write('{"graphs": [')
            sys.stdout.writelines(
                f"{',' * (row > 0)}\n{json.dumps(json.loads(text))}" for row, text in enumerate(column(1))
            )
            print(f'\n], "left_out": {json.dumps(faults)}}}')


def print_sure(graph: PredictedGraph) -> None:
    if rows := [(score_text(score), *names) for *names, score in graph.sure().scored_triplets()]:
        print_table(["score", "subject", "predicate", "object"], rows, title=graph.image_id)
    elif graph.num_nodes < 2:
        found = ", ".join(graph.names()) or "none"
        results.print(f"{graph.image_id}: no two objects to relate; it has {found}", soft_wrap=True)
    else:
        cause = f"at a --threshold of {graph.threshold:.2g}"
        if any(score >= graph.threshold for *_, score in graph.scored_triplets()):  # so a lower one may not help
            cause = f"since its detections score below {SURE_OBJECT} or show one thing"
        guess = f"; the best guess is {graph.to_text().splitlines()[0]}" if graph.num_edges else ""
        results.print(f"{graph.image_id}: nothing is sure {cause}{guess}", soft_wrap=True)
