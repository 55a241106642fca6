"""CSV and TSV, with any of the usual separators."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from tfdialog.data.formats.grid import HEAD_ROWS, find_header, grid_table
from tfdialog.data.options import ReadOptions
from tfdialog.data.sheets.escaping import unescape_formula
from tfdialog.data.sources.files import MAX_LINE, File
from tfdialog.data.tables.columns import Columns
from tfdialog.data.tables.table import ReadContext, Table
from tfdialog.errors import InputError

_SEPARATORS = "\t,;|"
_ONE_COLUMN = "\uffff"  # Unicode reserves this code point, so no text is split at it


def read_delimited(file: File, context: ReadContext) -> list[Table]:
    context.used_flags.update(("separator", "no_quoting"))
    separator, _ = find_separator(file, context.options)
    return [grid_table(file.name, _grid(file, separator, context), file.split, context)]


def find_separator(file: File, options: ReadOptions) -> tuple[str, int]:
    """The separator that gives the best header and the most even rows, and how many known names that has."""
    trials = []
    for separator in options.delimiter or _SEPARATORS:
        rows = _head_rows(file, separator, options)
        index, known = (0, 0) if options.no_header else find_header(rows, options)
        widths = [len(row) for row in rows[index:] if row] or [0]
        evenness = widths.count(widths[0]) / len(widths) if widths[0] > 1 else 0
        # Punctuation has a space after it, and a separator seldom has.
        as_punctuation = file.head.count(f"{separator} ") / max(file.head.count(separator), 1)
        trials.append((known, evenness * (1 - 0.75 * as_punctuation), separator))
    known, score, separator = max(trials, key=lambda trial: trial[:2])
    return separator if score or options.delimiter else _ONE_COLUMN, known


def _head_rows(file: File, separator: str, options: ReadOptions) -> list[list[str]]:
    return list(itertools.islice(_parser(io.StringIO(file.head, newline=""), separator, options), HEAD_ROWS))


def _width_if_text_is_last(file: File, separator: str, options: ReadOptions) -> int:
    """The number of columns if the text is the last of them, and else 0."""
    if options.no_header:
        numbers = [int(name) for name in options.named_columns() if name.isdecimal()]
        return max(numbers) if numbers and options.roles().get("text") == [str(max(numbers))] else 0
    rows = _head_rows(file, separator, options)
    header = rows[find_header(rows, options)[0]] if rows else []
    return len(header) if Columns(header, options, file.name).candidates("text") == header[-1:] else 0


def _parser(lines: Iterable[str], separator: str, options: ReadOptions, strict: bool = False) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    quoting = csv.QUOTE_NONE if options.no_quoting else csv.QUOTE_MINIMAL
    return csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict)  # type: ignore[arg-type]


def _grid(file: File, separator: str, context: ReadContext) -> Iterator[list[str]]:
    options, mark = context.options, re.escape(separator)
    # The csv module refuses spaces after a closing quote, which is the last of an odd number of quotes.
    padded_quote = re.compile(rf'(?<=[^"{mark}])("(?:"")*) +(?=[{mark}\r\n]|$)')
    width = _width_if_text_is_last(file, separator, options) if separator in ",;" else 0
    line = ""

    def lines() -> Iterator[str]:
        nonlocal line
        for line in file.lines():
            yield padded_quote.sub(r"\1", line) if not options.no_quoting and '" ' in line else line

    parser = _parser(lines(), separator, options, strict=True)
    number = lines_read = 0
    try:
        for number, row in enumerate(parser, 1):
            place = f"{file.name}, row {number}"
            if parser.line_num > lines_read + 1:
                if _holds_rows(row, separator):
                    context.notes.count(
                        "Quoted cells that seem to hold other rows (--no-quoting reads quotes as text)", place
                    )
            elif 1 < width < len(row) and (text := _last_cell(line, row[: width - 1], separator)):
                context.notes.count("Texts that hold the separator without double quotes, read whole", place)
                row[width - 1 :] = [text]
            lines_read = parser.line_num
            yield [unescape_formula(cell) for cell in row]
    except csv.Error as error:
        cause = "a cell opens with a quote that does not close at its end"
        if "limit" in str(error):
            cause = f"a quoted cell is over the limit of {MAX_LINE:,} characters"
        raise InputError(
            f"{file.name}, row {number + 1}: {cause}. If its quotes are plain text, add --no-quoting."
        ) from None


def _last_cell(line: str, first_cells: list[str], separator: str) -> str:
    """The rest of a line after its first cells, if the separators in it are clearly text, and else "".

    They are if single quotes enclose them, or if each has a space after it, as punctuation has.
    """
    start = separator.join([*first_cells, ""])
    rest = line.rstrip()[len(start) :] if line.startswith(start) else ""
    if len(rest) > 1 and rest[0] == rest[-1] == "'":
        return rest[1:-1].replace("''", "'")
    is_prose = rest.count(separator) == rest.count(f"{separator} ") and not rest.startswith(('"', " "))
    return rest if is_prose else ""


def _holds_rows(row: list[str], separator: str) -> bool:
    """Whether each line of a row would do as a row, as when two stray quotes pair up."""
    lines = [line.split(separator) for line in separator.join(row).splitlines()]
    return len(row) > 1 and all(len(cells) >= len(row) and cells[-1][:1].strip() for cells in lines)
