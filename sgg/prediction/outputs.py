"""What the `predict` command writes, draws and prints."""

from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from graphs.core.graph_set import GraphSet
from graphs.datasets.graph_file import write_graphs
from graphs.drawing.figures import write_picture
from graphs.errors import InputError
from graphs.support.console import note
from graphs.support.file_names import safe_stems
from graphs.support.files import atomic, refuse_folder, refuse_overwrite
from sgg.prediction.highlights import highlights, print_highlights
from sgg.prediction.ranking import Prediction
from sgg.prediction.sources import Sources

GRAPHS_PRINTED = 3


class Outputs:
    """Checks its destinations before any long work."""

    def __init__(
        self, inputs: Sources, *, run: Path, out: Path | None, draw: Path | None, features: Path | None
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

    def deliver(self, stream: Iterable[Prediction], *, top: int, unconstrained: bool) -> None:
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

    def _shown(self, stream: Iterable[Prediction], top: int, unconstrained: bool) -> Iterator[GraphSet]:
        """Pass the predictions on, drawing each. They are all printed only if that is their one destination."""
        for prediction in stream:
            part = prediction.ranked(top=top, unconstrained=unconstrained)
            for row, image_id in enumerate(part.image_id):
                is_printed = self._done < GRAPHS_PRINTED or not (self._out or self._drawings or self._features)
                if is_printed or self._drawings:
                    drawing = highlights(part.select([row]))
                if is_printed:
                    print_highlights(drawing)
                if self._drawings:
                    write_picture([drawing], self._drawings[image_id])
                self._done += 1
            if self._features:
                self._kept.append((part, *prediction.features_of(part)))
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
