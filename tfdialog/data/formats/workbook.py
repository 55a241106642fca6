"""Excel workbooks. Each visible sheet that has a text column is a table.

A formula gives its saved result.
"""

import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.escape import unescape
from openpyxl.worksheet.cell_range import CellRange

from tfdialog.data.files import MAX_DOCUMENT, MIB, File, check_expansion
from tfdialog.data.formats.delimited import HEAD_ROWS, find_header, grid_table
from tfdialog.data.tables.splits import split_in_name
from tfdialog.data.tables.table import Notes, ReadContext, Table
from tfdialog.errors import InputError

MAX_ROWS = 1_048_576
_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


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
    sheets = reader.wb.worksheets
    heads = {
        sheet: list(itertools.islice(_grid(file.name, sheet, results, Notes()), HEAD_ROWS))
        for sheet in sheets
    }
    filled = [sheet for sheet, head in heads.items() if any(map(any, head))]
    visible = [sheet for sheet in filled if sheet.sheet_state == "visible"]
    if not visible:
        raise InputError(f"{file.name} is empty.")
    chosen = [sheet for sheet in visible if find_header(heads[sheet], context.options)[1]] or visible[:1]
    tables = []
    for sheet in filled:
        name = file.name if len(filled) == 1 else f"{file.name}, sheet {sheet.title}"
        if sheet not in chosen:
            context.notes.count("Sheets that are hidden or have no text column, skipped", name)
            continue
        split = split_in_name(sheet.title) if len(chosen) > 1 else ""
        # Unlike in CSV, a cell to the right of the header is no sign of a row gone wrong.
        grid = _grid(name, sheet, results, context.notes, width=max(map(len, heads[sheet])))
        header = 0 if context.options.no_header else find_header(heads[sheet], context.options)[0] + 1
        with _as_input_error(name):
            merged = [cells for cells in _merged_ranges(reader, sheet.title) if cells.min_row > header]
        tables.append(grid_table(name, _fill_merged(grid, merged), split or file.split, context))
    return tables


@contextmanager
def _as_input_error(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        cause = f"{name} cannot be read as an xlsx workbook ({error})"
        raise InputError(f"{cause}. Save it again, without a password.") from None


def _load(content: bytes, data_only: bool) -> ExcelReader:
    reader = ExcelReader(io.BytesIO(content), read_only=True, data_only=data_only)
    with warnings.catch_warnings(action="ignore"):  # of styles and extensions, which are not read
        reader.read()
    for sheet in reader.wb.worksheets:
        sheet.reset_dimensions()  # some programs write a wrong size, which would cut the rows short
    return reader


def _grid(
    name: str, sheet: Any, results: Callable[[], Any], notes: Notes, width: int = 0
) -> Iterator[list[str]]:
    """A sheet's rows, padded to `width`. openpyxl gives formulas or their results, so both may be read."""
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
            yield [*map(_displayed, cells), *[""] * (width - len(cells))]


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


def _merged_ranges(reader: ExcelReader, title: str) -> list[CellRange]:
    """A sheet's merged cells. openpyxl omits them when it streams, so they are looked for in the XML."""
    path = next(link.target for sheet, link in reader.parser.find_sheets() if sheet.name == title)
    references: set[bytes] = set()
    with reader.archive.open(path) as stream:
        window = b""
        while block := stream.read(MIB):
            window = window[-100:] + block  # a tag can straddle two blocks
            references.update(found[1] for found in _MERGE.finditer(window) if found.end() < len(window))
    return [CellRange(reference.decode()) for reference in references]


def _fill_merged(grid: Iterable[list[str]], ranges: list[CellRange]) -> Iterator[list[str]]:
    """Repeats each merged cell's value on the rows that it spans, unless they are empty."""
    waiting = sorted(ranges, key=lambda cells: cells.min_row, reverse=True)
    spanning: dict[int, tuple[int, str]] = {}  # by column: the last row, and the value
    for number, row in enumerate(grid, 1):
        while waiting and waiting[-1].min_row == number:
            cells = waiting.pop()
            if cells.min_col <= len(row):
                spanning[cells.min_col - 1] = cells.max_row, row[cells.min_col - 1]
        for column, (last, value) in spanning.items() if any(row) else ():
            if number <= last and column < len(row):
                row[column] = value
        yield row
