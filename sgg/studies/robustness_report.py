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
from sgg.studies.robustness import COMPARED, DEGRADED_MARK, DEGRADED_NOTE, Robustness

FILES = JSON, CSV, PAGE = "robustness.json", "robustness.csv", "report.html"
SHOWN = COMPARED[:2]
MOST_NORMS_DRAWN = 4

Results = dict[str, Any]


def main_tables(results: Results, keys: tuple[str, ...] = SHOWN) -> Iterator[Section]:
    """Clean and corrupted recall, with the gains over the first run; and beside SGDet, what the detections cover."""
    runs = results["runs"]
    header = ["run", "clean", "corrupted", "kept, %"]
    if len(runs) > 1:
        header += ["gain, %", "in points [95%]"]
    for task in runs[0]["clean"]:
        for key in keys:
            rows = [[_name(run), *_kept(run, task, key), *_gain(run, task, key)] for run in runs]
            yield Section(score_title("standard", task, key), "", header, [row[: len(header)] for row in rows])
    if "sgdet" in runs[0]["clean"]:
        parts = [(images, part) for images in ("clean", "corrupted") for part in ("boxes", "pairs")]
        rows = [[_name(run), *(run[images]["sgdet"]["coverage"][part] for images, part in parts)] for run in runs]
        yield Section("What the detections cover, %", "", ["run", *map(" ".join, parts)], rows)


def write_report(folder: Path, study: Robustness, results: Results) -> None:
    write_text(folder / JSON, json.dumps(results, indent=1, allow_nan=False) + "\n")
    _write_table(folder / CSV, results)
    sections = [*main_tables(results, COMPARED), *_by_corruption(results), *_curves(results), _feature_maps(study)]
    write_page(folder / PAGE, "Robustness", _summary(study, results), sections)


def _write_table(path: Path, results: Results) -> None:
    """One row for each run, corruption, severity and task."""
    first_scores = next(iter(results["runs"][0]["clean"].values()))
    keys = [key for key in first_scores if key != "coverage"]
    rows = []
    for run in results["runs"]:
        conditions = {"clean": {"": run["clean"]}, "mean": {"": run["corrupted"]}, **run["by_corruption"]}
        for corruption, by_severity in conditions.items():
            for severity, by_task in by_severity.items():
                for task, scores in by_task.items():
                    figures = [scores[key] for key in keys]
                    rows.append([run["run"], corruption, severity, task, *figures, run["degraded_copies"]])
    write_csv(path, ["run", "corruption", "severity", "task", *keys, "degraded_copies"], rows)


def _summary(study: Robustness, results: Results) -> str:
    severities = ", ".join(map(str, sorted({item.severity for item in study.plan.averaged})))
    names = {item.name for item in study.plan.averaged}
    corruptions = MIXED if MIXED in names else len(names)
    sentences = [
        f"Recall in percent, with the graph constraint, on {len(study.trials.truth):,} images. “Corrupted” is the mean "
        f"over {corruptions} corruptions at severity {severities}. A gain is in that mean, over the first run. Its "
        "interval is a paired bootstrap over images, which leaves out the luck of training: `experiment` also draws "
        "seeds."
    ]
    sentences += [f"{run['run']}: {run['upper_bound']}" for run in results["runs"] if "upper_bound" in run]
    if any(run["degraded_copies"] for run in results["runs"]):
        sentences.append(DEGRADED_NOTE)
    return " ".join(sentences)


def _name(run: Results) -> str:
    return run["run"] + DEGRADED_MARK if run["degraded_copies"] else run["run"]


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
            header = [title, *(f"{_name(run)} {key}" for key in SHOWN for run in runs)]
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
        names = [_name(run) for run in runs]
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
    distinct = {(run.predictor.encoder.backbone.key, run.settings.norm): run for _, run in study.runs}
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
