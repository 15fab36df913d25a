"""The demo: both papers on a rendered dataset, with nothing to download but two small pretrained models."""

from itertools import count
from pathlib import Path

import torch

from graphs import GraphSet, TripletCounts, load_dataset
from graphs.drawing import draw_graph
from graphs.rendered import render_dataset
from graphs.support.console import note, print_table, results
from graphs.support.files import require_empty_folder
from perturb import make_perturbation
from sgg.evaluation.report import score_title
from sgg.runs.run import Run, load
from sgg.settings.choices import DETR
from sgg.settings.settings import Settings
from sgg.training.train import train

SETTINGS = {"backbone": "facebook/dinov2-small", "detector": DETR, "image_side": 224, "model": "motifs"}
VARIANTS = {
    "baseline": {"augment": "none", "norm": "none", "lee": False},
    "full": {"augment": "graphn", "norm": "nrm", "lee": True},
}
DRAWINGS = 4


def run_demo(
    out: Path | None, *, seed: int = 0, force: bool = False, images: int = 300, settings: Settings | None = None
) -> None:
    """Render, train, compare and draw, in `out` or else in the first free one of runs/demo, runs/demo-2, ..."""
    names = (Path("runs", "demo" if number == 1 else f"demo-{number}") for number in count(1))
    out = out or next(path for path in names if not path.exists())
    require_empty_folder(out, force=force)
    settings = settings or Settings().updated(SETTINGS)
    note(f"Rendering {images} cartoon scenes into {out / 'data'}")
    dataset = load_dataset(render_dataset(out / "data", images=images, seed=seed))

    runs = {}
    for name, changes in VARIANTS.items():
        note(f"Training {out / name}")
        train(dataset, out / name, settings.updated({**changes, "seed": seed}), force=force)
        runs[name] = load(out / name)
    _print_recalls(runs, dataset)
    _draw(runs["full"], dataset, out / "drawings", seed)
    results.print(
        "\nfull = baseline + GraphN + GAN + NRM + LEE. The data is rendered, and this is one seed on a few images:\n"
        "it shows that the pipeline works, not what it gains on photos. docs/results.md has those figures.\n"
        f"Predicted and perturbed graphs are drawn in {out / 'drawings'}.",
        soft_wrap=True,
    )


def _print_recalls(runs: dict[str, Run], dataset: GraphSet) -> None:
    rows = []
    for task, title in (("predcls", "PredCls"), ("sgcls", "SGCls")):
        scores = [run.evaluate(dataset, task=task) for run in runs.values()]  # type: ignore[arg-type]
        for subset, key in (("all", "R@20"), ("all", "mR@20"), ("zero_shot", "R@20")):
            measure = f"{title} {'zero-shot ' if subset == 'zero_shot' else ''}{key}"
            rows.append([measure, scores[0][subset]["relations"], *(score[subset][key] for score in scores)])
    print_table(["rendered test scenes", "relations", *runs], rows, title=score_title("standard"))


def _draw(run: Run, dataset: GraphSet, folder: Path, seed: int) -> None:
    """The first test scenes as predicted from their boxes, and the first training scenes as GraphN changes them."""
    dataset = dataset.in_vocabulary(run.vocabulary)
    test, training = (dataset.in_split(split) for split in ("test", "train"))
    shown = test.select(torch.arange(len(test))[:DRAWINGS])
    predicted = GraphSet.concatenate(list(run.predict_graphs(shown, task="sgcls")))
    for graph, truth in zip(predicted, shown, strict=True):
        path = folder / f"predicted-{graph.image_id}.png"
        draw_graph(graph, path, counts=run.counts(), truth=truth, top=truth.num_edges)
    graphn = make_perturbation("graphn", dataset, vectors=run.knowledge.vectors, seed=seed)
    for graph in graphn.apply(training.select(torch.arange(len(training))[:DRAWINGS])):
        path = folder / f"perturbed-{graph.image_id}.png"
        draw_graph(graph, path, counts=run.counts(), test_counts=TripletCounts.of(test))
