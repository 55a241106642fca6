"""Running a TOML recipe: its plan of jobs, and the jobs in order.

Every setting, reference and existing file is checked before the first job. What is finished is skipped, so
running again resumes.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tfdialog.errors import InputError, full_disk_explained
from tfdialog.kinds import part_of
from tfdialog.pipeline.cluster import Cluster
from tfdialog.pipeline.training import check_step, run_pipeline
from tfdialog.progress import say
from tfdialog.reports.page import Table
from tfdialog.runs.artifacts import Store
from tfdialog.runs.recipe import (
    SOURCE_SETTINGS,
    SOURCES,
    AnnotateStep,
    Job,
    Recipe,
    Step,
    TrainStep,
    convert_table,
    map_sources,
    read_recipe,
)
from tfdialog.runs.storage import locked
from tfdialog.settings.parsing import flatten, has_setting, resolve
from tfdialog.summary import Results, best_job, check_summary, summarize
from tfdialog.tagger.annotator import annotator, check_annotation


def run_recipe(path: Path, out: Path, changes: Mapping[str, str], only: Sequence[str] = ()) -> list[Table]:
    """Runs every job of the recipe at `path` into a folder below `out`, and returns the summary's tables."""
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
        results: dict[Job, dict[str, Any]] = {}
        for number, job in enumerate(jobs, 1):
            say(f"[{number}/{len(jobs)}] {job.folder}")
            step = map_sources(_with_choices(job, results), lambda _, source: str(made.get(source, source)))
            if isinstance(step, AnnotateStep):
                made[f"@{job.name}"] = annotator(Store(out / job.folder), step).corpus
                continue
            other_stores = [*out.glob("*/artifacts"), *out.glob("*/*/artifacts")]
            outcome = run_pipeline(step, out / job.folder, other_stores)
            assert outcome, "only the workers of a cluster have no outcome"
            made[f"@{job.name}"] = out / job.folder
            results[job] = flatten(outcome.version.report["settings"]) | flatten(outcome.version.report)
        return summarize(results, recipe.tables, recipe.title or path.stem, out)


def _with_choices(job: Job, results: Results) -> Step:
    """The job's step, with the values that earlier steps found best."""
    if isinstance(job.step, AnnotateStep):
        return job.step
    chosen = {key: best_job(rivals, results).point[key] for key, rivals in job.choices.items()}
    for key, value in chosen.items():
        say(f"{key} is {value}, as step {job.choices[key][0].name} chose")
    return msgspec.structs.replace(job.step, settings=job.step.settings | chosen)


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
                made = list(_expand_grid(name, step, shared, general, own, jobs))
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
    for table in recipe.tables:
        check_summary(table, jobs)
    if unknown := set(only) - set(recipe.steps):
        raise InputError(f"There is no step {min(unknown)!r}. The steps are: {', '.join(recipe.steps)}.")
    needed = set(only or recipe.steps)
    for job in reversed(jobs):
        if job.name in needed:
            needed.update(source[1:] for _, source in _references(job.step))
            needed.update(rivals[0].name for rivals in job.choices.values())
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
    name: str,
    step: TrainStep,
    shared: dict[str, Any],
    general: dict[str, str],
    own: dict[str, str],
    earlier: list[Job],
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
    if step.maximize and (not grid or step.maximize.removeprefix("-").startswith("test.")):
        raise InputError("`maximize` needs a grid to choose from, and a figure that is not of the test data.")
    grid = {key: [flags[key]] if key in flags else values for key, values in grid.items()}
    # An experiment must publish each of its runs, even one that is worse than what its folder held before.
    experiment = {"bless.compare": False} if grid or step.variants else {}
    for variant, chosen in (step.variants or {"": {}}).items():
        for values in itertools.product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            settings = experiment | shared | flatten(step.settings) | flatten(chosen) | point | flags
            choices = {
                key: rivals
                for key, value in settings.items()
                if (rivals := _rivals(key, value, variant, earlier))
            }
            settings |= {key: rivals[0].point[key] for key, rivals in choices.items()}
            resolve(defaults, settings)
            single = msgspec.structs.replace(step, settings=settings, variants={}, grid={}, maximize="")
            yield Job(name, single, variant, point, step.maximize, choices)


def _rivals(key: str, value: Any, variant: str, earlier: list[Job]) -> list[Job]:
    """If a setting's value is `@name`, the jobs among which that step chooses it for this variant."""
    jobs = [job for job in earlier if value == f"@{job.name}"]
    if not jobs or SOURCE_SETTINGS.fullmatch(key):
        return []
    if not jobs[0].maximize or key not in jobs[0].point:
        raise InputError(f"To choose {key}, {value} needs it in its grid, and a figure to `maximize`.")
    if not (jobs := [job for job in jobs if job.variant in ("", variant)]):
        raise InputError(f"{value} chooses {key} for each of its variants, and {variant!r} is none of them.")
    return jobs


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
