"""Standard input as a table: line by line as it arrives where the format allows, else from a copy."""

import contextlib
import itertools
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tfdialog.data.formats import is_plain, read_tables
from tfdialog.data.formats.json_rows import cells_of
from tfdialog.data.formats.json_text import parse_json
from tfdialog.data.sources.encoding import EncodingDetector, note_guess
from tfdialog.data.sources.files import MAX_LINE, File
from tfdialog.data.storage.scratch import scratch_folder
from tfdialog.data.tables.columns import Columns, header_score, turns_column
from tfdialog.data.tables.table import Cells, ReadContext, Table
from tfdialog.errors import InputError

_NAME = "standard input"


class StandardInput:
    """If `live`, plain lines and JSON Lines are not copied, and can be gone through only once."""

    def __init__(self, context: ReadContext, live: bool) -> None:
        self._stream = sys.stdin.buffer
        self._first_line = self._stream.readline(MAX_LINE)
        self._is_json: bool | None = None
        # NUL and the byte order mark are signs of UTF-16, which cannot be cut into lines as bytes.
        if (
            live
            and self._first_line.endswith(b"\n")
            and not re.search(rb"\0|^\xff\xfe|^\xfe\xff", self._first_line)
        ):
            self._is_json = _is_json_row(_decode(self._first_line, EncodingDetector(), context), context)
        if self._is_json is None:
            cleanup = contextlib.ExitStack()
            weakref.finalize(self, cleanup.close)
            path = cleanup.enter_context(scratch_folder(Path(tempfile.gettempdir()), "tfdialog")) / "input"
            with path.open("wb") as copy:
                copy.write(self._first_line)
                shutil.copyfileobj(self._stream, copy)
            self._copy = replace(File.at(path, context.options.encoding), name=_NAME)

    def tables(self, context: ReadContext) -> Iterator[Table]:
        if self._is_json is None:
            return read_tables([self._copy], context)
        rows = self._arriving_rows(context)
        first = next(rows)
        return iter([Table(_NAME, list(first[1]), itertools.chain([first], rows), live=True)])

    def _arriving_rows(self, context: ReadContext) -> Iterator[tuple[int, Cells]]:
        detector = EncodingDetector()
        later_lines = iter(lambda: self._stream.readline(MAX_LINE + 1), b"")
        for number, raw in enumerate(itertools.chain([self._first_line], later_lines), 1):
            if len(raw) > MAX_LINE:
                raise InputError(f"{_NAME}, line {number}: over the limit of {MAX_LINE:,} characters.")
            line = _decode(raw, detector, context)
            if not self._is_json:
                yield number, {"text": line}
            elif line.strip():
                yield number, cells_of(parse_json(line, _NAME, number))


def _decode(raw: bytes, detector: EncodingDetector, context: ReadContext) -> str:
    """Decodes a line by what the lines so far show. A bad byte is replaced, so that the stream goes on."""
    encoding = context.options.encoding
    if not encoding and not raw.isascii():
        detector.feed(raw)
        note_guess(encoding := detector.encoding(), _NAME, context.notes)
    return raw.decode(encoding or "utf-8", "replace").lstrip("\ufeff").rstrip("\r\n")


def _is_json_row(line: str, context: ReadContext) -> bool | None:
    """True for a row of JSON Lines, False for a plain text, and None if lines do not stand by themselves."""
    if not line.strip() or any(mark in line for mark in "\r\x1f\t"):
        return None
    if line.lstrip()[0] not in "{[":
        return False if is_plain(line, context.options) else None
    try:
        cells = parse_json(line, _NAME, 1)
    except InputError:  # the first line of a longer document, or text that opens with a bracket
        return None
    if not isinstance(cells, dict):
        return None
    texts = [name for name, value in cells.items() if isinstance(value, str)]
    columns = Columns(list(cells), context.options, _NAME)
    needs_other_rows = columns.candidates("dialog_id") or columns.candidates("parent_id")
    is_row = header_score(texts, context.options) and not needs_other_rows
    return True if is_row or turns_column(cells, _NAME, context.options) else None
