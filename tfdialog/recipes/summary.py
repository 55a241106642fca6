"""The table of a recipe's results: mean and spread over seeds."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfdialog.kinds import part_of
from tfdialog.progress import say
from tfdialog.recipes.planning import Job, value_name
from tfdialog.reports.blocks import Chapter, Plot, Table, Text
from tfdialog.reports.page import shown, write_page
from tfdialog.runs.recipe import Axes, Summary
from tfdialog.runs.storage import write_json
from tfdialog.settings.parsing import flatten

Row = dict[str, Any]


def summarize(
    results: Sequence[tuple[Job, Mapping[str, Any]]], wanted: Summary, title: str, out: Path
) -> Table:
    """Writes summary.json and summary.html from each job's report, and returns the table."""
    results = [(job, report) for job, report in results if job.name in (wanted.steps or [job.name])]
    names = wanted.metrics or tuple(
        dict.fromkeys(
            f"{split}.{part_of(report['kind'], 'kind').headline_metric}"
            for _, report in results
            for split in ("validation", "test")
            if split in report
        )
    )
    plotted = (wanted.plot.x, wanted.plot.y) if wanted.plot else ()
    rows = _rows(results, [*names, *plotted])
    for name in dict.fromkeys([*names, *plotted]):
        if not any(name in row["metrics"] for row in rows):
            say(f"warning: no run's report.json has a number at {name}")
    table = _table(rows, names)
    note = Text(
        "Each figure is the mean over seeds, ± the sample standard deviation where there are several."
    )
    plots = [_plot(rows, wanted.plot)] if wanted.plot else []
    write_json(out / "summary.json", {"title": title, "rows": rows})
    write_page(out / "summary.html", title, [Chapter("Results", [note, table, *plots])])
    return table


def _rows(results: Sequence[tuple[Job, Mapping[str, Any]]], names: Sequence[str]) -> list[Row]:
    groups = defaultdict(list)
    for job, report in results:
        point = tuple(
            (key, value_name(value)) for key, value in job.point.items() if not key.endswith("seed")
        )
        groups[job.name, job.variant, point].append((job, flatten(report["settings"]) | flatten(report)))
    return [
        {
            "step": step,
            "variant": variant,
            "grid": dict(point),
            "runs": [job.folder.as_posix() for job, _ in runs],
            "metrics": {
                name: {
                    "mean": statistics.fmean(values),
                    "sd": statistics.stdev(values) if len(values) > 1 else None,
                    "values": values,
                }
                for name in names
                if (values := [found[name] for _, found in runs if isinstance(found.get(name), int | float)])
            },
        }
        for (step, variant, point), runs in groups.items()
    ]


def _table(rows: Sequence[Row], names: Sequence[str]) -> Table:
    def figure(spread: Mapping[str, Any] | None) -> str | None:
        if spread is None:
            return None
        return shown(spread["mean"]) + ("" if spread["sd"] is None else f" ± {spread['sd']:.2g}")

    axes = list(dict.fromkeys(key for row in rows for key in row["grid"]))
    cells = [
        [
            _label(row),
            *map(row["grid"].get, axes),
            len(row["runs"]),
            *(figure(row["metrics"].get(n)) for n in names),
        ]
        for row in rows
    ]
    return Table(["step", *axes, "runs", *names], cells)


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
