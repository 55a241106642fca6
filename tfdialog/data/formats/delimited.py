"""CSV and TSV with any of the usual separators, and the step from any grid of cells to a table."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tfdialog.data.files import MAX_LINE, File
from tfdialog.data.options import ReadOptions
from tfdialog.data.tables.columns import Columns, header_score
from tfdialog.data.tables.table import Cells, ReadContext, Table, clean_text, name_key
from tfdialog.errors import InputError

DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab")
HEAD_ROWS = 60
"""The header is looked for among this many rows."""
MAX_COLUMNS = 16_384
_SEPARATORS = "\t,;|"
_ONE_COLUMN = "\uffff"  # Unicode reserves this code point, so no text is split at it

# A spreadsheet that expects another separator does not honour a quote in the middle of a line. It starts a
# cell after each of its own separators and after each line break, so a formula could begin at any of those.
_CURLY = "\u2019"
"""The apostrophe that escapes a sign inside a text. A straight one would be unescaped in `f(x, '-v')` too."""
_SIGNS = r"=+\-@\uff1d\uff0b\uff0d\uff20"
_PADDING = rf"""(?:(?![\t\r\n])['"{_CURLY}\s\x00-\x1f\x7f-\x9f\u200b-\u200f\u2060\ufeff])*"""
_AT_START = re.compile(rf"{_PADDING}[{_SIGNS}\t\r\n]")
_INSIDE = re.compile(rf"([;,\t\r\n]{_PADDING})(?=[{_SIGNS}])")
_ESCAPED_INSIDE = re.compile(rf"([;,\t\r\n]{_PADDING}){_CURLY}(?=[{_SIGNS}])")
_NUMBERS = re.compile(r"-[0-9]+(\.[0-9]+)?|\[[-+.,0-9e\[\]]*\]")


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


def escape_formula(text: str) -> str:
    """Puts an apostrophe wherever a formula could begin. A number, or a list of them, stays as it is."""
    if _NUMBERS.fullmatch(text):
        return text
    text = _INSIDE.sub(rf"\1{_CURLY}", text)
    return f"'{text}" if _AT_START.match(text) else text


def unescape_formula(text: str) -> str:
    if text[:1] == "'" and _AT_START.match(text, 1) and not _NUMBERS.fullmatch(text, 1):
        text = text[1:]
    if _CURLY in text and not _NUMBERS.fullmatch(plain := _ESCAPED_INSIDE.sub(r"\1", text)):
        return plain
    return text


def find_header(rows: Sequence[Sequence[str]], options: ReadOptions) -> tuple[int, int]:
    """The index of the header among the first rows, and how many known names it has."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    best = score = 0
    for index, row in enumerate(rows):
        known = header_score(row, options)
        # A row of data can hold a known name by chance, such as the label `question`. So a header must
        # also be wider than all above it, consist mostly of known names, or have the name `text`.
        widest_so_far = all(count < filled[index] for count in filled[:index])
        if (
            known > score
            and (widest_so_far or known > max(1, filled[index] / 2) or "text" in map(name_key, row))
            and not _repeats_as_label(row, rows, options)
        ):
            best, score = index, known
    if score:
        return best, score
    widest = max(filled, default=0)
    return next((index for index, count in enumerate(filled) if count > widest / 2), 0), 0


def _repeats_as_label(header: Sequence[str], rows: Sequence[Sequence[str]], options: ReadOptions) -> bool:
    """Whether the one known name in a row stands in its column again, as a label would."""
    if header_score(header, options) != 1 or "text" in options.roles():
        return False
    named = [i for i, cell in enumerate(header) if header_score([cell], options) and name_key(cell) != "text"]
    return any(row[i : i + 1] == [header[i]] for row in rows if row != header for i in named)


def grid_table(name: str, grid: Iterable[list[str]], split: str, context: ReadContext) -> Table:
    """The table in a grid, as CSV and xlsx hold one: its header is found, and its cells are named."""
    rows = _numbered(name, grid)
    head = list(itertools.islice(rows, HEAD_ROWS))
    first_rows, options, notes = [row for _, row in head], context.options, context.notes
    if not (width := max(map(_filled_length, first_rows), default=0)):
        raise InputError(f"{name} is empty.")
    context.used_flags.add("no_header")
    if options.no_header:
        header, columns = [], [str(number) for number in range(1, width + 1)]
    else:
        index, _ = find_header(first_rows, options)
        if _repeats_as_label(first_rows[index], first_rows, options):
            raise InputError(
                f"{name}, row {index + 1}: this looks like data, not a header. "
                "Add --no-header, and give columns by number, such as --column text=1 --column label=2."
            )
        for number, row in head[:index]:
            notes.count("Rows above the header, skipped", f"{name}, row {number}", _filled_length(row) > 0)
        header, head = first_rows[index][:width], head[index + 1 :]
        columns = _column_names(header)

    def named_rows() -> Iterator[tuple[int, Cells]]:
        width = len(columns)
        for number, row in itertools.chain(head, rows):
            if len(row) > width and _filled_length(row) > width:
                raise _too_many_cells(f"{name}, row {number}", row, columns, options)
            # In a table of one column, a cell that is there but blank is a row whose text is blank.
            if not row or (width > 1 and not "".join(row).strip()):
                notes.count("Empty rows, skipped", f"{name}, row {number}")
            elif width > 1 and row[:width] == header:
                notes.count("Repeats of the header, skipped", f"{name}, row {number}")
            else:
                yield number, dict(itertools.zip_longest(columns, row[:width], fillvalue=""))

    return Table(name, columns, named_rows(), split, "row", has_header=bool(header))


def _too_many_cells(place: str, row: list[str], columns: list[str], options: ReadOptions) -> InputError:
    advice = "Give every column a name and, in CSV, put a text that holds the separator in double quotes."
    if not (options.no_header or header_score(columns, options)):
        advice += " If the first row is data, add --no-header and give columns by number."
    return InputError(f"{place}: {_filled_length(row)} cells under {len(columns)} columns. {advice}")


def _numbered(name: str, grid: Iterable[list[str]]) -> Iterator[tuple[int, list[str]]]:
    for number, row in enumerate(grid, 1):
        if len(row) > MAX_COLUMNS:
            raise InputError(f"{name}, row {number}: over the limit of {MAX_COLUMNS:,} columns.")
        yield number, row


def _filled_length(row: list[str]) -> int:
    """The length of a row without its blank end."""
    return next((number for number in range(len(row), 0, -1) if row[number - 1].strip()), 0)


def _column_names(header: list[str]) -> list[str]:
    names: dict[str, str] = {}
    for number, cell in enumerate(header, 1):
        name = clean_text(cell) or f"column {number}"
        while name_key(name) in names:
            name = f"{name} ({number})"
        names[name_key(name)] = name
    return list(names.values())
