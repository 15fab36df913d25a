"""What the `predict` command writes, draws and prints."""

import base64
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import safetensors.torch

from graphs.core.scene_graph import counted, score_text
from graphs.errors import InputError
from graphs.images.reading import IMAGE_SUFFIXES
from graphs.support.console import note, print_table, results
from graphs.support.file_names import safe_stems
from graphs.support.files import atomic, relative_path
from sgg.prediction.command.feature_file import write_features
from sgg.prediction.command.journal import Entry, Journal
from sgg.prediction.predicted import PredictedGraph
from sgg.prediction.ranking import PROBABILITY
from sgg.prediction.sure import SURE_OBJECT

GRAPHS_PRINTED = 3  # where the graphs also go to a file


class Fields(NamedTuple):
    """What the journal keeps of one graph. A field is empty if its output was not asked for."""

    line: bytes  # for the graph file
    printed_json: bytes
    features: bytes  # a safetensors file, in base64


class Outputs:
    """Pictures are drawn at once. The other outputs wait in the journal until all images are done.

    Args:
        ids: Those of all images. An image's row is its place in this list.
        out: The graph file.
        draw: The folder for the pictures.
        features: The .npz file.
        as_json: Print all graphs as one JSON object, in place of tables.
    """

    def __init__(
        self, ids: Sequence[str], *, out: Path | None, draw: Path | None, features: Path | None, as_json: bool
    ) -> None:
        if features and features.suffix != ".npz":
            raise InputError(f"--features {features}: the name must end in .npz, which numpy.load opens")
        if out and out.suffix.lower() in IMAGE_SUFFIXES:
            raise InputError(f"--out {out}: this writes a graph file, such as predictions.jsonl; --draw makes pictures")
        if out and features and out.resolve() == features.resolve():
            raise InputError(f"--out and --features both name {out}")
        self._out = out
        self._out_folder = out.parent.resolve() if out else None
        self._draw = draw
        self._picture_stems = safe_stems(ids) if draw else []
        self._features = features
        self._as_json = as_json
        self._graphs_printed = 0

    @property
    def target(self) -> Path | None:
        """The path beside which the journal lies, and after which it is named. It is `None` if no file is written."""
        return self._out or self._features or (self._draw / "drawings" if self._draw else None)

    @property
    def kinds(self) -> tuple[bool, bool, bool]:
        """Which of the `Fields` are filled."""
        return self._out is not None, self._as_json, self._features is not None

    @property
    def only_prints(self) -> bool:
        """Whether the terminal's tables are the only output."""
        return self.target is None and not self._as_json

    def files(self) -> list[Path]:
        pictures = [self.picture(row) for row in range(len(self._picture_stems))]
        return [path for path in (self._out, self._features, *pictures) if path]

    def picture(self, row: int) -> Path | None:
        return self._draw / f"{self._picture_stems[row]}.png" if self._draw else None

    def show(self, row: int, graph: PredictedGraph, *, prints: bool) -> None:
        """Draw the graph, and print it if it is one of the first or has nowhere else to go."""
        if prints and not self._as_json and (self.only_prints or self._graphs_printed < GRAPHS_PRINTED):
            (print_claims if graph.has_claims else print_sure)(graph)
            self._graphs_printed += 1
        picture = self.picture(row)
        if picture:
            from graphs.drawing.figures import write_picture

            write_picture([graph.drawing()], picture)

    def fields(self, graph: PredictedGraph) -> Fields:
        return Fields(
            line=_line(graph, self._out_folder) if self._out_folder else b"",
            printed_json=graph.to_json().encode() if self._as_json else b"",
            features=_encoded_features(graph) if self._features else b"",
        )

    def finish(self, journal: Journal, ids: Sequence[str], entries: Sequence[Entry], faults: Sequence[str]) -> None:
        """Write what the journal holds for these images. Without any, no file is written."""

        def stored() -> Iterator[Fields]:  # read anew for each output, so that memory holds one graph at a time
            return (Fields(*journal.fields(entry)) for entry in entries)

        graphs = counted(len(entries), "graph")
        if 0 < self._graphs_printed < len(entries):
            note(f"the terminal shows {self._graphs_printed} of {graphs}")
        if self._out and entries:
            with atomic(self._out) as scratch, scratch.open("wb") as file:
                file.writelines(fields.line + b"\n" for fields in stored())
            note(f"wrote {graphs} to {self._out}")
        if self._features and entries:
            tensors = (safetensors.torch.load(base64.b64decode(fields.features)) for fields in stored())
            write_features(self._features, ids, tensors)
            note(f"wrote a vector for each object and relation to {self._features}")
        if self._draw and entries:
            note(f"drew {graphs} in {self._draw}")
        if self._as_json:
            _print_json((fields.printed_json for fields in stored()), faults)


def print_claims(graph: PredictedGraph) -> None:
    """Print each claim with its probability."""
    names = graph.names()
    rows = []
    for claim in graph.to_record()["relations"]:
        probability = f"{claim[PROBABILITY]:.2f}" if PROBABILITY in claim else "unknown"
        rows.append((probability, names[claim["subject"]], claim["predicate"], names[claim["object"]]))
    print_table(["probability", "subject", "predicate", "object"], rows, title=graph.image_id)


def print_sure(graph: PredictedGraph) -> None:
    """Print the sure relations as a table, or else say why there are none."""
    rows = [(score_text(score), *names) for *names, score in graph.sure().scored_triplets()]
    if rows:
        print_table(["score", "subject", "predicate", "object"], rows, title=graph.image_id)
    else:
        results.print(f"{graph.image_id}: {_why_nothing_is_sure(graph)}", soft_wrap=True)


def _why_nothing_is_sure(graph: PredictedGraph) -> str:
    if graph.num_nodes < 2:
        return f"no two objects to relate; it has {', '.join(graph.names()) or 'none'}"
    if any(score >= graph.threshold for *_, score in graph.scored_triplets()):  # so a lower threshold may not help
        text = f"nothing is sure since its detections score below {SURE_OBJECT} or show one thing"
    else:
        text = f"nothing is sure at a --threshold of {graph.threshold:.2g}"
    if graph.num_edges:
        text += f"; the best guess is {graph.to_text().splitlines()[0]}"
    return text


def _line(graph: PredictedGraph, folder: Path) -> bytes:
    """The graph as a line of a graph file in that folder."""
    record = graph.to_record()
    if "image" in record:
        record["image"] = relative_path(record["image"], folder)
    return json.dumps(record, ensure_ascii=False).encode()


def _encoded_features(graph: PredictedGraph) -> bytes:
    tensors = {name: graph[name].contiguous() for name in ("x", "edge_attr", "edge_index")}
    return base64.b64encode(safetensors.torch.save(tensors))


def _print_json(graphs: Iterable[bytes], faults: Sequence[str]) -> None:
    """Print one JSON object, graph by graph. It is in ASCII, which any locale can print."""
    sys.stdout.write('{"graphs": [')
    separator = "\n"
    for graph in graphs:
        sys.stdout.write(separator + json.dumps(json.loads(graph)))
        separator = ",\n"
    print(f'\n], "left_out": {json.dumps(faults)}}}')
