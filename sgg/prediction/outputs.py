"""What the `predict` command writes, draws and prints."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

from graphs.core.graph_set import GraphSet
from graphs.datasets.graph_file import write_graphs
from graphs.drawing.figures import write_picture
from graphs.errors import InputError
from graphs.images.reading import IMAGE_SUFFIXES
from graphs.support.console import note
from graphs.support.file_names import safe_stems
from sgg.prediction.feature_file import feature_file
from sgg.prediction.highlights import highlights, print_highlights
from sgg.prediction.ranking import Prediction

GRAPHS_PRINTED = 3


class Outputs:
    def __init__(self, ids: Sequence[str], *, out: Path | None, draw: Path | None, features: Path | None) -> None:
        self._out, self._features, self._done = out, features, 0
        self._drawings = (
            {key: draw / f"{name}.png" for key, name in zip(ids, safe_stems(ids), strict=True)} if draw else {}
        )
        self.files = [*filter(None, (out, features)), *self._drawings.values()]
        if features and features.suffix != ".npz":
            raise InputError(f"--features {features}: the name must end in .npz, which numpy.load opens")
        if out and out.suffix.lower() in IMAGE_SUFFIXES:
            raise InputError(f"--out {out}: this writes a graph file, such as predictions.jsonl; --draw makes pictures")
        if out and features and out.resolve() == features.resolve():
            raise InputError(f"--out and --features both name {out}")

    def deliver(self, stream: Iterable[Prediction], *, top: int, unconstrained: bool) -> None:
        shown = self._shown(stream, top, unconstrained)
        if self._out:
            write_graphs(shown, self._out)
            note(f"wrote {self._done} graphs to {self._out}")
        else:
            deque(shown, maxlen=0)
        if self._drawings:
            note(f"drew {self._done} graphs in {next(iter(self._drawings.values())).parent}")

    def _shown(self, stream: Iterable[Prediction], top: int, unconstrained: bool) -> Iterator[GraphSet]:
        """Pass the predictions on, drawing each. They are all printed only if that is their one destination."""
        with feature_file(self._features) if self._features else nullcontext() as features:
            for prediction in stream:
                part = prediction.ranked(top=top, unconstrained=unconstrained)
                for row, image_id in enumerate(part.image_id):
                    is_printed = self._done < GRAPHS_PRINTED or not self.files
                    if is_printed or self._drawings:
                        drawing = highlights(part.select([row]))
                    if is_printed:
                        print_highlights(drawing)
                    if self._drawings:
                        write_picture([drawing], self._drawings[image_id])
                    self._done += 1
                if features:
                    features.add(part, *prediction.features_of(part))
                yield part
