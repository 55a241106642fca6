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

from tfdialog.data.storage.atomic import staged
from tfdialog.data.tables.table import as_json
from tfdialog.errors import InputError
from tfdialog.runs.failure import TRAIN_AGAIN, RunFailure

T = TypeVar("T")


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
