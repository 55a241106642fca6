"""From a recipe and `--set` flags to the list of jobs, with every setting and reference checked."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tfdialog.errors import InputError
from tfdialog.kinds import part_of
from tfdialog.runs.recipe import SOURCES, AnnotateStep, Recipe, Step, TrainStep, convert_table, map_sources
from tfdialog.settings.parsing import flatten, has_setting, resolve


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
        parts = [self.variant, *(f"{key}={value_name(value)}" for key, value in self.point.items())]
        return Path(self.name, re.sub(r"[^\w.,=+-]|^\.", "_", ",".join(filter(None, parts))))


def value_name(value: Any) -> str:
    if isinstance(value, list):
        return "+".join(map(value_name, value)) or "none"
    return str(value).lower() if isinstance(value, bool) else str(value)


def plan(recipe: Recipe, changes: Mapping[str, str], only: Sequence[str] = ()) -> list[Job]:
    """The recipe's jobs in order.

    Args:
        recipe: What to run.
        changes: Each key is `STEP.KEY` for one step, or `KEY` for all steps that have it.
        only: If given, just these steps and those that they use.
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
        own = {
            key.partition(".")[2]: value for key, value in changes.items() if key.partition(".")[0] == name
        }
        own = {key: value for key, value in sources.items() if _accepts_shared_source(step, key)} | own
        try:
            if isinstance(step, AnnotateStep):
                made = [Job(name, convert_table(msgspec.to_builtins(step) | own, AnnotateStep, "--set"))]
            else:
                step = msgspec.structs.replace(step, **{key: own.pop(key) for key in SOURCES if key in own})
                made = list(_expand_grid(name, step, shared, general, own))
            for job in made:
                map_sources(job.step, functools.partial(_check_reference, earlier=jobs))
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
            needed.update(_references(job.step))
    return [job for job in jobs if job.name in needed]


def _references(step: Step) -> list[str]:
    """The names of the earlier steps that `step` uses."""
    found = []

    def collect(_: str, source: str) -> str:
        found.append(source)
        return source

    map_sources(step, collect)
    return [source[1:] for source in found if source.startswith("@")]


def _accepts_shared_source(step: Step, field: str) -> bool:
    """Whether a source given for all steps applies to this one. It never replaces an earlier step."""
    return hasattr(step, field) and not getattr(step, field).startswith("@")


def _expand_grid(
    name: str, step: TrainStep, shared: dict[str, Any], general: dict[str, str], own: dict[str, str]
) -> Iterator[Job]:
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
            yield Job(
                name, msgspec.structs.replace(step, settings=settings, variants={}, grid={}), variant, point
            )


def _check_reference(field: str, source: str, earlier: list[Job]) -> str:
    if not source.startswith("@"):
        return source
    found = [job.step for job in earlier if job.name == source[1:]]
    if not found:
        raise InputError(f"{source} is not the name of an earlier step.")
    if len(found) > 1:
        raise InputError(f"{source} makes {len(found)} runs, so it cannot stand for one.")
    wants_tagger = field in ("annotate", "answers.taggers")
    if wants_tagger and getattr(found[0], "train", "") != "tagger":
        raise InputError(f"{source} does not train a tagger.")
    if field in ("vectors", "encoder", "replies") or (
        wants_tagger or field in ("init_from", "teacher")
    ) != isinstance(found[0], TrainStep):
        raise InputError(f"What {source} makes cannot be used as `{field}`.")
    return source
