"""CSV and TSV, with any of the usual separators."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from tfdialog.data.formats.grid import HEAD_ROWS, find_header, grid_table
from tfdialog.data.options import ReadOptions
from tfdialog.data.sheets.escaping import unprotect
from tfdialog.data.sources.files import MAX_LINE, File
from tfdialog.data.tables.table import ReadContext, Table
from tfdialog.errors import InputError

_SEPARATORS = "\t,;|"
_ONE_COLUMN = "\uffff"  # not a character, so that it separates nothing


def read_delimited(file: File, context: ReadContext) -> list[Table]:
    separator, _ = find_separator(file, context.options)
    return [grid_table(file.name, _grid(file, separator, context), file.split, context)]


def find_separator(file: File, options: ReadOptions) -> tuple[str, int]:
    """The separator that gives the best header and the most even rows, and that header's known names."""
    trials = []
    for separator in options.delimiter or _SEPARATORS:
        rows = list(
            itertools.islice(_parser(io.StringIO(file.head, newline=""), separator, options), HEAD_ROWS)
        )
        index, known = (0, 0) if options.no_header else find_header(rows, options)
        widths = [len(row) for row in rows[index:] if row] or [0]
        even = widths.count(widths[0]) / len(widths) if widths[0] > 1 else 0
        trials.append((known, even, separator))
    known, even, separator = max(trials, key=lambda trial: trial[:2])
    return separator if even else _ONE_COLUMN, known


def _parser(lines: Iterable[str], separator: str, options: ReadOptions, strict: bool = False) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    quoting = csv.QUOTE_NONE if options.no_quoting else csv.QUOTE_MINIMAL
    return csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict)  # type: ignore[arg-type]


def _grid(file: File, separator: str, context: ReadContext) -> Iterator[list[str]]:
    # The csv module refuses spaces after a closing quote, which is the last of an odd number of quotes.
    mark = re.escape(separator)
    padded = re.compile(rf'(?<=[^"{mark}])("(?:"")*) +(?=[{mark}\r\n]|$)')
    quoting = not context.options.no_quoting
    lines = (padded.sub(r"\1", line) if quoting and '" ' in line else line for line in file.lines())
    parser = _parser(lines, separator, context.options, strict=True)
    number = line = 0
    try:
        for number, row in enumerate(parser, 1):
            if parser.line_num > line + 1 and _holds_rows(row, separator):
                context.notes.count(
                    "Quoted cells that seem to hold other rows (--no-quoting reads quotes as text)",
                    f"{file.name}, row {number}",
                )
            line = parser.line_num
            yield [unprotect(cell) for cell in row]
    except csv.Error as error:
        cause = "a cell opens with a quote that does not close at its end"
        if "limit" in str(error):
            cause = f"a quoted cell is over the limit of {MAX_LINE:,} characters"
        raise InputError(
            f"{file.name}, row {number + 1}: {cause}. If its quotes are plain text, add --no-quoting."
        ) from None


def _holds_rows(row: list[str], separator: str) -> bool:
    """Whether each line of a row would do as a row, as when two stray quotes pair up."""
    lines = [line.split(separator) for line in separator.join(row).splitlines()]
    return len(row) > 1 and all(len(cells) >= len(row) and cells[-1][:1].strip() for cells in lines)
