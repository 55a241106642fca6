"""Cells of a workbook that are merged over several rows. Only the top one holds the value."""

import re
from collections.abc import Iterable, Iterator

from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet.cell_range import CellRange

from tfdialog.data.sources.files import MIB

_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


def merged_ranges(reader: ExcelReader, title: str) -> list[CellRange]:
    """openpyxl omits them when it streams a sheet, so they are looked for in the sheet's XML."""
    path = next(link.target for sheet, link in reader.parser.find_sheets() if sheet.name == title)
    references: set[bytes] = set()
    with reader.archive.open(path) as stream:
        window = b""
        while block := stream.read(MIB):
            window = window[-100:] + block  # a tag can straddle two blocks
            references.update(found[1] for found in _MERGE.finditer(window) if found.end() < len(window))
    return [CellRange(reference.decode()) for reference in references]


def fill_merged(grid: Iterable[list[str]], ranges: list[CellRange]) -> Iterator[list[str]]:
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
