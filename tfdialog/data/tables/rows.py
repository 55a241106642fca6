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
from tfdialog.data.tables.attributes import label_of
from tfdialog.data.tables.columns import Columns
from tfdialog.data.tables.grouping import arrange, group_rows
from tfdialog.data.tables.internal_notes import InternalNotes
from tfdialog.data.tables.layout import Layout
from tfdialog.data.tables.ordering import Ordering
from tfdialog.data.tables.table import Cells, ReadContext, Table, as_text, clean_text, text_of
from tfdialog.data.tables.turn_lists import TurnLists
from tfdialog.data.tables.turns import TurnReader

CONTEXT_TURNS = 64
"""A row of a dialog table is given at most this many turns, its own included."""


@dataclass(frozen=True, slots=True)
class Row:
    """One row to answer.

    Attributes:
        cells: Every column, as it was written.
        place: The file and the row, for messages.
        text: The text as it was written. A row whose text is blank is still a row.
        label: The row's label, or "" if it has none or a person rejected it.
        context: The dialog's turns up to and including this row.

    >>> Row({"text": "hi"}, "a.csv, row 2", "hi").label
    ''
    """

    cells: Cells
    place: str
    text: str = ""
    label: str = ""
    context: tuple[str, ...] = ()


class Rows:
    """The rows that `read_rows` found. Each iteration streams the source anew.

    Attributes:
        columns: The names of all the columns.
        text_column: The one that holds the texts, unless the rows hold lists of turns.
        label_column: The one that holds the labels, if any does.
        verdict_columns: Those in which a labelling tool recorded whether each label was accepted.
        notes: What was left out or looks wrong. It is complete once the rows have been gone through.

    >>> rows = read_rows([{"id": 7, "Message": "hi"}])
    >>> rows.columns, rows.text_column, rows.label_column
    (['id', 'Message'], 'Message', None)
    """

    def __init__(self, source: Data, options: ReadOptions, shape: Shape, live: bool) -> None:
        self._input = _Input(source, options, live)
        self._given, self._shape = options, shape
        self.notes: list[str] = []
        self.text_column: str | None = None
        self.label_column: str | None = None
        self.verdict_columns: set[str] = set()
        names: dict[str, None] = {}
        context = self._input.new_context()
        for table in self._input.tables(context):
            layout = Layout(table, context)
            names.update(dict.fromkeys(table.columns))
            self.verdict_columns.update(layout.verdicts.columns)
            if table.columns and not layout.turns:
                text, label = _text_and_label(layout.columns)
                self.text_column, self.label_column = self.text_column or text, self.label_column or label
        self.columns = list(names)

    def __iter__(self) -> Iterator[Row]:
        context = self._input.new_context()
        used_roles = {"text", "label"}
        for table in self._input.tables(context):
            layout = Layout(table, context)
            if layout.turns:
                yield from _dialog_rows(layout, layout.turns, context, used_roles)
            elif table.columns:
                yield from self._flat_rows(layout, used_roles)
        for role, column in self._given.named_roles():
            if role not in used_roles:
                context.notes.add(f"--column {role}={column} has no effect on the answers to these rows.")
        self.notes = context.notes.lines()

    def _flat_rows(self, layout: Layout, used_roles: set[str]) -> Iterator[Row]:
        text, label = _text_and_label(layout.columns)
        histories = self._histories(layout, used_roles) if self._shape == "dialogs" else {}
        for number, cells in layout.rows:
            place, cell = layout.table.place(number), cells.get(text)
            words = text_of(cell, place) if isinstance(cell, list | dict) else as_text(cell)
            history: tuple[str, ...] = ()
            if number in histories and words.strip():
                turns, index = histories[number]
                history = tuple(turns[max(0, index + 1 - CONTEXT_TURNS) : index + 1])
            elif self._shape == "dialogs":
                history = tuple(filter(None, map(clean_text, words.splitlines())))
            accepted = layout.verdicts.with_choice(cells) if layout.verdicts.accepts(cells) else {}
            yield Row(cells, place, words, label_of(accepted.get(label or "")), history)

    def _histories(self, layout: Layout, used_roles: set[str]) -> dict[int, tuple[list[str], int]]:
        """For each row number, its dialog's texts and its index there. Later rows can be earlier turns."""
        columns = layout.columns
        threaded = columns.optional("parent_id") and (
            columns.candidates("id") or columns.is_given("parent_id")
        )
        if layout.table.live or not (columns.optional("dialog_id") or threaded):
            return {}
        context = self._input.new_context()
        again = Layout(next(t for t in self._input.tables(context) if t.name == layout.table.name), context)
        again.rows = again.unfiltered_rows  # a row that --where leaves out is still part of the history
        reader = TurnReader(columns, context, Ordering(), nested=False)
        reader.roles.pop("split", None)
        used_roles |= {"dialog_id", "private", *reader.roles}
        histories = {}
        for _, records in group_rows(
            again, reader, lambda _cells, _place: {}, context.notes, InternalNotes(context)
        ):
            texts: list[str] = []
            for record in (record for record in records if record.turns):
                histories[record.number] = texts, len(texts)
                texts += [turn.text for turn in record.turns]
        return histories


def read_rows(
    source: Data, options: ReadOptions = NO_OPTIONS, shape: Shape = "texts", *, live: bool = False
) -> Rows:
    """Opens data whose rows are each to be answered, such as the file given to `predict`.

    Args:
        source: A path, a named set, a DataFrame, a list of records, or `-` for standard input.
        options: Which columns and rows to read, and how.
        shape: With "dialogs" each row has a `context`: its list of turns, the lines of its text, or the
            turns of its dialog so far.
        live: Whether to give plain lines and JSON Lines on standard input as they arrive. They can then
            be gone through once, and `columns` are those of the first line.

    Returns:
        The rows, in the order of the source.

    >>> table = [{"dialog_id": 1, "text": "Tea?"}, {"dialog_id": 1, "text": "Yes."}]
    >>> [row.context for row in read_rows(table, shape="dialogs")]
    [('Tea?',), ('Tea?', 'Yes.')]
    """
    return Rows(source, options, shape, live)


def read_table(source: Data, options: ReadOptions = NO_OPTIONS) -> Iterator[Row]:
    """Reads a table that need have no text column.

    Args:
        source: As for `read_rows`.
        options: Which rows to read, and how.

    Returns:
        Rows that have only their `cells` and `place`.

    >>> [row.cells for row in read_table([{"item": 1, "verdict": "A"}])]
    [{'item': '1', 'verdict': 'A'}]
    """
    opened = _Input(source, options)
    context = opened.new_context()
    for table in opened.tables(context):
        yield from (Row(cells, table.place(number)) for number, cells in Layout(table, context).rows)


def _text_and_label(columns: Columns) -> tuple[str, str | None]:
    """Several columns could be the label. That only matters to those who name one."""
    text = columns.required("text")
    labels = [columns.required("label")] if columns.is_given("label") else columns.candidates("label")
    return text, labels[0] if len(labels) == 1 else None


def _dialog_rows(layout: Layout, listed: str, context: ReadContext, used_roles: set[str]) -> Iterator[Row]:
    turn_lists, internal = TurnLists(context), InternalNotes(context)
    for number, cells in layout.rows:
        place = layout.table.place(number)
        records = [
            reader.read(item, {}, number, place)
            for item, reader in turn_lists.items(cells.get(listed), place)
        ]
        internal.blank_out(records, layout.table)
        paths = arrange(records, turn_lists.ordering, layout.table, context.notes)
        texts = tuple(turn.text for path in paths[-1:] for record in path for turn in record.turns)
        yield Row(cells, place, texts[-1] if texts else "", context=texts)
    used_roles |= {"turns", "private", *turn_lists.roles}


class _Input:
    """A source whose tables can be asked for several times."""

    def __init__(self, source: Data, options: ReadOptions, live: bool = False) -> None:
        self._options = options
        self.tables: Callable[[ReadContext], Iterator[Table]]
        if isinstance(source, str | os.PathLike) and str(source) == "-":
            self.tables = StandardInput(self.new_context(), live).tables
        else:
            found = locate(source)
            self._options = options.over(found.entry.reading) if found.entry else options
            self.tables = partial(tables_of, found)

    def new_context(self) -> ReadContext:
        return ReadContext(self._options, "texts", row_by_row=True)
