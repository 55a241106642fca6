"""Excel workbooks. Each visible sheet that has a text column is a table.

A formula gives its saved result.
"""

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

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.escape import unescape

from tfdialog.data.formats.grid import HEAD_ROWS, find_header, grid_table
from tfdialog.data.formats.merged_cells import fill_merged, merged_ranges
from tfdialog.data.notes import Notes
from tfdialog.data.sources.files import MAX_DOCUMENT, File, check_expansion
from tfdialog.data.sources.split_names import split_in_name
from tfdialog.data.tables.table import ReadContext, Table
from tfdialog.errors import InputError

MAX_ROWS = 1_048_576


def read_workbook(file: File, context: ReadContext) -> list[Table]:
    with file.open() as stream:
        content = stream.read(MAX_DOCUMENT + 1)
    if len(content) > MAX_DOCUMENT:
        raise InputError(f"{file.name} is over the limit of {MAX_DOCUMENT:,} bytes for a workbook.")
    with _as_input_error(file.name):
        unpacked = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
        check_expansion(file.name, unpacked, file.stored_size)
        reader = _load(content, data_only=False)
    results = cache(lambda: _load(content, data_only=True).wb)
    heads = {
        sheet: list(itertools.islice(_grid(file.name, sheet, results, Notes()), HEAD_ROWS))
        for sheet in reader.wb.worksheets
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
            header = 0 if context.options.no_header else find_header(heads[sheet], context.options)[0] + 1
            with _as_input_error(name):
                merged = [cells for cells in merged_ranges(reader, sheet.title) if cells.min_row > header]
            tables.append(grid_table(name, fill_merged(grid, merged), split or file.split, context))
        else:
            context.notes.count("Sheets that are hidden or have no text column, skipped", name)
    return tables


def _padded(width: int, row: list[str]) -> list[str]:
    return row + [""] * (width - len(row))


@contextmanager
def _as_input_error(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(
            f"{name} cannot be read as an xlsx workbook ({error}). Save it again, without a password."
        ) from None


def _load(content: bytes, data_only: bool) -> ExcelReader:
    reader = ExcelReader(io.BytesIO(content), read_only=True, data_only=data_only)
    with warnings.catch_warnings(action="ignore"):  # of styles and extensions, which are not read
        reader.read()
    for sheet in reader.wb.worksheets:
        sheet.reset_dimensions()  # some programs write a wrong size, which would cut the rows short
    return reader


def _grid(name: str, sheet: Any, results: Callable[[], Any], notes: Notes) -> Iterator[list[str]]:
    """openpyxl gives either formulas or their results, so a sheet with formulas is read both ways."""
    computed = None
    with _as_input_error(name):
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
            yield list(map(_displayed, cells))


def _displayed(cell: Any) -> str:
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
