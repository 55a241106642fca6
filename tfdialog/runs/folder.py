"""The folder of a run, and its published versions.

The highest folder in `serving/` alone says what is published, so one rename publishes and one withdraws.
"""

import contextlib
import dataclasses
import filecmp
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import msgspec

from tfdialog.data.atomic import commit, remove, staged
from tfdialog.data.options import ReadOptions
from tfdialog.errors import TRAIN_AGAIN, InputError
from tfdialog.kinds import part_of
from tfdialog.progress import say
from tfdialog.runs import migrate
from tfdialog.runs.artifacts import A, Artifact
from tfdialog.runs.recipe import TrainStep, read_run_recipe
from tfdialog.runs.storage import digest, find_damage, locked, read_checksums, read_json, write_json
from tfdialog.settings.base import Settings
from tfdialog.settings.parsing import restore

FORMAT = 8
"""Rises when a release writes runs that an earlier one would misread."""

_DRAFTS = (".partial-*", "artifacts/.partial-*", "versions/.partial-*")
_WITHDRAWN = "withdrawn"
_COPIED_TO_TOP = ("recipe.toml", "model.keras", "report.html", "report.json")


class _Header(msgspec.Struct):
    format: int
    kind: Any = ""


@dataclasses.dataclass(frozen=True)
class Version:
    """One published model of a run."""

    run: Path
    kind: str
    number: int

    @property
    def path(self) -> Path:
        return self.run / "versions" / str(self.number)

    @property
    def saved_model(self) -> Path:
        return self.run / "serving" / str(self.number)

    @property
    def model(self) -> Path:
        return self.file("model.keras")

    @property
    def digest(self) -> str:
        """The SHA-256 of the model, which stays the same when the run is moved."""
        return digest(self.model)

    @property
    def report(self) -> dict[str, Any]:
        return read_json(self.file("report.json"), dict[str, Any])

    @property
    def step(self) -> TrainStep:
        return read_run_recipe(self.file("recipe.toml"))

    @property
    def settings(self) -> Settings:
        return restore(part_of(self.kind, "settings")(), migrate.run_settings(self.kind, self.step.settings))

    def __str__(self) -> str:
        return f"version {self.number} of {self.run}"

    def reading(self, given: ReadOptions) -> ReadOptions:
        """`given`, with what it takes to read later data as this version's training data was read."""
        subjects = True
        with contextlib.suppress(InputError):  # a damaged report does not keep the model from answering
            subjects = migrate.learned_from_subjects(self.report)
        return given.recalling(self.step.reading, subjects)

    def artifact(self, kind: type[A], checked: bool = True) -> A:
        """One of the artifacts that the version was made from. If `checked`, it is there and undamaged."""
        path = self.run / "artifacts" / self.report["artifacts"][kind.step]["name"]
        if checked and not path.exists():
            raise InputError(f"Export needs {path}, which is gone. Use `tfdialog train` with these settings.")
        if checked and (damage := find_damage(path)):
            raise InputError(f"{damage}. The `tfdialog train` command that made it will make it again.")
        return kind(path)

    def file(self, name: str) -> Path:
        """The path of one of the version's files, after checking that it is undamaged."""
        if not (self.path / name).is_file():
            raise InputError(f"{self.run} is incomplete: {self.path / name} is missing. {TRAIN_AGAIN}")
        if damage := find_damage(self.path, name):
            raise InputError(f"{damage}. {TRAIN_AGAIN}")
        return self.path / name

    def is_made_from(self, artifact: Artifact) -> bool:
        """Asks the report, even a damaged one. If that cannot be read, the answer is no."""
        with contextlib.suppress(InputError, FileNotFoundError, KeyError):
            report = read_json(self.path / "report.json", dict[str, Any])
            return report["artifacts"][artifact.step]["name"] == artifact.name
        return False

    def repair(self) -> None:
        """Replaces each damaged file of which the run holds an undamaged copy."""
        with contextlib.suppress(InputError):  # damaged checksums cannot say which copy is right
            for name, checksum in read_checksums(self.path).items():
                if Path(name).name == name and (damage := checksum.mismatch(self.path / name)):
                    copies = (folder / name for folder in (self.run, *self.run.glob("artifacts/*")))
                    if intact := next((copy for copy in copies if not checksum.mismatch(copy)), None):
                        say(f"warning: {damage}. It is restored from {intact}.")
                        _copy(intact, self.path / name)


@dataclasses.dataclass(frozen=True)
class RunFolder:
    """A folder that holds the versions of one model. Nothing in it refers to its own place."""

    path: Path
    kind: str

    @classmethod
    def open(cls, path: str | os.PathLike[str], kind: str | None = None) -> Self:
        """An existing run, which must be of `kind` if that is given."""
        path = Path(path)
        if not (path / "run.json").is_file():
            cause = "it has no run.json" if path.exists() else "there is no such folder"
            raise InputError(f"{path} is not a run: {cause}. Give the --out folder of `tfdialog train`.")
        header = read_json(path / "run.json", _Header)
        if header.format > FORMAT:
            raise InputError(
                f"{path} was written by a newer tfdialog, in format {header.format}; this one reads up to "
                f"format {FORMAT}. Upgrade tfdialog."
            )
        if kind not in (None, header.kind):
            raise InputError(f"{path} is a run of kind {header.kind}, but kind {kind} is needed here.")
        return cls(path, header.kind)

    @classmethod
    @contextlib.contextmanager
    def claim(cls, path: Path, kind: str) -> Iterator[Self]:
        """Locks a run for writing, and starts it if need be. Bad input leaves no empty run behind."""
        if path.is_file():
            raise InputError(f"{path} is a file. A run needs a folder.")
        fresh, existed = not (path / "run.json").exists(), path.exists()
        if not fresh:
            cls.open(path, kind)
        elif any(not entry.name.startswith(".") for entry in path.glob("*")):
            raise InputError(f"{path} holds other files and is not a run. Choose a new or empty folder.")
        with locked(path):
            if not (path / "run.json").exists():
                cls(path, kind).mark_format()
            run = cls.open(path, kind)
            run.copy_published_to_top()  # the last command may have died just after publishing
            for pattern in _DRAFTS:
                for draft in path.glob(pattern):
                    remove(draft)
            try:
                yield run
            except InputError:
                if fresh and not any(run.artifacts.glob("*")):
                    for made in (run.artifacts, path / "run.json", path / ".lock") if existed else (path,):
                        remove(made)
                raise

    @property
    def artifacts(self) -> Path:
        return self.path / "artifacts"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def rejected(self) -> Path:
        return self.path / "rejected"

    @property
    def versions(self) -> list[Version]:
        """The versions in `serving/`, oldest first."""
        return [Version(self.path, self.kind, number) for number in _numbers(self.path / "serving")]

    def published(self) -> Version:
        if not (versions := self.versions):
            raise InputError(f"{self.path} has no published model yet. Run `tfdialog train` to its end.")
        return versions[-1]

    def version(self, number: int) -> Version:
        if (found := Version(self.path, self.kind, number)) not in self.versions:
            numbers = ", ".join(str(version.number) for version in self.versions) or "none"
            raise InputError(f"{self.path} has no version {number}. Its versions are: {numbers}.")
        return found

    def mark_format(self) -> None:
        """Says that the run holds what this release writes, so that an earlier one refuses it."""
        write_json(self.path / "run.json", _Header(FORMAT, self.kind))

    def next_version(self) -> Version:
        """A withdrawn version's number is not used again, since a server may still hold that model."""
        withdrawn = [int(mark.parent.name) for mark in self.path.glob(f"versions/*/{_WITHDRAWN}")]
        used = _numbers(self.path / "serving") + withdrawn
        return Version(self.path, self.kind, max(used, default=0) + 1)

    def copy_published_to_top(self) -> None:
        """Keeps copies of the published version's model, recipe and report at the top of the folder."""
        for version in self.versions[-1:]:
            version.repair()  # first, because the only undamaged copy may be the one at the top
            for name in _COPIED_TO_TOP:
                source, copy = version.path / name, self.path / name
                if source.exists() and not (copy.exists() and filecmp.cmp(source, copy, shallow=False)):
                    _copy(source, copy)

    def rollback(self) -> tuple[Version, Version]:
        """Withdraws the newest version. Returns it, and the one that is published now."""
        with locked(self.path):
            withdrawn = self.published()
            if len(self.versions) == 1:
                raise InputError(
                    f"{self.path} has only version {withdrawn.number}: there is none to go back to."
                )
            withdrawn.path.mkdir(parents=True, exist_ok=True)
            (withdrawn.path / _WITHDRAWN).touch()
            aside = self.path / ".withdrawn"
            remove(aside)
            commit(withdrawn.saved_model, aside)
            remove(aside)
            self.copy_published_to_top()
            return withdrawn, self.published()


def find_saved_model(path: str | os.PathLike[str]) -> Path:
    """A run's published SavedModel, the highest version in a TF Serving base folder, or `path` itself."""
    folder = Path(path)
    if (folder / "saved_model.pb").is_file():
        return folder
    bases = [] if (folder / "run.json").exists() else [folder, folder / "serving"]
    versions = [base / str(number) for base in bases for number in _numbers(base)]
    if saved := [version for version in versions if (version / "saved_model.pb").is_file()]:
        return saved[-1]
    return RunFolder.open(folder).published().saved_model


def reading_for(path: Path, reading: ReadOptions) -> ReadOptions:
    """`reading`, with the columns that training was told of if `path` is a run and not only an export."""
    if not (path / "run.json").exists():
        return reading
    version = RunFolder.open(path).published()
    return version.reading(reading) if (version.path / "recipe.toml").exists() else reading


def _copy(source: Path, target: Path) -> None:
    with staged(target) as draft:
        shutil.copyfile(source, draft)


def _numbers(folder: Path) -> list[int]:
    return sorted(int(entry.name) for entry in folder.glob("*") if entry.name.isdecimal() and entry.is_dir())
