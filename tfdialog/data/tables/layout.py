"""How a table holds its texts, as its first rows show."""

import itertools
from collections.abc import Iterator

from tfdialog.data.formats.json_text import parse_json
from tfdialog.data.options import ReadOptions
from tfdialog.data.tables.columns import Columns, header_score, turns_column
from tfdialog.data.tables.table import Cells, NumberedRows, ReadContext, Table
from tfdialog.data.tables.verdicts import Verdicts

_SAMPLE_ROWS = 100


class Layout:
    """A table with its columns looked at.

    Attributes:
        columns: Finds the column of each role.
        turns: The column that holds a list of turns in each row. If None, the table is flat.
        verdicts: Which labels a person accepted.
        rows: The rows that --where lets through, less the rejected ones unless every row is to be answered.
            They can be gone through once.
        unfiltered_rows: All the rows, to be gone through instead of `rows`.
    """

    def __init__(self, table: Table, context: ReadContext) -> None:
        self.table = table
        rows = _with_lists_parsed(table, context.options)
        head = list(itertools.islice(rows, 1 if table.live else _SAMPLE_ROWS))
        samples = [cells for _, cells in head]
        self._written = Columns(table.columns, context.options, table.name, samples, table.has_header)
        self.verdicts = Verdicts(self._written, context.options)
        names = [name for name in table.columns if name not in self.verdicts.columns]
        if self.verdicts.label_column and self.verdicts.label_column not in names:
            names.append(self.verdicts.label_column)
        self.columns = Columns(names, context.options, table.name, samples, table.has_header)
        self.turns: str | None = None
        for number, cells in head:
            self.turns = turns_column(cells, table.place(number), context.options)
            texts = [name for name, cell in cells.items() if isinstance(cell, str)]
            if self.turns or header_score(texts, context.options):
                break
        self.unfiltered_rows: NumberedRows = itertools.chain(head, rows)
        self.rows: NumberedRows = self._filtered(self.unfiltered_rows, context)

    def _filtered(self, rows: NumberedRows, context: ReadContext) -> Iterator[tuple[int, Cells]]:
        passes = self._written.row_filter(strict=self.turns is None)  # else the filter may be for the turns
        for number, cells in rows:
            if not passes(cells):
                context.notes.count("Rows left out by --where", self.table.place(number))
            elif context.row_by_row:
                yield number, cells
            elif self.verdicts.accepts(cells):
                yield number, self.verdicts.with_choice(cells)
            else:
                context.notes.count(
                    "Rows that were rejected or ignored (their answer is not accept), left out",
                    self.table.place(number),
                )


def _with_lists_parsed(table: Table, options: ReadOptions) -> Iterator[tuple[int, Cells]]:
    """A sheet can hold a list of turns only as JSON text, in the column that the user names."""
    columns = Columns(table.columns, options, table.name)
    column = columns.find("turns") if columns.is_given("turns") else None
    for number, cells in table.rows:
        if column and isinstance(cell := cells.get(column), str) and cell.lstrip().startswith("["):
            cells = {**cells, column: parse_json(cell, f"{table.place(number)}, {column}")}
        yield number, cells
