"""How a table holds its texts, as its first rows show, and which of its rows count."""

import ast
import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tfdialog.data.options import ReadOptions
from tfdialog.data.tables.columns import Columns, has_text, name_key, turns_column
from tfdialog.data.tables.table import Cells, ReadContext, Table, as_cell, clean_text, parse_json

_SAMPLE_ROWS = 100
_VERDICTS = ("accept", "reject", "ignore")

_PlacedRows = Iterator[tuple[int, str, Cells]]


class Layout:
    """A table whose first rows have been looked at.

    Attributes:
        turns: The column that holds a list of turns in each row. It is blank if the table is flat.
        columns: The other columns, and their roles.
        verdicts: Which labels a person accepted.
        rows: The number, the place and the cells of each row, to be gone through once. If `filtered`, only
            those that --where lets through, less the rejected ones unless every row is to be answered.
    """

    def __init__(self, table: Table, context: ReadContext, filtered: bool = True) -> None:
        self.table, options = table, context.options
        rows = _placed_rows(table, options)
        head = list(itertools.islice(rows, 1 if table.live else _SAMPLE_ROWS))
        samples = [cells for _, _, cells in head]
        self._written = Columns(table.columns, options, table.name, samples, table.has_header)
        self.verdicts = Verdicts(self._written, options)
        self.turns = ""
        for _, place, cells in head:
            self.turns = turns_column(cells, place, options) or ""
            if self.turns or has_text(cells, options):
                break
        names = [name for name in table.columns if name not in (*self.verdicts.columns, self.turns or None)]
        if self.verdicts.label_column and self.verdicts.label_column not in names:
            names.append(self.verdicts.label_column)
        self.columns = replace(self._written, names=names)
        rows = itertools.chain(head, rows)
        self.rows = self._filtered(rows, context) if filtered else rows

    def _filtered(self, rows: _PlacedRows, context: ReadContext) -> _PlacedRows:
        passes = self._written.row_filter(strict=not self.turns)  # else the filter may be for the turns
        for number, place, cells in rows:
            if not passes(cells):
                context.notes.count("Rows left out by --where", place)
            elif context.row_by_row:
                yield number, place, cells
            elif self.verdicts.accepts(cells):
                yield number, place, self.verdicts.with_choice(cells)
            else:
                event = "Rows that were rejected or ignored (their answer is not accept), left out"
                context.notes.count(event, place)


def _placed_rows(table: Table, options: ReadOptions) -> _PlacedRows:
    """A table's rows with their places. In a sheet, the column that is named as the turns holds JSON text."""
    columns = Columns(table.columns, options, table.name)
    column = columns.find("turns") if columns.is_given("turns") else None
    for number, cells in table.rows:
        if column and isinstance(cell := cells.get(column), str) and cell.lstrip().startswith("["):
            cells = {**cells, column: parse_json(cell, f"{table.place(number)}, {column}")}
        yield number, table.place(number), cells


class Verdicts:
    """Prodigy's record of which rows a person accepted, and with what label. Most tables have none.

    Attributes:
        columns: Those that are the tool's own record, and so have no role. Empty if there are no verdicts.
        label_column: Where the label goes that the person chose among options, if the table has such.
    """

    def __init__(self, columns: Columns, options: ReadOptions) -> None:
        answer, choices = columns.named("answer"), columns.named("accept")
        given = {name_key(name) for _, name in options.named_roles()}
        given.update(name_key(names[0]) for names in options.recalled().values())
        answers = [value for cells in columns.samples if (value := _word(cells.get(answer or "")))]
        is_task = choices or columns.candidates("label") or columns.named("_task_hash")
        is_verdict = 2 * sum(value in _VERDICTS for value in answers) > len(answers)
        self._answer = answer if is_task and is_verdict and "answer" not in given else None
        label = columns.first("label") if columns.is_given("label") else columns.named("label") or "label"
        is_chosen = self._answer and (label == choices or not columns.is_given("label"))
        self._choices = choices if is_chosen else None
        self.label_column = label if self._choices else None
        own = [name for name in columns.names if name in (answer, choices, "options") or name.startswith("_")]
        self.columns = [name for name in own if self._answer and name_key(name) not in given]

    def accepts(self, cells: Cells) -> bool:
        return not self._answer or _word(cells.get(self._answer)) == "accept"

    def with_choice(self, cells: Cells) -> Cells:
        """The row with the options that were chosen as its label. A sheet holds their list as text."""
        if not (self._choices and self.label_column) or (chosen := cells.get(self._choices)) in (None, ""):
            return cells
        if isinstance(chosen, str) and chosen.startswith("["):
            with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                chosen = as_cell(ast.literal_eval(chosen))
        return {**cells, self.label_column: chosen}


def _word(cell: Any) -> str:
    return clean_text(cell).lower()
