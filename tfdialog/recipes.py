"""Running a TOML recipe: its plan of jobs, the jobs in order, and the summary of their results.

Every setting, reference and existing file is checked before the first job. What is finished is skipped, so
running again resumes.
"""

import dataclasses
import itertools
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tfdialog.errors import InputError, full_disk_explained
from tfdialog.kinds import part_of
from tfdialog.pipeline.cluster import Cluster
from tfdialog.pipeline.training import check_step, run_pipeline
from tfdialog.progress import say
from tfdialog.reports.page import Chapter, Plot, Table, Text, shown, write_page
from tfdialog.runs.artifacts import Store
from tfdialog.runs.recipe import (
    SOURCES,
    AnnotateStep,
    Axes,
    Recipe,
    Step,
    Summary,
    TrainStep,
    convert_table,
    map_sources,
    read_recipe,
)
from tfdialog.runs.storage import locked, write_json
from tfdialog.settings.parsing import flatten, has_setting, resolve
from tfdialog.tagger.annotator import annotator, check_annotation

Row = dict[str, Any]
"""A row of summary.json: the runs that differ only in their seed, with each metric's mean and spread."""


@dataclasses.dataclass(frozen=True)
class Job:
    """One run, or one annotation. `point` is its place in the step's grid."""

    name: str
    step: Step
    variant: str = ""
    point: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def folder(self) -> Path:
        """Where it goes, below the recipe's output folder."""
        parts = [self.variant, *(f"{key}={_value_name(value)}" for key, value in self.point.items())]
        return Path(self.name, re.sub(r"[^\w.,=+-]|^\.", "_", ",".join(filter(None, parts))))


def _value_name(value: Any) -> str:
    if isinstance(value, list):
        return "+".join(map(_value_name, value)) or "none"
    return str(value).lower() if isinstance(value, bool) else str(value)


def run_recipe(path: Path, out: Path, changes: Mapping[str, str], only: Sequence[str] = ()) -> Table:
    """Runs every job of the recipe at `path` into a folder below `out`, and returns the summary."""
    recipe = read_recipe(path)
    jobs = plan(recipe, changes, only)
    if Cluster.current().is_shared:
        raise InputError("TF_CONFIG names several workers. They run `tfdialog train`; a recipe runs on one.")
    if (out / "run.json").exists():
        raise InputError(f"{out} is the run of one model. A recipe needs a folder of its own.")
    with full_disk_explained(out), locked(out):
        for job in {job.name: job for job in reversed(jobs)}.values():
            _check_early(job, out)
        made: dict[str, Path] = {}
        results = []
        for number, job in enumerate(jobs, 1):
            say(f"[{number}/{len(jobs)}] {job.folder}")
            step = map_sources(job.step, lambda _, source: str(made.get(source, source)))
            if isinstance(step, AnnotateStep):
                made[f"@{job.name}"] = annotator(Store(out / job.folder), step).corpus
                continue
            other_stores = [*out.glob("*/artifacts"), *out.glob("*/*/artifacts")]
            outcome = run_pipeline(step, out / job.folder, other_stores)
            assert outcome, "only the workers of a cluster have no outcome"
            made[f"@{job.name}"] = out / job.folder
            results.append((job, outcome.version.report))
        return summarize(results, recipe.summary, recipe.title or path.stem, out)


def _check_early(job: Job, out: Path) -> None:
    """Reads all data that exists already, so that a fault in the last step does not wait for the first."""
    step = job.step
    if isinstance(step, AnnotateStep):
        check_annotation(step)
    elif not any(getattr(step, field).startswith("@") for field in SOURCES):
        check_step(step, out / job.folder)


def plan(recipe: Recipe, changes: Mapping[str, str], only: Sequence[str] = ()) -> list[Job]:
    """The recipe's jobs in order. If `only` names steps, just those and the steps that they use.

    Each key of `changes` is `STEP.KEY` for one step, or `KEY` for all steps that have it.
    """
    general = {key: value for key, value in changes.items() if key.partition(".")[0] not in recipe.steps}
    sources = {key: general.pop(key) for key in SOURCES if key in general}
    shared = flatten(recipe.settings)
    kinds = [
        part_of(step.train, "settings")() for step in recipe.steps.values() if isinstance(step, TrainStep)
    ]
    for key, value in (shared | general).items():
        if not any(has_setting(kind, key) for kind in kinds):
            if kinds:
                resolve(kinds[-1], {key: value})  # raises, with the nearest names
            raise InputError(f"No step has the setting {key!r}.")
    jobs: list[Job] = []
    for name, step in recipe.steps.items():
        # A source that is given for all steps never replaces the result of an earlier step.
        own = {key: v for key, v in sources.items() if hasattr(step, key) and getattr(step, key)[:1] != "@"}
        own |= {key.partition(".")[2]: v for key, v in changes.items() if key.partition(".")[0] == name}
        try:
            if isinstance(step, AnnotateStep):
                made = [Job(name, convert_table(msgspec.to_builtins(step) | own, AnnotateStep, "--set"))]
            else:
                step = msgspec.structs.replace(step, **{key: own.pop(key) for key in SOURCES if key in own})
                made = list(_expand_grid(name, step, shared, general, own))
            for field, source in (pair for job in made for pair in _references(job.step)):
                _check_reference(field, source, jobs)
        except InputError as error:
            raise InputError(f"Step {name}: {error}") from None
        jobs += made
    folders = [str(job.folder).casefold() for job in jobs]
    if twice := next((folder for folder in folders if folders.count(folder) > 1), None):
        raise InputError(
            f"Two runs would share the folder {twice}. Rename a step or variant, or mend the grid."
        )
    if unknown := set(recipe.summary.steps) - {job.name for job in jobs if isinstance(job.step, TrainStep)}:
        raise InputError(
            f"summary.steps names {', '.join(sorted(unknown))}, but no such step trains a model."
        )
    if unknown := set(only) - set(recipe.steps):
        raise InputError(f"There is no step {min(unknown)!r}. The steps are: {', '.join(recipe.steps)}.")
    needed = set(only or recipe.steps)
    for job in reversed(jobs):
        if job.name in needed:
            needed.update(source[1:] for _, source in _references(job.step))
    return [job for job in jobs if job.name in needed]


def _references(step: Step) -> list[tuple[str, str]]:
    """Each `@name` by which `step` uses an earlier step, with the field that holds it."""
    found = []

    def collect(field: str, source: str) -> str:
        found.append((field, source))
        return source

    map_sources(step, collect)
    return [(field, source) for field, source in found if source.startswith("@")]


def _expand_grid(
    name: str, step: TrainStep, shared: dict[str, Any], general: dict[str, str], own: dict[str, str]
) -> Iterator[Job]:
    """A job for each variant at each point of the grid. `general` and `own` come from `--set`, and win."""
    defaults = part_of(step.train, "settings")()
    shared, general = (
        {key: value for key, value in table.items() if has_setting(defaults, key)}
        for table in (shared, general)
    )
    flags = general | own
    grid = flatten(step.grid)
    for key, values in grid.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"grid.{key} must be a list of values, not {values!r}.")
    grid = {key: [flags[key]] if key in flags else values for key, values in grid.items()}
    # An experiment must publish each of its runs, even one that is worse than what its folder held before.
    experiment = {"bless.compare": False} if grid or step.variants else {}
    for variant, chosen in (step.variants or {"": {}}).items():
        for values in itertools.product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            settings = experiment | shared | flatten(step.settings) | flatten(chosen) | point | flags
            resolve(defaults, settings)
            single = msgspec.structs.replace(step, settings=settings, variants={}, grid={})
            yield Job(name, single, variant, point)


def _check_reference(field: str, source: str, earlier: list[Job]) -> None:
    """Refuses an `@name` unless it stands for one earlier job that makes what `field` needs."""
    found = [job.step for job in earlier if job.name == source[1:]]
    if not found:
        raise InputError(f"{source} is not the name of an earlier step.")
    if len(found) > 1:
        raise InputError(f"{source} makes {len(found)} runs, so it cannot stand for one.")
    wants_tagger = field in ("annotate", "answers.taggers")
    if wants_tagger and getattr(found[0], "train", "") != "tagger":
        raise InputError(f"{source} does not train a tagger.")
    wants_run = wants_tagger or field in ("init_from", "teacher")
    if field in ("vectors", "encoder", "replies") or wants_run != isinstance(found[0], TrainStep):
        raise InputError(f"What {source} makes cannot be used as `{field}`.")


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
    note = "Each figure is the mean over seeds, ± the sample standard deviation where there are several."
    plots = [_plot(rows, wanted.plot)] if wanted.plot else []
    write_json(out / "summary.json", {"title": title, "rows": rows})
    write_page(out / "summary.html", title, [Chapter("Results", [Text(note), table, *plots])])
    return table


def _rows(results: Sequence[tuple[Job, Mapping[str, Any]]], names: Sequence[str]) -> list[Row]:
    groups = defaultdict(list)
    for job, report in results:
        point = tuple((key, _value_name(v)) for key, v in job.point.items() if not key.endswith("seed"))
        groups[job.name, job.variant, point].append((job, flatten(report["settings"]) | flatten(report)))
    rows = []
    for (step, variant, point), runs in groups.items():
        metrics = {}
        for name in names:
            if values := [found[name] for _, found in runs if isinstance(found.get(name), int | float)]:
                deviation = statistics.stdev(values) if len(values) > 1 else None
                metrics[name] = {"mean": statistics.fmean(values), "sd": deviation, "values": values}
        folders = [job.folder.as_posix() for job, _ in runs]
        rows.append(Row(step=step, variant=variant, grid=dict(point), runs=folders, metrics=metrics))
    return rows


def _table(rows: Sequence[Row], names: Sequence[str]) -> Table:
    axes, cells = list(dict.fromkeys(key for row in rows for key in row["grid"])), []
    for row in rows:
        figures = {
            name: shown(found["mean"]) + ("" if found["sd"] is None else f" ± {found['sd']:.2g}")
            for name, found in row["metrics"].items()
        }
        cells.append([_label(row), *map(row["grid"].get, axes), len(row["runs"]), *map(figures.get, names)])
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
