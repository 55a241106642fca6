"""Excel workbooks. Each visible sheet that has a text column is a table."""

import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from tfdialog.data.formats.grid import HEAD_ROWS, find_header, grid_table
from tfdialog.data.notes import Notes
from tfdialog.data.sources.files import MAX_DOCUMENT, File, check_expansion, split_in_name
from tfdialog.data.tables.table import ReadContext, Table
from tfdialog.errors import InputError

MAX_ROWS = 1_048_576


def read_workbook(file: File, context: ReadContext) -> list[Table]:
    with file.bytes() as stream:
        content = stream.read(MAX_DOCUMENT + 1)
    if len(content) > MAX_DOCUMENT:
        raise InputError(f"{file.name} is over the limit of {MAX_DOCUMENT:,} bytes for a workbook.")
    with _blaming(file.name):
        unpacked = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
        check_expansion(file.name, unpacked, file.stored_size)
        book = _load(content, data_only=False)
    results = cache(partial(_load, content, data_only=True))
    heads = {
        sheet: list(itertools.islice(_grid(file.name, sheet, results, Notes()), HEAD_ROWS))
        for sheet in book.worksheets
    }
    filled = [sheet for sheet, head in heads.items() if any(map(any, head))]
    visible = [sheet for sheet in filled if sheet.sheet_state == "visible"]
    if not visible:
        raise InputError(f"{file.name} is empty.")
    chosen = [sheet for sheet in visible if find_header(heads[sheet], context.options)[1]] or visible[:1]
    tables = []
    for sheet in filled:
        name = file.name if len(filled) == 1 else f"{file.name}, sheet {sheet.title}"
        if sheet in chosen:
            split = split_in_name(sheet.title) if len(chosen) > 1 else ""
            # Unlike in CSV, a cell to the right of the header is no sign of a row gone wrong.
            width = max(map(len, heads[sheet]))
            grid = map(partial(_padded, width), _grid(name, sheet, results, context.notes))
            tables.append(grid_table(name, grid, split or file.split, context))
        else:
            context.notes.count("Sheets that are hidden or have no text column, skipped", name)
    return tables


def _padded(width: int, row: list[str]) -> list[str]:
    return row + [""] * (width - len(row))


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(
            f"{name} cannot be read as an xlsx workbook ({error}). Save it again, without a password."
        ) from None


def _load(content: bytes, data_only: bool) -> Any:
    with warnings.catch_warnings(action="ignore"):  # of styles and extensions, which are not read
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs write a wrong size, which would cut the rows short
    return book


def _grid(name: str, sheet: Any, results: Callable[[], Any], notes: Notes) -> Iterator[list[str]]:
    """openpyxl gives either formulas or their results, so a sheet with formulas is read both ways."""
    computed = None
    with _blaming(name):
        for number, row in enumerate(sheet.iter_rows(), 1):
            if number > MAX_ROWS:
                raise InputError(f"{name} is over the limit of {MAX_ROWS:,} rows for a sheet.")
            if computed is None and any(cell.data_type == "f" for cell in row):
                computed = results()[sheet.title].iter_rows(min_row=number)
            cells = list(next(computed) if computed else row)
            for index, cell in enumerate(row):
                # Programs that write workbooks turn a text such as `=) thanks` into a formula.
                if cell.data_type == "f" and cells[index].value is None and cells[index].data_type == "n":
                    notes.count("Formulas without a saved result, read as text", f"{name}, row {number}")
                    cells[index] = cell
            yield list(map(_shown, cells))


def _shown(cell: Any) -> str:
    """A cell as the sheet shows it."""
    value = getattr(cell.value, "text", cell.value)  # an array formula is an object
    if isinstance(value, str):
        return unescape(value)
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float):
        if digits := re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format or ""):
            return f"{value:0{len(digits[0])}.{len(digits[2] or '')}f}"
        return str(value).removesuffix(".0")
    return str(value)
