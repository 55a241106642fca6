"""Standard input as a table: line by line as it arrives where the format allows, else from a copy."""

import itertools
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO

from tfdialog.data.formats import is_plain, read_tables
from tfdialog.data.formats.json_text import cells_of, parse_json, turns_column
from tfdialog.data.sources.files import MAX_LINE, File, encoding_of
from tfdialog.data.tables.columns import Columns, header_score
from tfdialog.data.tables.table import Cells, Reading, Table
from tfdialog.errors import InputError

_NAME = "standard input"


class StandardInput:
    """If `live`, plain lines and JSON Lines are not copied, and can be gone through only once."""

    def __init__(self, reading: Reading, live: bool) -> None:
        self._stream = sys.stdin.buffer
        first = self._stream.readline(MAX_LINE)
        self._first = _first_row(first, reading) if live else None
        if self._first is None:
            descriptor, self._copy = tempfile.mkstemp(prefix="tfdialog-")
            weakref.finalize(self, os.unlink, self._copy)
            with os.fdopen(descriptor, "wb") as copy:
                copy.write(first)
                shutil.copyfileobj(self._stream, copy)
                self._size = copy.tell()

    def tables(self, reading: Reading) -> Iterator[Table]:
        if self._first is None:
            return read_tables(
                [File(_NAME, PurePosixPath("input"), self._open, self._size, alone=True)], reading
            )
        cells, is_json = self._first
        return iter([Table(_NAME, list(cells), itertools.chain([(1, cells)], self._arriving(is_json)))])

    def _open(self) -> IO[bytes]:
        return open(self._copy, "rb")  # noqa: PTH123

    def _arriving(self, is_json: bool) -> Iterator[tuple[int, Cells]]:
        for number, raw in enumerate(iter(lambda: self._stream.readline(MAX_LINE + 1), b""), 2):
            if len(raw) > MAX_LINE:
                raise InputError(f"{_NAME}, line {number}: over the limit of {MAX_LINE:,} characters.")
            line = _decoded(raw)
            if not is_json:
                yield number, {"text": line}
            elif line.strip():
                yield number, cells_of(parse_json(line, _NAME, number))


def _decoded(raw: bytes) -> str:
    return raw.decode(encoding_of(raw), "replace").lstrip("\ufeff").rstrip("\r\n")


def _first_row(raw: bytes, reading: Reading) -> tuple[Cells, bool] | None:
    """The first line's cells and whether it is JSON, if it shows that each line stands by itself."""
    line = _decoded(raw)
    if not raw.endswith(b"\n") or not line.strip() or any(mark in line for mark in "\0\r\x1f\t"):
        return None
    if line.lstrip()[0] not in "{[":
        return ({"text": line}, False) if is_plain(line, reading.options) else None
    try:
        cells = parse_json(line, _NAME, 1)
    except InputError:  # the first line of a longer document, or text that opens with a bracket
        return None
    if isinstance(cells, dict):
        texts = [name for name, value in cells.items() if isinstance(value, str)]
        row = header_score(texts, reading.options) and not Columns(texts, reading.options, _NAME).find(
            "dialog_id"
        )
        if row or turns_column(cells, _NAME, reading):
            return cells, True
    return None
