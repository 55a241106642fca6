"""How a table holds its texts, as its first rows show, and which of its rows count."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tfdialog.data.options import ReadOptions
from tfdialog.data.records import LABEL
from tfdialog.data.tables.columns import Columns, has_text, is_usual_name, nested_names, turns_column
from tfdialog.data.tables.nested import fields_at, score_of, unpacked
from tfdialog.data.tables.table import (
    Cells,
    ReadContext,
    Table,
    clean_text,
    format_names,
    name_key,
    parse_json,
)

_SAMPLE_ROWS = 100
_VERDICTS = ("accept", "reject", "ignore")
_COUNT = re.compile(r"[2-9]|[1-9]\d+")
_DUMMY_PREFIX = re.compile(r"^(label|intent|category|class|cats)[_.](?=.)", re.IGNORECASE)

_PlacedRows = Iterator[tuple[int, str, Cells]]


class Layout:
    """A table whose first rows have been looked at.

    With `tickets`, a row that has a subject and a body is one text, even if its answers are listed beside it.

    Attributes:
        table: The table, whose columns include the nested fields that are read.
        turns: The column that holds a list of turns in each row. It is blank if the table is flat.
        columns: The other columns, and their roles.
        verdicts: Which labels a person accepted.
        rows: The number, the place and the cells of each row, to be gone through once. If `filtered`, only
            those that --where lets through, less the rejected ones unless every row is to be answered.
    """

    def __init__(
        self, table: Table, context: ReadContext, filtered: bool = True, tickets: bool = False
    ) -> None:
        options, rows = context.options, _placed_rows(table, context.options)
        head = list(itertools.islice(rows, 1 if table.live else _SAMPLE_ROWS))
        rows, samples = itertools.chain(head, rows), [cells for _, _, cells in head]
        written = set(map(name_key, table.columns))
        paths = [path for path in nested_names(samples, options) if name_key(path) not in written]
        if paths := list({path: None for cells in samples for path in fields_at(cells, paths)}):
            table = replace(table, columns=[*table.columns, *paths])
            samples = [cells | fields_at(cells, paths) for cells in samples]
            rows = ((number, place, cells | fields_at(cells, paths)) for number, place, cells in rows)
        self.table = table
        self._written = columns = Columns(table.columns, options, table.name, samples, table.has_header)
        self.verdicts = Verdicts(columns, options)
        self.turns = ""
        is_ticket = tickets and columns.subject and columns.candidates("text") and options.reads_subjects()
        for cells in () if is_ticket and not columns.is_given("turns") else samples:
            self.turns = turns_column(cells, table.name, options) or ""
            if self.turns or has_text(cells, options):
                break
        has_classes = not self.turns and (tickets or not (context.shape or columns.candidates("dialog_id")))
        self._classes = _class_columns(columns) if has_classes and not self.verdicts.columns else []
        others = (*self.verdicts.columns, *self._classes, self.turns or None)
        names = [name for name in table.columns if name not in others]
        if (label := LABEL if self._classes else self.verdicts.label_column) and label not in names:
            names.append(label)
        self.columns = replace(columns, names=names)
        if self._classes and not context.row_by_row and any(len(self._marked(row)) != 1 for row in samples):
            context.notes.add(f"Columns of 0 and 1 that are read as labels: {format_names(self._classes)}.")
        self.rows = self._filtered(rows, context) if filtered else rows

    def labelled(self, cells: Cells) -> Cells:
        """The row with the label that its columns of 0 and 1 give it, or that a person chose for it."""
        if not self._classes:
            return self.verdicts.with_choice(cells)
        scores = {score_of(cells[name]) for name in self._classes if clean_text(cells.get(name))}
        return {**cells, LABEL: self._marked(cells) or ([] if scores == {0} else None)}

    def _marked(self, cells: Cells) -> list[str]:
        return [_DUMMY_PREFIX.sub("", name) for name in self._classes if score_of(cells.get(name)) == 1]

    def _filtered(self, rows: _PlacedRows, context: ReadContext) -> _PlacedRows:
        passes = self._written.row_filter(strict=not self.turns)  # else the filter may be for the turns
        for number, place, cells in rows:
            if not passes(cells):
                context.notes.count("Rows left out by --where", place)
            elif context.row_by_row:
                yield number, place, cells
            elif self.verdicts.accepts(cells):
                odd = sum(score_of(cells.get(name)) not in (0, 1) for name in self._classes)
                context.notes.count(
                    "Cells of the labels' columns that are neither 0 nor 1, read as blank", place, odd
                )
                yield number, place, self.labelled(cells)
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


def _class_columns(columns: Columns) -> list[str]:
    """In a table without a label column, the columns of 0 and 1 that stand for labels.

    A ticket has such flags too. So nearly each row must mark just one, or else these are most of the table.
    """
    rows, labels = columns.samples, columns.candidates("label")
    if not rows or columns.is_turned_off("label") or columns.is_given("label") or columns.named(LABEL):
        return []
    scores = {name: [score_of(row.get(name)) for row in rows] for name in columns.names}
    binary, unsure = [], []
    for name in (name for name in columns.names if name_key(name) != "id"):
        filled = [score for row, score in zip(rows, scores[name], strict=True) if clean_text(row.get(name))]
        if (clean := sum(score in (0, 1) for score in filled)) > 0.9 * len(filled):
            binary.append(name)
        elif clean >= 2 * len(filled) / 3 and not any(
            _COUNT.fullmatch(clean_text(row.get(name))) for row in rows
        ):
            # A label's column may have a stray cell, and a rare label's may be blank in all the first rows.
            unsure.append(name)
    marked = [names for n in range(len(rows)) if (names := [x for x in binary if scores[x][n] == 1])]
    single = [names[0] for names in marked if len(names) == 1]
    # The first rows of a sorted table have one class, but so have a ticket's flags that never change.
    is_sorted = len(rows) == _SAMPLE_ROWS and len(binary) > 1 and len(columns.names) - len(binary) <= 3
    is_one_hot = len(single) >= max(0.9 * len(marked), 0.5 * len(rows))
    is_prefixed = len(prefixed := list(filter(_DUMMY_PREFIX.match, binary))) > 1
    others = len(columns.names) - len(binary) - len(unsure)
    is_multi_hot = len(set(map(tuple, marked))) > 1 and len(binary) >= others
    if not set(labels) <= set(binary):
        return []
    if is_prefixed:
        return [*prefixed, *filter(_DUMMY_PREFIX.match, unsure)]
    if is_multi_hot or (is_one_hot and (len(set(single)) > 1 or is_sorted)):
        return [*binary, *(name for name in unsure if not is_usual_name(name))]
    return []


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
        return {**cells, self.label_column: unpacked(chosen)}


def _word(cell: Any) -> str:
    return clean_text(cell).lower()
