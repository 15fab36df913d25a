"""Robustness as tables, Robo-SGG's Figures 4 and 5, and files."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from graphs.drawing.plots import COLOURS, png_of, principal_colours
from graphs.support.files import write_text
from graphs.support.outputs import write_csv
from perturb.corruptions import GROUPS, MIXED
from sgg.data.inputs import Inputs
from sgg.evaluation.report import score_title
from sgg.features.photos import photos_of
from sgg.settings.choices import TASK_TITLES
from sgg.studies.bootstrap import Difference
from sgg.studies.page import Section, write_page
from sgg.studies.robustness import COMPARED, Robustness

FILES = JSON, CSV, PAGE = "robustness.json", "robustness.csv", "report.html"
SHOWN = COMPARED[:2]
MOST_NORMS_DRAWN = 4

Results = dict[str, Any]


def main_tables(results: Results, keys: tuple[str, ...] = SHOWN) -> Iterator[Section]:
    """Robo-SGG's Table 1, and beside SGDet what the detections cover."""
    runs = results["runs"]
    for task in runs[0]["clean"]:
        for key in keys:
            rows = [[run["run"], *_kept(run, task, key), *_gain(run, task, key)] for run in runs]
            header = ["run", "clean", "corrupted", "kept, %", "gain, %", "in points [95%]"][: 6 if len(runs) > 1 else 4]
            yield Section(score_title("standard", task, key), "", header, [row[: len(header)] for row in rows])
    if "sgdet" in runs[0]["clean"]:
        parts = [(images, part) for images in ("clean", "corrupted") for part in ("boxes", "pairs")]
        rows = [[run["run"], *(run[images]["sgdet"]["coverage"][part] for images, part in parts)] for run in runs]
        yield Section("What the detections cover, %", "", ["run", *map(" ".join, parts)], rows)


def write_report(folder: Path, study: Robustness, results: Results) -> None:
    write_text(folder / JSON, json.dumps(results, indent=1, allow_nan=False) + "\n")
    keys = [key for key in next(iter(results["runs"][0]["clean"].values())) if key != "coverage"]
    rows = [
        [run["run"], name, severity, task, *(scores[key] for key in keys)]
        for run in results["runs"]
        for name, by_severity in (
            {"clean": {"": run["clean"]}, "mean": {"": run["corrupted"]}} | run["by_corruption"]
        ).items()
        for severity, by_task in by_severity.items()
        for task, scores in by_task.items()
    ]
    write_csv(folder / CSV, ["run", "corruption", "severity", "task", *keys], rows)

    severities = ", ".join(map(str, sorted({item.severity for item in study.plan.averaged})))
    named = (
        "mixed"
        if any(item.name == MIXED for item in study.plan.averaged)
        else len({item.name for item in study.plan.averaged})
    )
    summary = (
        f"Recall in percent, with the graph constraint, on {len(study.trials.truth):,} images. “Corrupted” is the mean "
        f"over {named} corruptions at severity {severities}. A gain is in "
        "that mean, over the first run. Its interval is a paired bootstrap over images, which leaves out the luck of "
        "training: `experiment` also draws seeds. "
    ) + " ".join(f"{run['run']}: {run['upper_bound']}" for run in results["runs"] if "upper_bound" in run)
    sections = [*main_tables(results, COMPARED), *_by_corruption(results), *_curves(results), _feature_maps(study)]
    write_page(folder / PAGE, "Robustness", summary, sections)


def _kept(run: Results, task: str, key: str) -> list[float | None]:
    clean, corrupted = run["clean"][task][key], run["corrupted"][task][key]
    return [clean, corrupted, 100 * corrupted / clean if clean else None]


def _gain(run: Results, task: str, key: str) -> list[str | None]:
    if run["gain"] is None:
        return [None, None]
    gain = run["gain"][task][key]
    relative = None if gain["relative"] is None else f"{gain['relative']:+.1f}"
    return [relative, str(Difference(gain["points"], *gain["interval"]))]


def _by_corruption(results: Results) -> Iterator[Section]:
    runs = results["runs"]
    groups = {"clean": [run["clean"] for run in runs]} | {
        group: [run["by_group"][group] for run in runs] for group in runs[0]["by_group"]
    }
    singles = {
        f"{item['name']}, {item['severity']}": [
            run["by_corruption"][item["name"]][str(item["severity"])] for run in runs
        ]
        for item in results["averaged"]
    }
    for title, table in (("group", groups), ("corruption", singles)):
        for task in runs[0]["clean"]:
            header = [title, *(f"{run['run']} {key}" for key in SHOWN for run in runs)]
            rows = [[name, *(entry[task][key] for key in SHOWN for entry in row)] for name, row in table.items()]
            yield Section(score_title("standard", task, f"by {title}"), "", header, rows)


def _curves(results: Results) -> Iterator[Section]:
    runs = results["runs"]
    panels = [(task, key) for task in runs[0]["clean"] for key in SHOWN]
    for name in (name for name, severities in runs[0]["by_corruption"].items() if len(severities) > 1):
        figure = Figure(figsize=(2.9 * len(panels), 3.3 + 0.2 * (len(runs) // 2)), layout="constrained")
        for axes, (task, key) in zip(figure.subplots(1, len(panels)), panels, strict=True):
            for number, run in enumerate(runs):
                points = {0: run["clean"]} | {int(level): at for level, at in run["by_corruption"][name].items()}
                style = {"color": COLOURS[number % len(COLOURS)], "marker": "os^Dv"[number % 5]}
                axes.plot([*points], [at[task][key] for at in points.values()], **style)
            axes.set(title=f"{TASK_TITLES[task]} {key}", xlabel="severity (0 is clean)", xticks=[*points])
            axes.set_ylim(0, 1.08 * axes.get_ylim()[1])  # from 0, or noise would look like an effect
            axes.grid(axis="y", alpha=0.25)
        names = [run["run"] for run in runs]
        figure.legend(figure.axes[0].lines, names, loc="outside upper center", ncols=2, frameon=False)
        yield Section(f"{name} by severity", picture=png_of(figure))


@torch.no_grad()
def _feature_maps(study: Robustness) -> Section:
    truth = study.trials.truth
    graph = truth.select([int(truth.edge_ptr.diff().argmax())])
    groups = ([item for item in study.plan.averaged if item.group == group] for group in (*GROUPS, MIXED))
    corruptions = [None, *(max(members, key=lambda item: item.severity) for members in groups if members)]
    photos = [photos_of(graph, corruption)[0] for corruption in corruptions]
    rows: dict[str, Any] = {"image": [photo.read().resize((256, 256)) for photo in photos]}
    distinct = {(run.predictor.source.encoder.backbone.key, run.settings.norm): run for _, run in study.runs}
    for run in [*distinct.values()][:MOST_NORMS_DRAWN]:
        source, copies = run.predictor.source, graph.select([0] * len(photos))
        framing, maps = source.encoder.backbone.framing, source(photos).maps
        boxes = Inputs.of(copies, framing.extent(copies.image_size), labels=copies.y).with_maps(maps, maps[:, :0])
        name = f"{Path(run.settings.backbone).name} at {framing.side}"
        rows[f"{name}\nbefore the norm"] = principal_colours(maps)
        if run.settings.norm != "none":
            normed = run.predictor.network.norm(maps, boxes.unit_boxes, boxes.ptr, boxes.map_extent)
            rows[f"{name}\nafter {run.settings.norm}"] = principal_colours(normed)
    figure = Figure(figsize=(1.9 * len(photos) + 0.6, 1.9 * len(rows) + 0.3), layout="constrained")
    grid = figure.subplots(len(rows), len(photos), squeeze=False)
    for line, (title, pictures) in zip(grid, rows.items(), strict=True):
        line[0].set_ylabel(title, fontsize=9)
        for axes, picture in zip(line, pictures, strict=True):
            axes.imshow(picture)
            axes.set(xticks=[], yticks=[], frame_on=False)
    for axes, corruption in zip(grid[0], corruptions, strict=True):
        axes.set_title(corruption.name if corruption else "clean", fontsize=10)
    text = (
        "Each row takes its colours from the three main directions of its clean map, so a map that withstands a "
        "corruption keeps its colours. The norm is given the true boxes."
    )
    return Section("Feature maps before and after the norm", text, picture=png_of(figure))
