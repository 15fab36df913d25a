"""Choosing graphs for `inspect`, and writing them, or what `find` found, as a picture, a page or GraphML."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from graphs.core.graph_set import GraphSet
from graphs.core.record_form import BEFORE
from graphs.core.scene_graph import score_text
from graphs.core.triplets import TripletCounts
from graphs.core.vocabulary import UNLABELLED
from graphs.datasets.counts import seen_counts
from graphs.datasets.graphml import write_graphml
from graphs.datasets.loading import dataset_files, load_dataset, read_dataset
from graphs.datasets.search import Match, Pattern
from graphs.datasets.splits import with_splits
from graphs.drawing.figures import Drawing, picture, write_picture
from graphs.drawing.looks import change_text, object_names
from graphs.drawing.marks import VERDICT_WORDS, edges_in_order, is_predicted, marked_network
from graphs.drawing.pages import render_page
from graphs.errors import InputError, nearest_names
from graphs.images.reading import with_image_sizes
from graphs.support.console import note, progress, some
from graphs.support.files import refuse_inputs, write_text
from graphs.support.outputs import claimed

# For each kind of file: how many graphs it shows by default, and at most.
LIMITS = {".png": (1, 20), ".svg": (1, 20), ".html": (20, 500), ".graphml": (None, 20_000)}
MAX_GRAPHML_ROWS = 250_000  # objects and relations; networkx holds the whole document in memory


def inspect_graphs(
    data: Path,
    out: Path,
    *,
    ids: Sequence[str] = (),
    truth: Path | None = None,
    split: str | None = None,
    limit: int | None = None,
    top: int | None = None,
    counts: Path | None = None,
    images: Path | None = None,
    force: bool = False,
) -> None:
    """Write graphs of `data` to `out`, whose suffix gives the kind of file. docs/inspection.md has the options."""
    kind = out.suffix.lower()
    if kind not in LIMITS:
        raise InputError(f"{out}: the name must end in one of {', '.join(LIMITS)}")
    inputs = [file for path in (data, truth, counts) if path for file in dataset_files(path)]
    with claimed([out], command="inspect", force=force, inputs=inputs):
        graphs = read_dataset(data, images=images)
        true = read_dataset(truth, images=images).require_labels() if truth else None
        refuse_inputs([out], graphs.image_path + (true.image_path if true else []))

        known = _completed(graphs, true) if true else graphs
        candidates = with_splits(known).require_split(split) if split else known
        chosen = _with_ids(candidates, ids) if ids else _first(candidates, limit or LIMITS[kind][0])
        _refuse_too_many(chosen, out)
        if counts:
            reference = load_dataset(counts).require_labels()
            reference.require_split("train")
        else:
            reference = true or graphs
        marks = _marks(chosen, true, reference)

        shown = zip(progress(chosen, "Inspecting"), marks, strict=True)
        if kind == ".graphml":
            write_graphml((marked_network(graph, top=top, **mark) for graph, mark in shown), out)
        else:
            _check_images(chosen)
            drawings = (Drawing.of(graph, top=top, **mark) for graph, mark in shown)
            if kind == ".html":
                against = f", marked against {truth.resolve().name}" if truth else ""
                write_text(
                    out,
                    _page(drawings, data, f"{len(chosen):,} of {len(graphs):,} graphs{against}.", marked=bool(truth)),
                )
            else:
                write_picture(drawings, out)
    others = "; --id, --split and --limit choose others" if len(chosen) < len(candidates) and not ids else ""
    note(f"wrote {len(chosen):,} of {len(graphs):,} graphs to {out}{others}")


def write_matches(
    shown: Sequence[tuple[Match, GraphSet]], patterns: Sequence[Pattern], out: Path, *, data: Path, summary: str
) -> None:
    """The page of `find`: each match with its `evidence`."""
    if shown:
        _check_images(GraphSet.concatenate([graph for _, graph in shown]))
    drawings = (
        replace(Drawing.of(graph.without_columns()[0], top=len(patterns)), summary=f"score {score_text(match.score)}")
        for match, graph in progress(shown, "Drawing")
    )
    slots = (slot for pattern in patterns for slot in zip(pattern.words, pattern.names, strict=True))
    meanings = [f"“{word}” matches {', '.join(names)}." for word, names in slots if names and names != [word]]
    write_text(out, _page(drawings, data, " ".join([f"{summary}.", *dict.fromkeys(meanings)])))


def _completed(graphs: GraphSet, true: GraphSet) -> GraphSet:
    """Predictions often leave out the image and the split, which the truth has."""

    def filled(own: list[str], theirs: list[str]) -> list[str]:
        by_id = dict(zip(true.image_id, theirs, strict=True))
        return [value or by_id.get(image_id, "") for image_id, value in zip(graphs.image_id, own, strict=True)]

    true_ids = set(true.image_id)
    matched = [index for index, image_id in enumerate(graphs.image_id) if image_id in true_ids]
    if not matched:
        raise InputError(f"{true.source} has none of the ids of {graphs.source}, such as {graphs.image_id[0]!r}")
    if len(matched) < len(graphs):
        lacking = [image_id for image_id in graphs.image_id if image_id not in true_ids]
        note(f"left out, as {true.source} lacks them: {some(lacking)}")
    paths, splits = filled(graphs.image_path, true.image_path), filled(graphs.split, true.split)
    return replace(graphs, image_path=paths, split=splits).select(matched)


def _with_ids(graphs: GraphSet, ids: Sequence[str]) -> GraphSet:
    index = {image_id: row for row, image_id in enumerate(graphs.image_id)}
    for image_id in ids:
        if image_id not in index:
            nearest = nearest_names(image_id, index)
            raise InputError(f"{graphs.source}: no graph to show has the id {image_id!r}; the nearest are {nearest}")
    return graphs.select([index[image_id] for image_id in dict.fromkeys(ids)])


def _first(graphs: GraphSet, limit: int | None) -> GraphSet:
    """The first graphs. A perturbed file also holds copied splits, so its scored and changed graphs go first."""
    if limit is None:
        return graphs
    is_copy = torch.ones(len(graphs), dtype=torch.bool)
    is_copy[graphs.node_graph[graphs.original != UNLABELLED]] = False
    is_scored = torch.zeros(len(graphs), dtype=torch.bool)
    is_scored[graphs.node_graph[graphs.object_columns.has_key(BEFORE, len(graphs.y))]] = True
    return graphs.select((is_copy.long() - is_scored.long()).argsort(stable=True)[:limit])


def _refuse_too_many(chosen: GraphSet, out: Path) -> None:
    kind, remedy = out.suffix.lower(), "choose fewer with --id, --split or --limit"
    if len(chosen) > LIMITS[kind][1]:
        raise InputError(
            f"{out}: a {kind} file holds at most {LIMITS[kind][1]:,} graphs, not {len(chosen):,}; {remedy}"
        )
    if kind == ".graphml" and (rows := len(chosen.y) + len(chosen.edge_type)) > MAX_GRAPHML_ROWS:
        raise InputError(f"{out}: {rows:,} objects and relations are over the limit of {MAX_GRAPHML_ROWS:,}; {remedy}")


def _check_images(graphs: GraphSet) -> None:
    """Refuse a photo that is unreadable or does not fit its boxes. One that is absent gets a note."""
    found = [Path(path).is_file() for path in graphs.image_path]
    with_image_sizes(graphs.select([index for index, is_there in enumerate(found) if is_there]))
    if absent := [image_id for image_id, is_there in zip(graphs.image_id, found, strict=True) if not is_there]:
        note(f"no photo for {some(absent)}, so the boxes are drawn alone; --images or --truth can supply photos")


def _marks(graphs: GraphSet, true: GraphSet | None, reference: GraphSet) -> Iterator[dict[str, Any]]:
    """For each graph, the arguments of `marked_network`: its truth, and the counts of `reference`."""
    counts, test_counts = {}, None
    if not is_predicted(reference) and (reference.y != UNLABELLED).all():
        # What a perturbation made up was not seen in training.
        real = reference.with_true_labels()
        counts = {split: seen_counts(real, split) for split in set(graphs.split)}
        test_counts = None if is_predicted(graphs) else TripletCounts.of(real.in_split("test"))
    row_of = {image_id: row for row, image_id in enumerate(true.image_id)} if true else {}
    for image_id, split in zip(graphs.image_id, graphs.split, strict=True):
        truth = true[row_of[image_id]] if true else None
        yield {"truth": truth, "counts": counts.get(split), "test_counts": test_counts}


def svg_address(drawing: Drawing) -> str:
    """The drawing as the `src` of a page that needs no other file."""
    return f"data:image/svg+xml;base64,{base64.b64encode(picture([drawing], 'svg', titled=False)).decode()}"


def _page(drawings: Iterable[Drawing], data: Path, summary: str, *, marked: bool = False) -> str:
    sections = [
        {
            "drawing": drawing,
            "svg": svg_address(drawing),
            "names": object_names(drawing.network),
            "edges": edges_in_order(drawing.network),
            "verdicts": VERDICT_WORDS,
        }
        for drawing in drawings
    ]
    return render_page(
        "graphs",
        "inspection.html",
        name=data.resolve().name,
        summary=summary,
        marked=marked,
        score_text=score_text,
        change_text=change_text,
        sections=sections,
    )
