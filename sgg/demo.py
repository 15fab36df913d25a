"""The demo: the starter on a photo, then the default model on a few rendered scenes. It downloads no data."""

from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from matplotlib.cbook import get_sample_data

from graphs import GraphSet, TripletCounts, load_dataset
from graphs.drawing.figures import draw_graph, write_picture
from graphs.images.reading import read_image
from graphs.rendered import render_dataset
from graphs.support.console import note, print_table, results
from graphs.support.files import require_empty_folder
from perturb import make_perturbation
from perturb.corruptions import MIXED, NAMES, Corruption
from sgg.evaluation.report import score_title
from sgg.runs.run import Run, load
from sgg.settings.choices import Task
from sgg.settings.settings import Settings
from sgg.training.train import train

PHOTO = "grace_hopper.jpg"  # in the public domain; matplotlib ships it
CLASSES = ("officer", "cap", "spectacles", "uniform", "necktie", "flag", "guitar")
PREDICATES = ("wearing", "holding", "in front of", "behind")
TASKS: dict[str, Task] = {"PredCls": "predcls", "SGCls": "sgcls", "SGDet": "sgdet"}
PAPERS = {"augment": "graphn", "norm": "nrm", "lee": True}
PICTURED = 30  # training scenes that keep their picture
DRAWINGS = 3


def run_demo(
    out: Path | None,
    *,
    seed: int = 0,
    force: bool = False,
    images: int = 200,
    settings: Settings | None = None,
    starter: Path | str = "starter",
) -> None:
    """Predict, render, train, compare and draw, in `out` or else the first free one of runs/demo, runs/demo-2, ..."""
    if out:
        require_empty_folder(out, force=force)
    run = load(starter)
    out = out or _new_folder()
    _describe_photo(run, out / "drawings")

    note(f"Rendering {images} cartoon scenes into {out / 'data'}")
    dataset = load_dataset(render_dataset(out / "data", images=images, seed=seed))
    training, corruption = dataset.in_split("train"), Corruption(MIXED, seed=seed)
    few, others = GraphSet.concatenate([training[:PICTURED], dataset.in_split("val")]), training[PICTURED:]
    more = GraphSet.concatenate([few, replace(others, image_path=[""] * len(others))])
    changes = {"seed": seed, "judge_steps": 0}  # the demo compares recall, which needs no judge
    default = (settings or Settings()).updated(changes)
    inherited = (settings or run.description.handed_down).updated(changes)
    run = run.with_names(dataset.vocabulary.objects, dataset.vocabulary.predicates)
    note("Scoring the starter on the test scenes, clean and corrupted")
    recalls = {"starter": _recalls(run, dataset, corruption)}
    for name, graphs, chosen, start_from in (
        ("baseline", few, default, None),
        ("full", few, default.updated(PAPERS), None),
        ("tuned", few, inherited, starter),
        ("graphs", more, inherited, starter),
    ):
        note(f"Training {out / name}")
        train(graphs, out / name, chosen, start_from=start_from, force=force)
        recalls[name] = _recalls(run := load(out / name), dataset, corruption)
    _draw(run, dataset, out / "drawings", corruption)

    rows = [
        [f"{title} R@20", scores["relations"], *(column[title]["R@20"] for column in recalls.values())]
        for title, scores in recalls["starter"].items()
    ]
    print_table(["rendered test scenes", "relations", *recalls], rows, title=score_title("standard"))
    results.print(
        "\nstarter   not trained on these scenes, only given their names\n"
        f"baseline  the default model, trained on {PICTURED} scenes\n"
        "full      baseline + both papers: GraphN, GAN, NRM and LEE\n"
        "tuned     baseline, but --from starter\n"
        f"graphs    tuned + {len(others)} graphs without their pictures\n\n"
        "Zero-shot relations are in no rendered training graph; the starter's own data may have them.\n"
        f"A corrupted scene has one of the {len(NAMES)} corruptions, at its worst.\n"
        "The data is rendered, and this is one seed on a few images: it shows how the product works,\n"
        f"not what it scores on photos. docs/results.md has those figures. The drawings are in {out / 'drawings'}.",
        soft_wrap=True,
    )


def _new_folder() -> Path:
    """Making the folder takes its name, so two demos that start together get different ones."""
    Path("runs").mkdir(exist_ok=True)
    folder = Path("runs", "demo")
    for number in count(2):
        with suppress(FileExistsError):
            folder.mkdir()
            break
        folder = Path("runs", f"demo-{number}")
    return folder


def _describe_photo(run: Run, folder: Path) -> None:
    graph = run.predict(get_sample_data(PHOTO, asfileobj=False), classes=CLASSES, predicates=PREDICATES)
    graph.draw(folder / "photo.png")
    results.print(
        f"The starter on a bare photo, {PHOTO}, with a user's names\n"
        f"classes: {', '.join(CLASSES)}\npredicates: {', '.join(PREDICATES)}\n\n"
        f"{graph.sure().to_text()}\n",
        soft_wrap=True,
    )


def _recalls(run: Run, dataset: GraphSet, corruption: Corruption) -> dict[str, Any]:
    """The scores for each row of the table. Every run has the same zero-shot relations."""
    rows, counts = dict[str, Any](), TripletCounts.of(dataset.in_split("train", "val"))
    for title, task in TASKS.items():
        scores = run.evaluate(dataset, task=task, counts=counts)
        rows |= {title: scores["all"], f"{title} zero-shot": scores["zero_shot"]}
    return rows | {"SGDet corrupted": run.evaluate(dataset, task="sgdet", corruption=corruption)["all"]}


def _draw(run: Run, dataset: GraphSet, folder: Path, corruption: Corruption) -> None:
    """Test scenes from their boxes, and bare, both clean and corrupted; and training scenes as GraphN changes them."""
    dataset = dataset.in_vocabulary(run.vocabulary)
    test, training = (dataset.in_split(split) for split in ("test", "train"))
    for truth in test[:DRAWINGS]:
        name, picture = truth.image_id, read_image(truth.image_path)
        boxed = run.predict(truth.image_path, boxes=truth.boxes)
        draw_graph(boxed, folder / f"predicted-{name}.png", counts=run.counts(), truth=truth, top=truth.num_edges)
        pictures = {name: picture, f"{name}, {corruption.of_image(name).name}": corruption(picture, name)}
        drawings = (replace(run.predict(image).drawing(), title=title) for title, image in pictures.items())
        write_picture(drawings, folder / f"sure-{name}.png")
    graphn = make_perturbation("graphn", dataset, vectors=run.vectors_of(run.vocabulary.objects), seed=corruption.seed)
    for graph in graphn.apply(training[:DRAWINGS]):
        path = folder / f"perturbed-{graph.image_id}.png"
        draw_graph(graph, path, counts=run.counts(), test_counts=TripletCounts.of(test))
