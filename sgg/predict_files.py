"""What the `predict` command reads, writes, draws and prints."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from graphs.console import note, print_table
from graphs.datasets import dataset_files, is_dataset, load_dataset, read_dataset
from graphs.drawing import draw_graph, drawing_names
from graphs.errors import InputError
from graphs.files import refuse_folder, refuse_overwrite
from graphs.graph_file import write_graphs
from graphs.graph_set import GraphSet
from graphs.images import IMAGE_SUFFIXES
from graphs.scene_graph import SceneGraph
from graphs.triplets import triplet_scores

GRAPHS_PRINTED = 3
RELATIONS_PRINTED = 8


class PredictionJob:
    """Reads the inputs and checks the outputs, before any long work."""

    def __init__(
        self,
        inputs: Sequence[Path],
        *,
        run: Path,
        split: str | None,
        images: Path | None,
        out: Path | None,
        draw: Path | None,
    ) -> None:
        parts = [_read(path, split, images) for path in inputs]
        self.graphs = replace(GraphSet.concatenate(parts), source=" or ".join(part.source for part in parts))
        image_id, uses = Counter(self.graphs.image_id).most_common(1)[0]
        if uses > 1:
            raise InputError(f"{uses} of the inputs have the id {image_id!r}; predict them one at a time")
        self._out = out
        self._drawings = [draw / f"{name}.png" for name in drawing_names(self.graphs.image_id)] if draw else []
        pictures = [Path(path) for path in self.graphs.image_path if path]
        if out:
            refuse_folder(out)
            refuse_overwrite(out, *(file for path in inputs for file in dataset_files(path)), *pictures, *run.glob("*"))
        if clash := {path.resolve() for path in self._drawings} & {path.resolve() for path in pictures if draw}:
            raise InputError(f"a drawing would replace the image {min(clash)}; choose another --draw")

    def deliver(self, predictions: Iterable[GraphSet]) -> None:
        shown = self._shown(predictions)
        if self._out:
            write_graphs(shown, self._out)
            note(f"wrote {len(self.graphs)} graphs to {self._out}")
        else:
            deque(shown, maxlen=0)
        if self._drawings:
            note(f"drew {len(self.graphs)} graphs in {self._drawings[0].parent}")

    def _shown(self, predictions: Iterable[GraphSet]) -> Iterator[GraphSet]:
        """Pass the predictions on, drawing each. They are all printed only if that is their one destination."""
        printed = GRAPHS_PRINTED if self._out or self._drawings else len(self.graphs)
        done = 0
        for part in predictions:
            for row in range(len(part)):
                if done + row < printed:
                    print_triplets(part[row])
                if self._drawings:
                    draw_graph(part[row], self._drawings[done + row])
            done += len(part)
            yield part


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


def _read(path: Path, split: str | None, images: Path | None) -> GraphSet:
    files = list(path.iterdir()) if path.is_dir() else [path]
    if not is_dataset(path) and any(file.suffix.lower() in IMAGE_SUFFIXES for file in files):
        raise InputError(
            f"{path}: predict needs the objects' boxes, and has no detector to find them; give it a graph file with "
            'lines such as {"id": "1", "image": "photo.jpg", "objects": [{"box": [40, 30, 90, 95]}]}'
        )
    return load_dataset(path, images=images).require_split(split) if split else read_dataset(path, images=images)
