"""Writing rows for people, as CSV, TSV, xlsx or JSON Lines, but never over a sheet that a person has edited.

A command marks its output: the microseconds of the file's time of change are a checksum of its content.
That needs no second file and suits every format, and saving the sheet in any program undoes it.
"""

import codecs
import contextlib
import hashlib
import io
import itertools
import os
import re
import signal
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import openpyxl
from openpyxl.cell import WriteOnlyCell

from tfdialog.data.atomic import commit, replacing
from tfdialog.data.formats.delimited import escape_formula
from tfdialog.data.formats.workbook import MAX_ROWS
from tfdialog.data.tables.table import Notes, as_json, as_text, name_key
from tfdialog.errors import InputError
from tfdialog.progress import say

_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl")
_MAX_CELL = 32_767
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_HALF_AN_ESCAPE = re.compile(r"(?<!_x[0-9A-F]{4})_(x[0-9A-F]{0,4})?\Z")
_PLAIN_NAME = re.compile(r"\w[\w .]*")
_SECOND = 10**9

_Values = Iterable[list[Any]]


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


def write_output(
    path: Path,
    columns: Sequence[str],
    rows: Iterable[Mapping[str, Any]],
    force: bool,
    keep_unfinished: bool = False,
) -> int:
    """As `write_sheet`, but without `force` it replaces only a command's unchanged output."""

    def checked_rows() -> Iterator[Mapping[str, Any]]:
        yield from rows
        check_replaceable(path, force)  # the sheet may have been saved while the rows were computed

    count = write_sheet(path, columns, checked_rows(), keep_unfinished)
    mark, now = _mark(path), time.time_ns()
    with contextlib.suppress(OSError):  # a share may refuse, and the sheet then counts as edited
        os.utime(path, ns=(now, now - (now - mark) % _SECOND))
    return count


def _mark(path: Path) -> int:
    """The checksum in nanoseconds. It is never zero, as it would be on a disk that keeps whole seconds."""
    with path.open("rb") as file:
        return (int(hashlib.file_digest(file, "sha256").hexdigest(), 16) % 999_999 + 1) * 1000


def check_sheet_path(path: str | Path) -> None:
    """Refuses, before any work is done, a path that `write_sheet` could not write.

    >>> check_sheet_path("answers.pdf")
    Traceback (most recent call last):
    tfdialog.errors.InputError: answers.pdf: the name must end in .csv, .tsv, .xlsx or .jsonl.
    """
    path = Path(path)
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path}: the name must end in {', '.join(_SUFFIXES[:-1])} or {_SUFFIXES[-1]}.")
    if path.is_dir():
        raise InputError(f"{path} is a folder.")
    if blocker := next((parent for parent in path.parents if parent.is_file()), None):
        raise InputError(f"{path} cannot be written, since {blocker} is a file.")
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not os.access(folder, os.W_OK):
        raise InputError(f"{path} cannot be written, since the folder {folder} is read-only.")


def write_sheet(
    path: str | Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]], keep_unfinished: bool = False
) -> int:
    """Streams the `columns` of `rows` into a file, whole or not at all, and returns the number of rows.

    No text can run as a formula, and each reads back as it was given. Lists and mappings become JSON. In
    xlsx, a text that is too long for a cell is cut with a warning, and a full sheet goes on in the next.
    With `keep_unfinished`, Ctrl-C leaves the rows so far in a new file beside `path`, and says so.

    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_sheet(f"{folder}/answers.csv", ["text"], [{"text": "=1+1"}])
    1
    """
    path = Path(path)
    check_sheet_path(path)
    count, interrupt = 0, _Interrupt()

    def values() -> _Values:
        nonlocal count
        for row in interrupt.until(rows) if keep_unfinished else rows:
            count += 1
            yield [row.get(column) for column in columns]

    with replacing(path) as stream, interrupt if keep_unfinished else contextlib.nullcontext():
        match path.suffix.lower():
            case ".xlsx":
                _write_workbook(stream, columns, values(), path)
            case ".jsonl":
                for row in values():
                    stream.write(as_json(dict(zip(columns, row, strict=True))) + b"\n")
            case suffix:
                _write_delimited(stream, columns, values(), b"\t" if suffix == ".tsv" else b",")
        if interrupt.ended_rows:
            names = (f"{path.stem}.unfinished{f'-{n}' * (n > 1)}{path.suffix}" for n in itertools.count(1))
            kept = next(name for name in map(path.resolve().with_name, names) if not name.exists())
            stream.flush()
            commit(Path(stream.name), kept)
            say(f"Stopped. The first {count:,} rows are in {kept}, and {path} was not written.")
            raise KeyboardInterrupt
    return count


class _Interrupt:
    """Makes Ctrl-C end a stream of rows, but never in the writing of one. A second Ctrl-C acts as usual."""

    def __init__(self) -> None:
        self.ended_rows = self._heard = self._is_waiting = False

    def __enter__(self) -> None:
        is_main = threading.current_thread() is threading.main_thread()  # No other hears signals.
        if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._hear)

    def __exit__(self, *_: object) -> None:
        if signal.getsignal(signal.SIGINT) == self._hear:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def until(self, rows: Iterable[Mapping[str, Any]]) -> Iterator[Mapping[str, Any]]:
        try:
            self._is_waiting = not self._heard
            for row in rows if self._is_waiting else ():
                self._is_waiting = False
                yield row
                self._is_waiting = True
                if self._heard:
                    break
            self._is_waiting = False
        except KeyboardInterrupt:
            self._heard = True
        self.ended_rows = self._heard

    def _hear(self, *_: object) -> None:
        self.__exit__()
        self._heard = True
        if self._is_waiting:
            raise KeyboardInterrupt


def fresh_names(wanted: Sequence[str], taken: Sequence[str]) -> dict[str, str]:
    """The name under which to write each `wanted` column, so that it replaces none of those `taken`.

    Names that differ only in case or spacing count as the same.

    >>> fresh_names(["label", "confidence"], ["Text", "Label"])
    {'label': 'predicted_label', 'confidence': 'confidence'}
    """
    used = set(map(name_key, taken))
    names = {}
    for column in wanted:
        name, number = column, 1
        while name_key(name) in used or (name != column and name in wanted):
            name = f"predicted_{column}" + (f"_{number}" if number > 1 else "")
            number += 1
        used.add(name_key(name))
        names[column] = name
    return names


def _delimited_cell(value: Any) -> bytes:
    """A number as it is, and all else in quotes, which keep a text whole whatever separator is expected.

    The `csv` module writes the same, but takes longer over a row of probabilities than the model does.
    """
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value).encode()
    text = escape_formula(as_text(value)).encode()
    return b'"%b"' % text.replace(b'"', b'""')


def _write_delimited(stream: IO[bytes], columns: Sequence[str], rows: _Values, separator: bytes) -> None:
    header = (name.encode() if _PLAIN_NAME.fullmatch(name) else _delimited_cell(name) for name in columns)
    stream.write(codecs.BOM_UTF8 + separator.join(header) + b"\r\n")  # Excel needs the mark
    stream.writelines(separator.join(map(_delimited_cell, row)) + b"\r\n" for row in rows)


def _write_workbook(stream: IO[bytes], columns: Sequence[str], rows: _Values, path: Path) -> None:
    book, notes = openpyxl.Workbook(write_only=True), Notes()

    def cell(value: Any, number: int) -> Any:
        if value is None or isinstance(value, int | float):
            return value
        text = _NOT_IN_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", as_text(value))
        if len(units := text.encode("utf-16-le")) > 2 * _MAX_CELL:  # Excel counts an emoji as two characters
            text = _HALF_AN_ESCAPE.sub("", units[: 2 * _MAX_CELL].decode("utf-16-le", "ignore"))
            event = f"Cells cut to the {_MAX_CELL:,} characters that xlsx holds (CSV keeps them whole)"
            notes.count(event, f"{path}, row {number}")
        written = WriteOnlyCell(book.worksheets[-1], text)
        written.data_type = "s"  # else `=1+1` would be a formula
        return written

    def start_sheet() -> None:
        sheet = book.create_sheet("rows")
        sheet.freeze_panes = "A2"
        with _temporary_files_in(Path(stream.name).parent):  # openpyxl keeps each sheet's rows in one
            sheet.append([cell(name, 1) for name in columns])

    try:
        start_sheet()
        for index, row in enumerate(rows):
            if index and not index % (MAX_ROWS - 1):
                notes.add(f"An xlsx sheet holds {MAX_ROWS:,} rows, so {path} has several sheets.")
                start_sheet()
            book.worksheets[-1].append([cell(value, index + 2) for value in row])
    finally:
        # On a full disk, a sheet or a zip file that is left open prints a traceback when it is collected.
        for sheet in book.worksheets:
            sheet.close()
        book.save(archive := io.BytesIO())
    stream.write(archive.getbuffer())
    for note in notes.lines():
        say(f"warning: {note}")


@contextlib.contextmanager
def _temporary_files_in(folder: Path) -> Iterator[None]:
    usual, tempfile.tempdir = tempfile.tempdir, str(folder)
    try:
        yield
    finally:
        tempfile.tempdir = usual
