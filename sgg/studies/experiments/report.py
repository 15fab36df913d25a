"""An experiment as tables, a chart and files."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean, stdev

from matplotlib.figure import Figure

from graphs.drawing.plots import COLOURS, png_of
from graphs.support.console import note
from graphs.support.outputs import write_csv
from perturb.oracle import UPPER_BOUND
from sgg.evaluation.report import score_title
from sgg.settings.choices import TASK_TITLES
from sgg.studies.experiments.file import Experiment
from sgg.studies.experiments.laboratory import Cell, Row
from sgg.studies.page import Section, write_markdown, write_page
from sgg.studies.robustness import DEGRADED_MARK, DEGRADED_NOTE

_PANELS_ACROSS = 4


def report_names(stem: str, experiment: Experiment, *, is_selection: bool) -> list[str]:
    """Of the Markdown, the CSV and the page. A selection of variants or seeds must not replace the whole report."""
    scored = f"{experiment.folds}-folds" if experiment.folds else experiment.split
    name = stem if scored == "test" else f"{stem}-{scored}"
    if is_selection:
        name += "-selected"
    return [f"{name}.{suffix}" for suffix in ("md", "csv", "html")]


def tables(experiment: Experiment, rows: dict[str, Row]) -> Iterator[Section]:
    keys = list(experiment.evaluations)
    cells = {name: [row.cells.get(key, Cell()) for key in keys] for name, row in rows.items()}
    means = [
        [_marked(name, row, experiment), len(experiment.variants[name].seeds), row.minutes, *map(_spread, cells[name])]
        for name, row in rows.items()
    ]
    text = "Mean ± standard deviation over seeds, in percent, and one run's minutes of training with the cache filled. "
    text += (
        "; ".join(f"“{key}” is {TASK_TITLES[at.task]} {at.measure}" for key, at in experiment.evaluations.items()) + "."
    )
    yield Section("Results", text, ["variant", "seeds", "minutes", *keys], means)
    differences = [
        [name, experiment.variants[name].baseline, *(cell.difference and str(cell.difference) for cell in line)]
        for name, line in cells.items()
        if any(cell.difference for cell in line)
    ]
    if differences:
        text = (
            "In points, with the 95% interval of a paired bootstrap over images and seeds. An interval that holds 0 "
            "does not tell the two apart. With one seed, it leaves out the luck of training. A variant with other "
            "seeds than its baseline is compared with the mean of all the baseline's."
        )
        yield Section("Difference from the baseline", text, ["variant", "baseline", *keys], differences)
    if detected := [column for column in range(len(keys)) if any(line[column].coverage for line in cells.values())]:
        covered = [[name, *(_coverage(line[column]) for column in detected)] for name, line in cells.items()]
        text = "The percentages of true boxes / of related pairs."
        yield Section("What the detections cover", text, ["variant", *(keys[column] for column in detected)], covered)


def print_experiment(experiment: Experiment, rows: dict[str, Row]) -> None:
    """One narrow table for each evaluation: a terminal has no room for all of them side by side."""
    for key, at in experiment.evaluations.items():
        title = (
            f"{key}: {at.measure}, in percent"
            if at.measure == "fidelity"
            else f"{key}: {score_title('standard', at.task, at.measure)}"
        )
        cells = {_marked(name, row, experiment): row.cells[key] for name, row in rows.items() if key in row.cells}
        lines = [[name, _spread(cell), cell.difference and str(cell.difference)] for name, cell in cells.items()]
        Section(title, "", ["variant", "mean", "from the baseline [95%]"], lines).print()
    if _has_degraded_mark(experiment, rows.values()):
        note(DEGRADED_NOTE)


def write_report(paths: Sequence[Path], experiment: Experiment, rows: dict[str, Row], *, scored: str) -> None:
    markdown, csv, page = paths
    _write_table(csv, experiment, rows)
    sentences = [f"On {scored}, in the standard protocol."]
    if any(row.is_upper_bound for row in rows.values()):
        sentences.append(UPPER_BOUND)
    if _has_degraded_mark(experiment, rows.values()):
        sentences.append(DEGRADED_NOTE)
    summary = " ".join(sentences)
    sections = list(tables(experiment, rows))
    write_markdown(markdown, experiment.title, summary, sections)
    write_page(page, experiment.title, summary, [*sections, *_chart(experiment, rows)])


def _write_table(path: Path, experiment: Experiment, rows: dict[str, Row]) -> None:
    """One line for each variant and evaluation."""
    lines = []
    for name, row in rows.items():
        for key, cell in row.cells.items():
            if not cell.values:
                continue
            values = list(cell.values.values())
            measured = [name, key, len(values), fmean(values), _deviation(cell)]
            compared = [experiment.variants[name].baseline, *(cell.difference or [None] * 3)]
            by_seed = " ".join(f"{value:.4f}" for value in values)
            lines.append([*measured, *compared, by_seed, row.saw_degraded_copies])
    header = ["variant", "evaluation", "seeds", "mean", "deviation", "baseline", "difference", "low", "high", "values"]
    write_csv(path, [*header, "degraded_copies"], lines)


def _marked(name: str, row: Row, experiment: Experiment) -> str:
    """A variant's name, with what a reader of its figures has to know."""
    if row.is_upper_bound:
        name += " (upper bound)"
    if _has_degraded_mark(experiment, [row]):
        name += DEGRADED_MARK
    if row.failure:
        name += " (diverged)"
    return name


def _has_degraded_mark(experiment: Experiment, rows: Iterable[Row]) -> bool:
    """Training on degraded copies is no advantage that needs a mark where only clean images are scored."""
    return experiment.corrupts_images and any(row.saw_degraded_copies for row in rows)


def _deviation(cell: Cell) -> float | None:
    return stdev(cell.values.values()) if len(cell.values) > 1 else None


def _spread(cell: Cell) -> str | None:
    if not cell.values:
        return None
    return f"{fmean(cell.values.values()):.1f}" + (f" ± {_deviation(cell):.1f}" if len(cell.values) > 1 else "")


def _coverage(cell: Cell) -> str | None:
    parts = ("boxes", "pairs") if cell.coverage else ()
    return " / ".join(f"{fmean(entry[part] for entry in cell.coverage):.1f}" for part in parts) or None


def _chart(experiment: Experiment, rows: dict[str, Row]) -> Iterator[Section]:
    compared = {name: row for name, row in rows.items() if any(cell.difference for cell in row.cells.values())}
    keys = [k for k in experiment.evaluations if any(r.cells.get(k, Cell()).difference for r in compared.values())]
    if not keys:
        return
    across, down = min(len(keys), _PANELS_ACROSS), -(-len(keys) // _PANELS_ACROSS)
    figure = Figure(figsize=(2 + 2.5 * across, down * (0.9 + 0.25 * len(compared))), layout="constrained")
    panels = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    for axes, key in zip(panels, keys, strict=False):
        axes.axvline(0, color=COLOURS[-1], linewidth=0.8)
        for position, row in enumerate(compared.values()):
            if difference := row.cells.get(key, Cell()).difference:
                axes.plot([difference.low, difference.high], [position] * 2, color=COLOURS[0])
                axes.plot(difference.value, position, "o", color=COLOURS[0])
        axes.set_title(key, fontsize=10)
    for axes in panels[len(keys) :]:
        axes.set_axis_off()
    panels[0].set_yticks(range(len(compared)), [f"{name:.40}" for name in compared])
    panels[0].set_ylim(len(compared) - 0.5, -0.5)
    yield Section("The differences and their intervals", picture=png_of(figure))
