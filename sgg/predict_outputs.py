"""What the `predict` command writes, draws and prints."""

from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from graphs.console import note, print_table
from graphs.drawing import draw_graph
from graphs.errors import InputError
from graphs.file_names import safe_stems
from graphs.files import atomic, refuse_folder, refuse_overwrite
from graphs.graph_file import write_graphs
from graphs.graph_set import GraphSet
from graphs.scene_graph import SceneGraph
from graphs.triplets import triplet_scores
from sgg.beliefs import Beliefs
from sgg.predict_inputs import Inputs

GRAPHS_PRINTED = 3
RELATIONS_PRINTED = 8


class Outputs:
    """Checks its destinations before any long work."""

    def __init__(
        self, inputs: Inputs, *, run: Path, out: Path | None, draw: Path | None, features: Path | None
    ) -> None:
        self._out, self._features = out, features
        ids = [image_id for part in inputs.parts for image_id in part.image_id]
        self._drawings = {key: draw / f"{name}.png" for key, name in zip(ids, safe_stems(ids), strict=True) if draw}
        if features and features.suffix != ".npz":
            raise InputError(f"--features {features}: the name must end in .npz, which numpy.load opens")
        if out and features and out.resolve() == features.resolve():
            raise InputError(f"--out and --features both name {out}")
        for path in filter(None, (out, features)):
            refuse_folder(path)
            refuse_overwrite(path, *inputs.files, *run.rglob("*"))
        if clash := {path.resolve() for path in self._drawings.values()} & {f.resolve() for f in inputs.files if draw}:
            raise InputError(f"a drawing would replace the image {min(clash)}; choose another --draw")
        self._done = 0
        self._kept: list[tuple[GraphSet, torch.Tensor, torch.Tensor]] = []

    def deliver(self, stream: Iterable[Beliefs], *, top: int, unconstrained: bool) -> None:
        shown = self._shown(stream, top, unconstrained)
        if self._out:
            write_graphs(shown, self._out)
            note(f"wrote {self._done} graphs to {self._out}")
        else:
            deque(shown, maxlen=0)
        if self._drawings:
            note(f"drew {self._done} graphs in {next(iter(self._drawings.values())).parent}")
        if self._features:
            self._write_features(self._features)

    def _shown(self, stream: Iterable[Beliefs], top: int, unconstrained: bool) -> Iterator[GraphSet]:
        """Pass the predictions on, drawing each. They are all printed only if that is their one destination."""
        for beliefs in stream:
            part = beliefs.ranked(top=top, unconstrained=unconstrained)
            for graph in part:
                if self._done < GRAPHS_PRINTED or not (self._out or self._drawings or self._features):
                    print_triplets(graph)
                if self._drawings:
                    draw_graph(graph, self._drawings[graph.image_id])
                self._done += 1
            if self._features:
                self._kept.append((part, *beliefs.features_of(part)))
            yield part

    def _write_features(self, path: Path) -> None:
        graphs = GraphSet.concatenate([part for part, *_ in self._kept])
        # A batch without objects does not know the features' widths.
        filled = [rows for part, *rows in self._kept if len(part.y)] or [list(self._kept[0][1:])]
        x, edge_attr = (torch.cat(column).numpy() for column in zip(*filled, strict=True))
        index = {"node_ptr": graphs.node_ptr, "edge_ptr": graphs.edge_ptr, "edge_index": graphs.edge_index}
        with atomic(path) as scratch:
            np.savez(scratch, id=graphs.image_id, x=x, edge_attr=edge_attr, **index)  # type: ignore[arg-type]
        note(f"wrote the features of {len(x):,} objects and {len(edge_attr):,} relations to {path}")


def print_triplets(graph: SceneGraph) -> None:
    """The best few triplets. The numbers after the names are the objects' positions in the graph."""
    scores = triplet_scores(graph.score, graph.edge_index, graph.edge_score).tolist()
    rows = [
        (f"{score:.2f}", f"{subject} #{first}", predicate, f"{target} #{second}")
        for score, (subject, predicate, target), first, second in zip(
            scores[:RELATIONS_PRINTED], graph.triplets(), *graph.edge_index.tolist(), strict=False
        )
    ]
    print_table(["score", "subject", "predicate", "object"], rows, title=graph.image_id)
