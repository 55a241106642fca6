"""Every row of a file with all its columns, for commands that answer row by row."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from tfdialog.data.corpus import tables_of
from tfdialog.data.options import NO_OPTIONS, ReadOptions
from tfdialog.data.records import Shape
from tfdialog.data.sources.catalog import locate
from tfdialog.data.sources.in_memory import Data
from tfdialog.data.sources.stdin import StandardInput
from tfdialog.data.tables.assembly import Rows as NumberedRows
from tfdialog.data.tables.assembly import passing, peek_turns
from tfdialog.data.tables.columns import Columns
from tfdialog.data.tables.grouping import dialog_name, order_of
from tfdialog.data.tables.table import Cells, ReadContext, Table, as_text, clean_text
from tfdialog.data.tables.turns import TurnLists, text_of
from tfdialog.errors import InputError

CONTEXT_TURNS = 64
"""A row of a dialog table is given at most this many turns, its own included."""


@dataclass(frozen=True, slots=True)
class Row:
    cells: Cells
    """Every column, as it was written."""
    place: str
    text: str = ""
    """As it was written. A row whose text is blank is still a row."""
    label: str = ""
    context: tuple[str, ...] = ()
    """The dialog's turns up to and including this row."""


class Rows:
    """Made by `read_rows`. Each iteration streams the source anew."""

    def __init__(self, source: Data, options: ReadOptions, shape: Shape, live: bool) -> None:
        self._input = _Input(source, options, live)
        self._shape = shape
        self.notes: list[str] = []
        """Complete once the rows have been gone through."""
        self.text_column: str | None = None
        self.label_column: str | None = None
        names: dict[str, str] = {}
        context = self._input.new_context()
        for table in self._input.tables(context):
            turns, _ = peek_turns(table, context)
            columns = Columns(table.columns, context.options, table.name)
            names.update({name: name for name in table.columns})
            if table.columns and not turns:
                text, label = self._roles(columns)
                self.text_column, self.label_column = self.text_column or text, self.label_column or label
        self.columns = list(names)

    def _roles(self, columns: Columns) -> tuple[str, str | None]:
        text = columns.required("text")
        try:
            return text, columns.optional("label")
        except InputError:  # several columns could be the label, which only matters to those who name one
            if "label" in self._input.options.roles():
                raise
            return text, None

    def __iter__(self) -> Iterator[Row]:
        context = self._input.new_context()
        for table in self._input.tables(context):
            turns, rows = peek_turns(table, context)
            columns = Columns(table.columns, context.options, table.name)
            rows = passing(table, rows, columns, context, strict=not turns)
            if turns:
                yield from _dialog_rows(table, rows, turns, context)
            elif table.columns:
                yield from self._flat_rows(table, rows, columns)
        self.notes = context.notes.lines()

    def _flat_rows(self, table: Table, rows: NumberedRows, columns: Columns) -> Iterator[Row]:
        text, label = self._roles(columns)
        dialog_id = columns.optional("dialog_id") if self._shape == "dialogs" else None
        contexts = self._contexts(table, text, dialog_id, columns.optional("order")) if dialog_id else {}
        for number, cells in rows:
            place, cell = table.place(number), cells.get(text)
            words = text_of(cell, place) if isinstance(cell, list | dict) else as_text(cell)
            context: tuple[str, ...] = ()
            if number in contexts:
                turns, index = contexts[number]
                context = tuple(turns[max(0, index + 1 - CONTEXT_TURNS) : index + 1])
            elif self._shape == "dialogs":
                context = tuple(filter(None, map(clean_text, words.splitlines())))
            yield Row(cells, place, words, clean_text(cells.get(label or "")), context)

    def _contexts(
        self, table: Table, text: str, dialog_id: str, order: str | None
    ) -> dict[int, tuple[list[str], int]]:
        """For each row number, its dialog's texts and its index there. Later rows can be earlier turns."""
        again = next(
            other for other in self._input.tables(self._input.new_context()) if other.name == table.name
        )
        dialogs: dict[str, list[tuple[float, int, str]]] = {}
        for number, cells in again.rows:
            place = table.place(number)
            if words := text_of(cells.get(text), place):
                turn = order_of(cells.get(order), place) if order else number, number, words
                dialogs.setdefault(dialog_name(cells.get(dialog_id), place, dialog_id), []).append(turn)
        contexts = {}
        for turns in map(sorted, dialogs.values()):
            texts = [words for _, _, words in turns]
            contexts.update({number: (texts, index) for index, (_, number, _) in enumerate(turns)})
        return contexts


def read_rows(
    source: Data, options: ReadOptions = NO_OPTIONS, shape: Shape = "texts", *, live: bool = False
) -> Rows:
    """The rows of a file, folder or named set, or of standard input for `-`, in order.

    With the shape "dialogs" each row has a `context`: its list of turns, the lines of its text, or the
    turns of its dialog so far. With `live`, plain lines and JSON Lines on standard input are given as they
    arrive; they can then be gone through once, and `columns` are those of the first line.
    """
    return Rows(source, options, shape, live)


def read_table(source: Data, options: ReadOptions = NO_OPTIONS) -> Iterator[Row]:
    """The cells of every row, from a table that need have no text column."""
    opened = _Input(source, options)
    context = opened.new_context()
    for table in opened.tables(context):
        columns = Columns(table.columns, context.options, table.name)
        for number, cells in passing(table, table.rows, columns, context, strict=True):
            yield Row(cells, table.place(number))


def _dialog_rows(table: Table, rows: NumberedRows, listed: str, context: ReadContext) -> Iterator[Row]:
    turn_lists = TurnLists(context)
    for number, cells in rows:
        place = table.place(number)
        texts = tuple(text for text, *_ in turn_lists.read(cells.get(listed), place) if text)
        yield Row(cells, place, texts[-1] if texts else "", context=texts)


class _Input:
    """A source whose tables can be asked for several times."""

    def __init__(self, source: Data, options: ReadOptions, live: bool = False) -> None:
        self.options = options
        self.tables: Callable[[ReadContext], Iterator[Table]]
        if isinstance(source, str | os.PathLike) and str(source) == "-":
            self.tables = StandardInput(self.new_context(), live).tables
        else:
            found = locate(source)
            self.options = options.over(found.entry.reading) if found.entry else options
            self.tables = partial(tables_of, found)

    def new_context(self) -> ReadContext:
        return ReadContext(self.options, "texts")  # a line of plain text is a row, whatever the model
