"""The outputs of steps, each in a folder named by what it was made from."""

import contextlib
import dataclasses
import hashlib
import importlib.metadata
import shutil
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

import msgspec

from tfdialog.data.atomic import remove, staged
from tfdialog.data.dialog_files import DialogFile
from tfdialog.data.records import Dialog
from tfdialog.errors import RunFailure
from tfdialog.progress import say
from tfdialog.reports.page import Findings
from tfdialog.runs import storage as checksums
from tfdialog.runs.storage import link, read_json, write_json


@dataclasses.dataclass(frozen=True)
class Artifact:
    """A finished step's folder. It never changes."""

    step: ClassVar[str]
    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def provenance(self) -> dict[str, Any]:
        return read_json(self.path / "provenance.json", dict[str, Any])

    def is_intact(self) -> bool:
        """Whether it has been made, and all of its files are as they were written."""
        return (self.path / checksums.FILE).exists() and not checksums.find_damage(self.path)

    def findings(self, name: str = "findings") -> Findings:
        path = self.path / f"{name}.json"
        return read_json(path, Findings) if path.exists() else Findings()

    def write_findings(self, findings: Findings, name: str = "findings") -> None:
        write_json(self.path / f"{name}.json", findings)


class _Dialogs(Artifact):
    @property
    def splits(self) -> dict[str, Sequence[Dialog]]:
        first = {"train": 0, "validation": 1, "test": 2}
        paths = sorted(self.path.glob("*.jsonl"), key=lambda path: (first.get(path.stem, 3), path))
        return {path.stem: DialogFile(path) for path in paths}


class _Model(Artifact):
    @property
    def model(self) -> Path:
        return self.path / "model.keras"

    @property
    def records(self) -> dict[str, Path]:
        """The arrays that a published version keeps, such as its training texts' hashes, by file name."""
        return {path.name: path for path in self.path.glob("*.np[yz]")}


class Records(Artifact):
    """Data that was given in memory, as JSON Lines."""

    step = "records"

    def file(self, field: str) -> Path:
        return self.path / f"{field}.jsonl"


class Examples(_Dialogs):
    """The corpus as it was read, in its parts."""

    step = "examples"

    @property
    def vectors(self) -> Path:
        """Word vectors that came with the examples, as a teacher's do. The file need not exist."""
        return self.path / "teacher_vectors.txt"


class Traffic(_Dialogs):
    """A labelled sample of live traffic, as it was read."""

    step = "traffic"

    @property
    def rows(self) -> Sequence[Dialog]:
        return self.splits["validation"]

    @property
    def source(self) -> str:
        """The name of the file that it came from."""
        return str(self.findings().metrics["source"])


class Statistics(Artifact):
    """What the validator found in the examples."""

    step = "statistics"


class Annotations(Artifact):
    """A corpus with model-labelled attributes."""

    step = "annotations"

    @property
    def corpus(self) -> Path:
        return self.path / "dialogs.jsonl"


class Features(_Dialogs):
    """The examples with the labels to be learned, and the transform that gave them."""

    step = "features"


class Trained(_Model):
    """The model of the best supervised epoch."""

    step = "trained"


class Tuned(_Model):
    """The model after policy tuning."""

    step = "tuned"


class Evaluated(_Model):
    """The model with its `answers` settings, and its figures."""

    step = "evaluated"


class Candidate(NamedTuple):
    """A model that may be published, with all the artifacts that it was made from."""

    examples: Examples
    statistics: Statistics
    features: Features
    trained: Trained
    tuned: Tuned
    evaluated: Evaluated
    traffic: Traffic | None = None


A = TypeVar("A", bound=Artifact)


class Store:
    """A folder of artifacts, which makes each one only once.

    Args:
        root: The folder.
        others: Other stores' folders, whose artifacts are taken over rather than made again.
        read_only: Whether another process makes the artifacts, as the chief does for the other workers.
    """

    def __init__(self, root: Path, others: Sequence[Path] = (), read_only: bool = False) -> None:
        self.root, self._others, self._read_only = root, others, read_only
        self.added: list[Artifact] = []
        """The artifacts that were not there before."""

    def locate(self, kind: type[A], made_from: Mapping[str, Any]) -> A:
        """Where the artifact is, or will be. Its name is a hash of its provenance."""
        provenance = msgspec.json.encode(_provenance(kind, made_from), order="sorted")
        return kind(self.root / f"{kind.step}-{hashlib.sha256(provenance).hexdigest()[:12]}")

    def workspace(self, artifact: Artifact) -> Path:
        """A folder for checkpoints, which survives a kill and is removed when the artifact is finished."""
        return self.root / f"{artifact.name}.checkpoints"

    def make(self, kind: type[A], made_from: Mapping[str, Any], write: Callable[[A], object]) -> A:
        """The artifact of `made_from`: input artifacts, hashes of files, and settings.

        Unless it is there already and undamaged, `write` gets it as an empty draft to fill.
        """
        artifact = self.locate(kind, made_from)
        if artifact.is_intact():
            if artifact not in self.added and not self._read_only:
                say(f"{kind.step}: unchanged")
            return artifact
        if self._read_only:
            raise RunFailure(
                f"The chief has not made {artifact.path}. "
                "All workers need the same command, data and run folder, on a shared file system."
            )
        if is_damaged := artifact.path.exists():
            damage = checksums.find_damage(artifact.path) or f"{artifact.path} is incomplete"
            say(f"warning: {damage}. It is made again.")
            remove(artifact.path)
        _drop_damaged_checkpoints(self.workspace(artifact))
        copies = (kind(root / artifact.name) for root in self._others)
        twin = next((copy.path for copy in copies if copy.is_intact()), None)
        with staged(artifact.path) as draft:
            if twin:
                say(f"{kind.step}: the same as in {twin.parent.parent}")
                shutil.copytree(twin, draft, copy_function=link)
            else:
                draft.mkdir()
                write(kind(draft))
                write_json(draft / "provenance.json", _provenance(kind, made_from))
                checksums.write_checksums(draft)
        remove(self.workspace(artifact))
        if not is_damaged:
            self.added.append(artifact)
        return artifact


def _drop_damaged_checkpoints(folder: Path) -> None:
    """A checkpoint is a zip file, and so has checksums of its own."""
    for path in folder.glob("*.npz"):
        with (
            contextlib.suppress(zipfile.BadZipFile, EOFError, NotImplementedError),
            zipfile.ZipFile(path) as file,
        ):
            if file.testzip() is None:
                continue
        say(f"warning: {path} is damaged, so this step starts from its beginning.")
        path.unlink()


def _provenance(kind: type[Artifact], made_from: Mapping[str, Any]) -> dict[str, Any]:
    """It includes the release, because another one may make something else of the same inputs."""
    inputs = {key: value.name if isinstance(value, Artifact) else value for key, value in made_from.items()}
    return {"step": kind.step, "release": importlib.metadata.version("tfdialog"), "made_from": inputs}
