"""From a grid of cells, as CSV and xlsx hold, to a table: finding the header and naming the cells."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from tfdialog.data.options import ReadOptions
from tfdialog.data.tables.columns import header_score, name_key
from tfdialog.data.tables.table import Cells, ReadContext, Table, clean_text
from tfdialog.errors import InputError

HEAD_ROWS = 60
"""The header is looked for among this many rows."""
MAX_COLUMNS = 16_384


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
    rows = _numbered(name, grid)
    head = list(itertools.islice(rows, HEAD_ROWS))
    if not any(cell.strip() for _, row in head for cell in row):
        raise InputError(f"{name} is empty.")
    width = max(_filled_length(row) for _, row in head)
    context.used_flags.add("no_header")
    if context.options.no_header:
        header, columns = [], [str(number) for number in range(1, width + 1)]
    else:
        index, _ = find_header([row for _, row in head], context.options)
        if _repeats_as_label(head[index][1], [row for _, row in head], context.options):
            raise InputError(
                f"{name}, row {index + 1}: this looks like data, not a header. "
                "Add --no-header, and give columns by number, such as --column text=1 --column label=2."
            )
        titles = [number for number, row in head[:index] if _filled_length(row)]
        if titles:
            context.notes.count("Rows above the header, skipped", f"{name}, row {titles[0]}", len(titles))
        header, head = head[index][1], head[index + 1 :]
        header = header[: max(_filled_length(header), width)]
        columns = _column_names(header)
    return Table(
        name,
        columns,
        _rows(name, itertools.chain(head, rows), header, columns, context),
        split,
        "row",
        has_header=bool(header),
    )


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


def _rows(
    name: str,
    rows: Iterable[tuple[int, list[str]]],
    header: list[str],
    columns: list[str],
    context: ReadContext,
) -> Iterator[tuple[int, Cells]]:
    width = len(columns)
    for number, row in rows:
        if len(row) > width and _filled_length(row) > width:
            is_known = context.options.no_header or header_score(header, context.options)
            raise InputError(
                f"{name}, row {number}: {_filled_length(row)} cells under {width} columns. "
                "Give every column a name and, in CSV, put a text that holds the separator in double quotes."
                + (
                    ""
                    if is_known
                    else " If the first row is data, add --no-header and give columns by number."
                )
            )
        # In a table of one column, a cell that is there but blank is a row whose text is blank.
        if not row or (width > 1 and not "".join(row).strip()):
            context.notes.count("Empty rows, skipped", f"{name}, row {number}")
        elif width > 1 and row[:width] == header:
            context.notes.count("Repeats of the header, skipped", f"{name}, row {number}")
        else:
            yield number, dict(itertools.zip_longest(columns, row[:width], fillvalue=""))
