"""One image's prediction, as `Run.predict` returns it and the `predict` command delivers it."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from PIL import Image

from graphs.core.graph_set import GraphSet
from graphs.core.scene_graph import SceneGraph, counted
from graphs.errors import InputError
from sgg.prediction.ranking import Cut, Prediction
from sgg.prediction.sure import PROBABLE, probable_claims, sure_graph
from sgg.settings.choices import Task, UserTask

if TYPE_CHECKING:
    from graphs.drawing.figures import Drawing


class _Rule(NamedTuple):
    threshold: float
    detected: bool
    has_claims: bool = False  # the relations were given, and have no scores of the run


class PredictedGraph(SceneGraph):
    """A `SceneGraph` that knows which of its relations are sure.

    PyG keeps names with an underscore out of a graph's fields, so this batches with any other graph.
    """

    _rule: _Rule

    @property
    def threshold(self) -> float:
        """The triplet score from which a relation is sure: the one given to `predict`, or else the run's own."""
        return self._known_rule().threshold

    @property
    def has_claims(self) -> bool:
        """Whether its relations are a user's claims, which the run has judged."""
        return self._known_rule().has_claims

    def sure(self) -> "PredictedGraph":
        """The relations that reach `threshold`, each said once, and their objects. All their columns follow.

        Of a user's claims, it keeps those that are more probable than not.
        """
        rule = self._known_rule()
        graphs = GraphSet.from_graphs([self])
        sure = (
            probable_claims(graphs) if rule.has_claims else sure_graph(graphs, rule.threshold, detected=rule.detected)
        )
        graph = PredictedGraph.from_dict(sure[0].to_dict())
        graph._rule = rule
        graph._photo = self.photo
        return graph

    def draw(self, path: Path | str | None = None) -> Image.Image:
        """The photo beside the sure graph, which a notebook shows. `path`, a .png or .svg file, gets it too."""
        from graphs.drawing.figures import write_picture

        if path is not None:
            write_picture([self.drawing()], Path(path))
        return Image.open(io.BytesIO(self._png()))

    def drawing(self) -> "Drawing":
        from graphs.drawing.figures import Drawing

        sure = self.sure()
        measure = "probability" if self.has_claims else "threshold"
        summary = f"{counted(sure.num_edges, 'sure relation')}, at a {measure} of {self.threshold:.2g}"
        return replace(Drawing.of(sure, top=max(sure.num_edges, 1)), summary=summary)

    def _repr_png_(self) -> bytes | None:
        return self._png() if hasattr(self, "_rule") else None  # a batch has no picture

    def _png(self) -> bytes:
        from graphs.drawing.figures import picture

        return picture([self.drawing()], "png")

    def _known_rule(self) -> _Rule:
        if not hasattr(self, "_rule"):
            raise InputError("a batch keeps no threshold, nor do the graphs taken out of it; call sure() before")
        return self._rule


class Predicts(Protocol):
    """What is needed of a `Run`."""

    def predictions(self, graphs: GraphSet, *, task: Task, **options: Any) -> Iterable[Prediction]: ...
    def threshold(self, task: Task) -> float: ...
    def check_claims(self, graphs: GraphSet) -> None: ...


@dataclass(frozen=True)
class Request:
    """What a user asks for, of every image."""

    cut: Cut
    features: bool = False

    def graphs(self, run: Predicts, given: GraphSet, task: UserTask, **options: Any) -> Iterator[PredictedGraph]:
        """One after another, with the options of `Run.predictions`. What can be refused beforehand is refused now."""
        if task == "claims":
            self.require_suits_claims()
            run.check_claims(given)
            task = "predcls"
            rule = _Rule(PROBABLE, detected=False, has_claims=True)
        else:
            rule = _Rule(run.threshold(task) if self.cut.threshold is None else self.cut.threshold, task == "sgdet")
        stream = run.predictions(given, task=task, features=self.features, probabilities=True, **options)
        return (graph for prediction in stream for graph in self._graphs_of(prediction, rule))

    def require_suits_claims(self) -> None:
        if self != Request(Cut()):
            raise InputError(
                "every claim is returned as it came, so top, threshold, unconstrained and features do not apply"
            )

    def _graphs_of(self, prediction: Prediction, rule: _Rule) -> Iterator[PredictedGraph]:
        ranked = prediction.judged_claims() if rule.has_claims else self.cut(prediction)
        if self.features:
            ranked = prediction.with_features(ranked)
        for row in range(len(ranked)):
            graph = PredictedGraph.from_dict(ranked[row].to_dict())
            graph._rule = rule
            yield graph
