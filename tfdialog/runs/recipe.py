"""Recipes: named steps in TOML, which may use each other's results."""

import dataclasses
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import tomli_w

from tfdialog.data.options import ReadOptions
from tfdialog.errors import InputError
from tfdialog.runs import migrate
from tfdialog.settings.base import Settings

T = TypeVar("T")

SOURCES = (
    "data",
    "validation",
    "test",
    "vectors",
    "init_from",
    "encoder",
    "unlabelled",
    "teacher",
    "replies",
)
"""A step's fields that name a file, a folder, a data set or, as `@name`, an earlier step."""

SOURCE_SETTINGS = re.compile(r"(answers\.taggers)\..+|(rl\.ratings)")


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class TrainStep(_Table, frozen=True):
    """One `tfdialog train`, or one for each variant and each point of the grid."""

    train: str
    data: str
    validation: str = ""
    test: str = ""
    vectors: str = ""
    init_from: str = ""
    reading: ReadOptions = ReadOptions()
    settings: dict[str, Any] = {}
    variants: dict[str, dict[str, Any]] = {}
    grid: dict[str, Any] = {}
    encoder: str = ""
    unlabelled: str = ""
    teacher: str = ""
    replies: str = ""
    maximize: str = ""
    """The figure by which the grid's best point is chosen for later steps. A leading minus negates it."""


class AnnotateStep(_Table, frozen=True):
    """One `tfdialog annotate`. `annotate` maps each new attribute's name to a tagger's run."""

    annotate: Annotated[dict[str, str], msgspec.Meta(min_length=1)]
    data: str
    reading: ReadOptions = ReadOptions()
    max_dialogs: Annotated[int, msgspec.Meta(ge=0)] = 0
    merge_speakers: bool = False


Step = TrainStep | AnnotateStep


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """One run, or one annotation. `point` is its place in the step's grid."""

    name: str
    step: Step
    variant: str = ""
    point: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    maximize: str = ""
    choices: Mapping[str, list["Job"]] = dataclasses.field(default_factory=dict)
    """For each setting that an earlier step chooses, the jobs to choose among. `step` holds the first's."""

    @property
    def folder(self) -> Path:
        """Where it goes, below the recipe's output folder."""
        parts = [self.variant, *(f"{key}={_value_name(value)}" for key, value in self.point.items())]
        return Path(self.name, re.sub(r"[^\w.,=+-]|^\.", "_", ",".join(filter(None, parts))))

    @property
    def seeds(self) -> dict[str, Any]:
        return {key: value for key, value in self.point.items() if key.endswith("seed")}

    @property
    def grid(self) -> dict[str, str]:
        """Its point without the seeds, as text."""
        return {key: _value_name(value) for key, value in self.point.items() if key not in self.seeds}

    @property
    def row(self) -> str:
        """The name of its row in a summary, such as `chat plain` or `chat rl.steps=100`."""
        return " ".join(filter(None, [self.name, self.variant, *map("=".join, self.grid.items())]))


def _value_name(value: Any) -> str:
    if isinstance(value, list):
        return "+".join(map(_value_name, value)) or "none"
    return str(value).lower() if isinstance(value, bool) else str(value)


class Axes(_Table, frozen=True):
    x: str
    y: str


class Summary(_Table, frozen=True):
    """One table: which runs it shows, and which entries of their report.json."""

    steps: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    plot: Axes | None = None
    title: str = ""
    published: dict[str, dict[str, Any]] = {}
    """A paper's figures, by row and metric."""
    differences: tuple[tuple[str, str], ...] = ()
    """Pairs of rows. The second is subtracted from the first."""


class Recipe(_Table, frozen=True):
    steps: Annotated[dict[str, Any], msgspec.Meta(min_length=1)]
    title: str = ""
    settings: dict[str, Any] = {}
    summary: Summary | tuple[Summary, ...] = Summary()

    @property
    def tables(self) -> tuple[Summary, ...]:
        return self.summary if isinstance(self.summary, tuple) else (self.summary,)


def read_recipe(path: Path, quiet: bool = False) -> Recipe:
    """A recipe with its steps as `Step`s, and the paths in them found from the recipe's own folder.

    Unless `quiet`, it warns of settings that an earlier release had.
    """
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None
    recipe = convert_table(migrate.recipe(table, quiet), Recipe, str(path))
    steps: dict[str, Step] = {}
    for name, fields in recipe.steps.items():
        place = f"{path}, step {name}"
        if not re.fullmatch(r"\w[\w-]*", name) or name in Settings.__struct_fields__:
            raise InputError(
                f"{place}: a step's name is made of letters, digits, - and _, and is none of "
                f"{', '.join(Settings.__struct_fields__)}."
            )
        if not isinstance(fields, dict) or ("train" in fields) == ("annotate" in fields):
            raise InputError(f"{place}: a step is a table with either `train` or `annotate`.")
        step: Step = (
            convert_table(fields, TrainStep, place)
            if "train" in fields
            else convert_table(fields, AnnotateStep, place)
        )
        steps[name] = map_sources(step, lambda _, source: _resolve_path(path, source))
    shared = _map_settings(recipe.settings, lambda _, source: _resolve_path(path, source))
    return msgspec.structs.replace(recipe, steps=steps, settings=shared)


def map_sources(step: Any, change: Callable[[str, str], str]) -> Any:
    """`step` with `change(field, source)` in the place of each source that it names."""
    changed: dict[str, Any] = {
        field: change(field, source) for field in SOURCES if (source := getattr(step, field, ""))
    }
    if isinstance(step, AnnotateStep):
        changed["annotate"] = {name: change("annotate", run) for name, run in step.annotate.items()}
    else:
        changed["settings"] = _map_settings(step.settings, change)
        changed["variants"] = {name: _map_settings(table, change) for name, table in step.variants.items()}
    return msgspec.structs.replace(step, **changed)


def _map_settings(
    table: Mapping[str, Any], change: Callable[[str, str], str], prefix: str = ""
) -> dict[str, Any]:
    changed = dict(table)
    for key, value in table.items():
        if isinstance(value, Mapping):
            changed[key] = _map_settings(value, change, f"{prefix}{key}.")
        elif value and isinstance(value, str) and (found := SOURCE_SETTINGS.fullmatch(prefix + key)):
            changed[key] = change(found[1] or found[2], value)
    return changed


def write_run_recipe(path: Path, step: TrainStep) -> None:
    """Writes a recipe of one step, which `tfdialog run` can repeat from any folder."""
    step = map_sources(
        step, lambda _, source: str(Path(source).resolve()) if Path(source).exists() else source
    )
    path.write_text(tomli_w.dumps({"steps": {step.train: msgspec.to_builtins(step)}}), "utf-8")


def read_run_recipe(path: Path) -> TrainStep:
    (step,) = read_recipe(path, quiet=True).steps.values()
    return migrate.stored_step(step)


def convert_table(table: Any, kind: type[T], place: str) -> T:
    try:
        return msgspec.convert(table, kind, strict=False)
    except msgspec.ValidationError as error:
        known = getattr(kind, "__struct_fields__", ())
        hint = (
            f" The fields are: {', '.join(known)}." if re.search("unknown field `[^`]*`$", str(error)) else ""
        )
        raise InputError(f"{place}: {str(error).replace('`$.', '`')}.{hint}") from None


def _resolve_path(recipe: Path, source: str) -> str:
    source = os.path.expanduser(os.path.expandvars(source))  # noqa: PTH111
    path = recipe.parent / source
    return str(path) if not source.startswith("@") and path.exists() else source
