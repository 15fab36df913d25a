"""A whole drawing: the title, the photo, the graph and the legend."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import networkx as nx
from PIL import Image

from graphs.core.scene_graph import SceneGraph, counted
from graphs.core.triplets import TripletCounts
from graphs.drawing.canvas import MUTED, Canvas, Text, new_canvas, shortened
from graphs.drawing.layout import Rect, Size, lay_out
from graphs.drawing.looks import (
    GREY,
    Chip,
    has_plausibility,
    object_chip,
    object_chips,
    relation_arrow,
    stresses_zero_shots,
)
from graphs.drawing.marks import VERDICT_WORDS, edges_in_order, is_predicted, marked_network
from graphs.drawing.photo import draw_photo
from graphs.errors import InputError
from graphs.support.files import atomic

DEFAULT_TOP = 10
MAX_OBJECTS, MAX_RELATIONS = 150, 150
FEW_OBJECTS = 12  # a prediction with more shows only those that its relations need
MARGIN = 18


@dataclass(frozen=True)
class Drawing:
    """What is shown of one graph."""

    network: nx.MultiDiGraph  # its nodes are numbered from 0, and an edge's score is its triplet's
    title: str
    summary: str
    photo: Image.Image | None = None  # if it is no file

    @classmethod
    def of(
        cls,
        graph: SceneGraph,
        *,
        counts: TripletCounts | None = None,
        test_counts: TripletCounts | None = None,
        truth: SceneGraph | None = None,
        top: int | None = None,
        title: str | None = None,
    ) -> "Drawing":
        top = DEFAULT_TOP if top is None else top
        graph = graph.without_false_relations()
        truth = None if truth is None else truth.without_false_relations()
        marked = marked_network(graph, counts=counts, test_counts=test_counts, truth=truth, top=top)
        is_guess = is_predicted(graph) or truth is not None
        network = _legible_part(marked, only_related=is_guess and len(marked) > FEW_OBJECTS and marked.size() > 0)
        for subject, target, relation in network.edges(data=True):
            if relation["score"] is not None:
                ends = (network.nodes[node]["score"] for node in (subject, target))
                relation["score"] *= math.prod(score for score in ends if score is not None)

        objects = sum(verdict != "missed" for _, verdict in network.nodes(data="verdict"))
        parts = [_amount(objects, graph.num_nodes, "object")]
        if is_guess and top < graph.num_edges:
            parts.append(f"the best {top:,} of {graph.num_edges:,} relations")
        else:
            parts.append(_amount(graph.num_edges, graph.num_edges, "relation"))
        if network.size() < marked.size():
            parts.append(f"{marked.size() - network.size():,} not drawn")
        if truth is not None:
            missed = Counter(verdict for *_, verdict in marked.edges(data="verdict"))["missed"]
            parts.append(f"{truth.num_edges - missed:,} of {truth.num_edges:,} true relations found")
        return cls(network, graph.image_id if title is None else title, " · ".join(parts), graph.photo)


def draw_graph(
    graph: SceneGraph,
    path: Path | str,
    *,
    counts: TripletCounts | None = None,
    test_counts: TripletCounts | None = None,
    truth: SceneGraph | None = None,
    top: int | None = None,
    title: str | None = None,
) -> None:
    """Draw the photo with its boxes beside the graph, into a .png or .svg file. Without a photo, the boxes alone.

    Args:
        counts: Training counts, to write on the edges and to stress zero-shot relations.
        test_counts: The test split's triplets. They tell which unseen triplets of a perturbed graph are zero-shot hits.
        truth: The true graph, to mark edges as right, not annotated or missed.
        top: How many of a prediction's best relations to show: 10 by default.
        title: By default, the image's id.
    """
    drawing = Drawing.of(graph, counts=counts, test_counts=test_counts, truth=truth, top=top, title=title)
    write_picture([drawing], Path(path))


def write_picture(drawings: Iterable[Drawing], path: Path) -> None:
    kind = path.suffix.lower().removeprefix(".")
    if kind not in ("png", "svg"):
        raise InputError(f"{path}: a drawing's name must end in .png or .svg")
    with atomic(path) as scratch:
        scratch.write_bytes(picture(drawings, kind))


def picture(drawings: Iterable[Drawing], kind: str, *, titled: bool = True) -> bytes:
    """The drawings, one below another, as the content of a "png" or "svg" file."""
    with new_canvas(kind) as canvas:
        width, height = 0.0, 0.0
        for drawing in drawings:
            with canvas.moved(MARGIN, height + MARGIN):
                title_width, title_height = _draw_title(canvas, drawing) if titled else (0, 0)
                with canvas.moved(0, title_height):
                    body_width, body_height = _draw_body(canvas, drawing.network, drawing.photo)
            width, height = max(width, title_width, body_width), height + title_height + body_height + 2 * MARGIN
        return canvas.encoded((width + 2 * MARGIN, height))


def _draw_title(canvas: Canvas, drawing: Drawing) -> Size:
    title, summary = Text(shortened(drawing.title, 100), 14, bold=True), Text(drawing.summary, 10, MUTED)
    canvas.text(title, 0, 6)
    canvas.text(summary, 0, 25)
    return max(title.width, summary.width), 42


def _draw_body(canvas: Canvas, network: nx.MultiDiGraph, photo: Image.Image | None) -> Size:
    chips, edges = object_chips(network), edges_in_order(network)
    stress = stresses_zero_shots(network)
    arrows = [relation_arrow(relation, stress=stress) for *_, relation in edges]
    photo_width, photo_height = draw_photo(canvas, network, chips, photo)
    layout = lay_out(
        [chip.size for chip in chips],
        [arrow.label.size for arrow in arrows],
        [edge[:2] for edge in edges],
        photo_height,
    )
    left, (graph_width, graph_height) = photo_width + 1.5 * MARGIN, layout.size
    with canvas.moved(left, max(0, photo_height - graph_height) / 2):
        for (label, end), points in layout.lines.items():
            arrows[label - len(chips)].draw_line(canvas, points, head=end == 1)
        for item, chip in enumerate(chips + [arrow.label for arrow in arrows]):
            chip.draw(canvas, layout.rects[item])

    # The legend goes below the photo; where the graph is taller, it has the photo's width alone.
    width = left + graph_width
    with canvas.moved(0, photo_height):
        legend = _draw_legend(canvas, list(_legend(network)), photo_width if graph_height > photo_height else width)
    return max(width, legend[0]), max(graph_height, photo_height + legend[1])


def _legend(network: nx.MultiDiGraph) -> Iterator[tuple[Chip | None, str]]:
    """The meaning of each mark that occurs. No sample holds a predicate or a score, which would read as a relation."""
    relations = [relation for *_, relation in network.edges(data=True)]

    def sample(predicate: str, **marks: object) -> Chip:
        return relation_arrow({"predicate": predicate} | marks).label

    if any(original for _, original in network.nodes(data="original")):
        yield object_chip("new", {"original": "old"}, GREY), "perturbed object"
    if any(has_plausibility(item) for _, item in network.nodes(data=True)):
        yield None, "a → b is its plausibility before and after."
    verdicts = {str(relation.get("verdict")) for relation in relations}
    for verdict, meaning in (
        ("right", "in the truth"),
        ("wrong", "may still be true"),
        ("missed", "dashed: true, not found"),
    ):
        if verdict in verdicts:
            yield sample(VERDICT_WORDS[verdict], verdict=verdict), meaning
    if any(relation["score"] is not None for relation in relations):
        yield None, "Numbers are scores, from 0 to 1."
    if any("zero_shot" in relation for relation in relations):
        yield None, "n× is the triplet's count in training."
    if stresses_zero_shots(network):
        yield sample("zero-shot", zero_shot=True), "real, but unseen in training"


def _draw_legend(canvas: Canvas, entries: Sequence[tuple[Chip | None, str]], room: float) -> Size:
    x, y, widest = 0.0, 22.0, 0.0
    for chip, words in entries:
        meaning, (width, height) = Text(words, 9, MUTED), chip.size if chip else (0, 0)
        indent = width + 5 if chip else 0
        if x and x + indent + meaning.width > room:
            x, y = 0, y + 23
        if chip:
            chip.draw(canvas, Rect(x, y - height / 2, width, height))
        canvas.text(meaning, x + indent, y)
        widest = max(widest, x + indent + meaning.width)
        x += indent + meaning.width + 16
    return widest, y + 8 if entries else 0


def _legible_part(network: nx.MultiDiGraph, *, only_related: bool) -> nx.MultiDiGraph:
    """The first relations and their objects, then other objects while there is room."""
    edges, nodes = [], set[int]()
    for edge in edges_in_order(network)[:MAX_RELATIONS]:
        if len(nodes.union(edge[:2])) <= MAX_OBJECTS:
            edges.append(edge)
            nodes.update(edge[:2])
    if not only_related:
        nodes.update([node for node in network if node not in nodes][: MAX_OBJECTS - len(nodes)])
    number = {node: index for index, node in enumerate(sorted(nodes))}
    part = nx.MultiDiGraph()
    part.graph.update(network.graph)
    part.add_nodes_from((index, network.nodes[node]) for node, index in number.items())
    part.add_edges_from((number[subject], number[target], relation) for subject, target, relation in edges)
    return part


def _amount(shown: int, total: int, noun: str) -> str:
    whole = counted(total, noun)
    return whole if shown == total else f"{shown:,} of {whole}"
