"""Keeping a command from writing over a sheet that a person has worked on.

A command marks its output: the microseconds of the file's time of change are a checksum of its content.
That needs no second file and suits every format, and saving the sheet in any program undoes it.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfdialog.data.sheets.writing import check_sheet_path, write_sheet
from tfdialog.errors import InputError

_SECOND = 10**9


def check_replaceable(path: Path | None, force: bool) -> None:
    """Refuses a path that cannot be written and, unless `force`, one that may hold a person's work."""
    if not path:
        if force:
            raise InputError("--force replaces the file that --out names. Give both, or neither.")
        return
    check_sheet_path(path)
    if force or not path.exists() or not path.stat().st_size:
        return
    if path.stat().st_mtime_ns % _SECOND != _mark(path):
        raise InputError(
            f"{path} exists already and may hold a person's work, since it is not as tfdialog left it. "
            "Choose another name, or add --force to replace it."
        )


def write_output(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]], force: bool) -> int:
    """As `write_sheet`, but without `force` it replaces only a command's unchanged output."""

    def checked_rows() -> Iterator[Mapping[str, Any]]:
        yield from rows
        check_replaceable(path, force)  # the sheet may have been saved while the rows were computed

    count = write_sheet(path, columns, checked_rows())
    mark, now = _mark(path), time.time_ns()
    with contextlib.suppress(OSError):  # a share may refuse, and the sheet then counts as edited
        os.utime(path, ns=(now, now - (now - mark) % _SECOND))
    return count


def _mark(path: Path) -> int:
    """In nanoseconds, and never zero, which is all that a file system with whole seconds can show."""
    with path.open("rb") as file:
        return (int(hashlib.file_digest(file, "sha256").hexdigest(), 16) % 999_999 + 1) * 1000
