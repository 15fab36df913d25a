"""Fidelity as tables, the t-SNE plot of Figure 7, and real maps beside fake ones."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from generator.fidelity import BOX_SOURCES, MEASURES
from graphs.drawing.plots import COLOURS, png_of, principal_colours
from graphs.images.reading import read_image
from graphs.support.files import atomic, write_text
from sgg.studies.fidelity import KINDS, Fidelity, capped_mean
from sgg.studies.page import Section, write_page

FILES = JSON, PAGE, TSNE_PICTURE, MAPS_PICTURE = "fidelity.json", "report.html", "tsne.png", "maps.png"
MOST_POINTS, IMAGES_DRAWN = 1000, 4


def tables(results: dict[str, Any]) -> Iterator[Section]:
    for kind in KINDS:
        rows = []
        for name, scores in results[kind].items():
            values = *scores.values(), capped_mean(scores)
            rows.append([name.replace("_", " "), *(_fixed(value, 2) for value in values)])
        header = [f"up to {results['samples'][kind]} each", *MEASURES, "capped mean"]
        yield Section(f"{kind.capitalize()} features", "", header, rows)
    if boxes := results.get("boxes"):
        columns = [(subset, key) for key in ("frechet", "iou") for subset in boxes]
        rows = [
            [
                source.replace("_", " "),
                *(_fixed((boxes[at][source] or {}).get(key), 1 if key == "iou" else 3) for at, key in columns),
            ]
            for source in BOX_SOURCES
        ]
        names = [f"{'IoU ≥ 0.5, %' if key == 'iou' else 'Fréchet'}: {at.replace('_', '-')}" for at, key in columns]
        yield Section("Boxes", "", ["box", *names], rows)


def write_report(folder: Path, study: Fidelity, results: dict[str, Any]) -> None:
    write_text(folder / JSON, json.dumps(results, indent=1, allow_nan=False) + "\n")
    pictures = {TSNE_PICTURE: _tsne(study), MAPS_PICTURE: _maps(study)}
    for name, picture in pictures.items():
        with atomic(folder / name) as scratch:
            scratch.write_bytes(picture)
    summary = (
        "Each set of features is compared with real ones of other held-out images. “Fake” is the generator's, and "
        "“pasted” the bank's patches in their boxes, with no generator. Good fakes score like the real rows. A density "
        "far above 1 with a low recall means that they are too alike, so the capped mean counts density up to 1."
    )
    sections = [
        *tables(results),
        Section("Node features by t-SNE", "The commonest classes, in one embedding.", picture=pictures[TSNE_PICTURE]),
        Section("Real and fake maps", "Colours follow the real map's main directions.", picture=pictures[MAPS_PICTURE]),
    ]
    write_page(folder / PAGE, "Fidelity", summary, sections)


def _fixed(value: float | None, decimals: int) -> str | None:
    return None if value is None else f"{value:.{decimals}f}"


def _tsne(study: Fidelity) -> bytes:
    graphs = study.compared["test"]
    classes = torch.bincount(graphs.y).argsort(descending=True, stable=True)[
        : min(len(COLOURS), len(graphs.y.unique()))
    ]
    rows = torch.isin(graphs.y, classes).nonzero()[:MOST_POINTS, 0]
    features = torch.cat([study.features[f"{source}_test"]["node"][rows] for source in ("real", "fake")])
    embedding = TSNE(perplexity=min(30, len(features) / 3), init="random", random_state=study.seed)
    points = torch.from_numpy(embedding.fit_transform(features.numpy()))
    figure = Figure(figsize=(10, 5), layout="constrained")
    for axes, title, half in zip(
        figure.subplots(1, 2, sharex=True, sharey=True), ("real", "fake"), points.chunk(2), strict=True
    ):
        for label, colour, marker in zip(classes, COLOURS, "os^DvP*", strict=False):
            axes.scatter(*half[graphs.y[rows] == label].T, s=16, color=colour, marker=marker, alpha=0.8, linewidths=0)
        axes.set(title=title, xticks=[], yticks=[])
    names = [f"{graphs.vocabulary.objects[label]:.20}" for label in classes]
    figure.legend(figure.axes[0].collections, names, loc="outside lower center", ncols=len(names), frameon=False)
    return png_of(figure)


def _maps(study: Fidelity) -> bytes:
    graphs = study.compared["test"]
    graphs = graphs.select(range(min(IMAGES_DRAWN, len(graphs))))
    scene = study.scene(graphs)
    with torch.random.fork_rng():
        torch.manual_seed(study.seed)
        maps = torch.stack([study.maps(graphs, scene, source) for source in ("real", "fake", "fake", "pasted")], dim=1)
    figure = Figure(figsize=(10, 2 * len(graphs) + 0.3), layout="constrained")
    grid = figure.subplots(len(graphs), 5, squeeze=False)
    for line, path, versions in zip(grid, graphs.image_path, maps, strict=True):
        for axes, picture in zip(
            line, [read_image(path).resize((256, 256)), *principal_colours(versions)], strict=True
        ):
            axes.imshow(picture)
            axes.set_axis_off()
    for axes, title in zip(grid[0], ("image", "real", "fake", "fake, drawn again", "pasted"), strict=True):
        axes.set_title(title, fontsize=10)
    return png_of(figure)
