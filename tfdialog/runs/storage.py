"""The small files of a run: its JSON, its hashes, its links and its lock."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import filelock
import msgspec

from tfdialog.data.atomic import staged
from tfdialog.data.tables.table import as_json
from tfdialog.errors import TRAIN_AGAIN, InputError, RunFailure

T = TypeVar("T")
FILE = "checksums.json"

# tfdialog never reads these two, and users may replace the warm-up requests or delete the quoted texts.
_UNCHECKED = ("assets.extra", "report.html")


def link(source: str | Path, target: str | Path) -> None:
    """Copies a file that never changes, as a hard link where the file system has them."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def read_json(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged: {error}. {TRAIN_AGAIN}") from None


def write_json(path: Path, value: Any) -> None:
    with staged(path) as draft:
        draft.write_bytes(msgspec.json.format(as_json(value)) + b"\n")


def digest(path: Path) -> str:
    """The SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other commands from changing `folder`. The system frees the lock of a killed process."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise RunFailure(f"Another command is changing {folder}. Run this again when it has ended.") from None
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{folder} cannot be written as a folder: {error.strerror}.") from None
    with held:
        yield


class Checksum(msgspec.Struct, frozen=True):
    size: int
    sha256: str

    def mismatch(self, path: Path) -> str:
        """How the file differs from this checksum, or blank if it does not."""
        if not path.is_file():
            return f"{path} is missing"
        if (size := path.stat().st_size) != self.size:
            return f"{path} is damaged: it has {size:,} bytes, and was written with {self.size:,}"
        return "" if digest(path) == self.sha256 else f"{path} is damaged: its checksum has changed"


def write_checksums(folder: Path) -> None:
    files = {path.relative_to(folder): path for path in sorted(folder.rglob("*")) if path.is_file()}
    checksums = {
        name.as_posix(): Checksum(path.stat().st_size, digest(path))
        for name, path in files.items()
        if name.parts[0] not in (FILE, *_UNCHECKED)
    }
    write_json(folder / FILE, checksums)


def read_checksums(folder: Path) -> dict[str, Checksum]:
    """By file name. It is empty for a folder from 0.2.0 or earlier, which recorded none."""
    return read_json(folder / FILE, dict[str, Checksum]) if (folder / FILE).exists() else {}


def find_damage(folder: Path, only: str = "") -> str:
    """Describes the first damaged file in `folder`, or is blank. With `only`, it checks that one file."""
    try:
        checksums = read_checksums(folder)
    except InputError:
        return f"{folder / FILE} is damaged"
    mismatches = (found.mismatch(folder / name) for name, found in checksums.items() if only in ("", name))
    return next(filter(None, mismatches), "")
