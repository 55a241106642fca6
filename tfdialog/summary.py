"""The tables of a recipe: means over seeds, paired differences, and a paper's figures beside them."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfdialog.errors import InputError
from tfdialog.kinds import part_of
from tfdialog.progress import say
from tfdialog.reports.page import Chapter, Plot, Table, Text, shown, write_page
from tfdialog.runs.recipe import Axes, Job, Summary, TrainStep
from tfdialog.runs.storage import write_json
from tfdialog.settings.parsing import flatten

Results = Mapping[Job, Mapping[str, Any]]
"""Each finished job's settings and report, by dotted key."""

Row = dict[str, Any]
"""A row of summary.json: the runs that differ only in their seed, with each metric's mean and spread."""

_NOTE = "A figure is the mean over the seeds, ± half of its 95% t interval. Differences are paired by seed."


def check_summary(wanted: Summary, jobs: Sequence[Job]) -> None:
    """Refuses a table that names a step, a row or a metric which it cannot show."""
    trained = [job for job in jobs if isinstance(job.step, TrainStep)]
    if unknown := set(wanted.steps) - {job.name for job in trained}:
        raise InputError(
            f"summary.steps names {', '.join(sorted(unknown))}, but no such step trains a model."
        )
    groups = _groups(trained, wanted.steps)
    if unknown := set(wanted.published).union(*wanted.differences) - set(groups):
        raise InputError(f"The summary has no row {min(unknown)!r}. Its rows are: {'; '.join(groups)}.")
    for row, figures in wanted.published.items():
        for name, figure in flatten(figures).items():
            if name not in wanted.metrics or not isinstance(figure, int | float):
                raise InputError(f"summary.published: {name} of {row} must be a number, and among `metrics`.")
    for one, other in wanted.differences:
        if not _pairs(groups[one], groups[other]):
            raise InputError(f"summary.differences: {one} and {other} have no seed in common.")


def best_job(jobs: Sequence[Job], results: Results) -> Job:
    """A job of the first row that has the highest mean of what its step maximizes."""
    wanted = jobs[0].maximize
    name, sign = wanted.removeprefix("-"), -1 if wanted.startswith("-") else 1

    def score(runs: list[Job]) -> float:
        if not (values := _values(runs, results, name)):
            raise InputError(f"Step {runs[0].name} cannot maximize {name}: report.json has no such number.")
        return sign * statistics.fmean(values)

    return max(_groups(jobs).values(), key=score)[0]


def summarize(results: Results, wanted: Sequence[Summary], title: str, out: Path) -> list[Table]:
    """Writes summary.json and summary.html, and returns the tables. One without any run is left out."""
    stored, chapters = [], []
    for summary in wanted:
        if groups := _groups(results, summary.steps):
            record, blocks = _summarize_one(summary, groups, results)
            stored.append(record)
            chapters.append(Chapter(summary.title or "Results", blocks))
    rows = [row for record in stored for row in record["rows"]]
    write_json(out / "summary.json", {"title": title, "rows": rows, "tables": stored})
    write_page(out / "summary.html", title, chapters)
    return [block for chapter in chapters for block in chapter.blocks if isinstance(block, Table)]


def _summarize_one(
    wanted: Summary, groups: Mapping[str, list[Job]], results: Results
) -> tuple[dict[str, Any], list[Text | Table | Plot]]:
    """One table's entry in summary.json, and its blocks on the page."""
    names = wanted.metrics or _headline_metrics(results[runs[0]] for runs in groups.values())
    needed = list(dict.fromkeys([*names, *((wanted.plot.x, wanted.plot.y) if wanted.plot else ())]))
    rows = [
        Row(
            step=runs[0].name,
            variant=runs[0].variant,
            grid=runs[0].grid,
            runs=[job.folder.as_posix() for job in runs],
            metrics=_estimates({name: _values(runs, results, name) for name in needed}),
            published=flatten(wanted.published.get(row, {})),
        )
        for row, runs in groups.items()
    ]
    for name in needed:
        if not any(name in row["metrics"] for row in rows):
            say(f"warning: no run's report.json has a number at {name}")
    differences = [
        Row(rows=[one, other], **_difference(_pairs(groups[one], groups[other]), results, names))
        for one, other in wanted.differences
        if one in groups and other in groups
    ]
    axes = list(dict.fromkeys(key for row in rows for key in row["grid"]))
    cells = [
        [_label(row), *map(row["grid"].get, axes), len(row["runs"]), *(_cell(row, name) for name in names)]
        for row in rows
    ]
    blocks: list[Text | Table | Plot] = [
        Text(_NOTE),
        Table(["step", *axes, "runs", *names], cells, wanted.title),
    ]
    if differences:
        cells = [
            [" − ".join(row["rows"]), row["pairs"], *(_cell(row, name) for name in names)]
            for row in differences
        ]
        blocks.append(Table(["difference", "pairs", *names], cells))
    if wanted.plot:
        blocks.append(_plot(rows, wanted.plot))
    return {"title": wanted.title, "rows": rows, "differences": differences}, blocks


def _headline_metrics(reports: Iterable[Mapping[str, Any]]) -> list[str]:
    names = (
        (f"{split}.{part_of(report['kind'], 'kind').headline_metric}", report)
        for report in reports
        for split in ("validation", "test")
    )
    return list(dict.fromkeys(name for name, report in names if name in report))


def _groups(jobs: Iterable[Job], steps: Sequence[str] = ()) -> dict[str, list[Job]]:
    """The jobs of these steps, or of all, by the name of their row."""
    groups = defaultdict(list)
    for job in jobs:
        if job.name in (steps or [job.name]):
            groups[job.row].append(job)
    return dict(groups)


def _pairs(one: Sequence[Job], other: Sequence[Job]) -> list[tuple[Job, Job]]:
    """The runs with the same seeds. A row whose grid has no seed pairs with every run of the other."""
    return [(a, b) for a in one for b in other if a.seeds == b.seeds or not (a.seeds and b.seeds)]


def _difference(pairs: Sequence[tuple[Job, Job]], results: Results, names: Sequence[str]) -> Row:
    values = {name: [_values(pair, results, name) for pair in pairs] for name in names}
    gaps = {name: [two[0] - two[1] for two in found if len(two) == 2] for name, found in values.items()}
    return Row(pairs=len(pairs), metrics=_estimates(gaps))


def _values(jobs: Iterable[Job], results: Results, name: str) -> list[float]:
    return [results[job][name] for job in jobs if isinstance(results[job].get(name), int | float)]


def _estimates(samples: Mapping[str, list[float]]) -> dict[str, dict[str, Any]]:
    """Each sample's mean, its standard deviation, and the `margin` of the mean's 95% t interval."""
    from scipy.special import stdtrit  # slow to load, and every command imports this module

    found = {}
    for name, values in samples.items():
        if count := len(values):
            sd = statistics.stdev(values) if count > 1 else None
            margin = sd and float(stdtrit(count - 1, 0.975)) * sd / math.sqrt(count)
            found[name] = {"mean": statistics.fmean(values), "sd": sd, "margin": margin, "values": values}
    return found


def _cell(row: Row, name: str) -> str:
    found, published = row["metrics"].get(name, {}), row.get("published", {}).get(name)
    margin = "" if found.get("margin") is None else " ± " + shown(float(f"{found['margin']:.2g}"))
    return shown(found.get("mean")) + margin + ("" if published is None else f" (paper: {shown(published)})")


def _plot(rows: Sequence[Row], axes: Axes) -> Plot:
    """One line for each step and variant, along the grid's last axis."""
    series = defaultdict(list)
    for row in rows:
        if {axes.x, axes.y} <= row["metrics"].keys():
            along = axes.x if axes.x in row["grid"] else next(reversed(row["grid"]), "")
            name = ", ".join([_label(row), *(f"{k}={v}" for k, v in row["grid"].items() if k != along)])
            series[name].append((row["metrics"][axes.x]["mean"], row["metrics"][axes.y]["mean"]))
    return Plot({name: sorted(points) for name, points in series.items()}, axes.x, axes.y)


def _label(row: Row) -> str:
    return f"{row['step']} {row['variant']}".strip()
