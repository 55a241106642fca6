"""Every row of a file or of standard input with all its columns, for commands that answer row by row."""

import contextlib
import itertools
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tfdialog.data.atomic import scratch_folder
from tfdialog.data.files import ENCODING_SAMPLE, MAX_LINE, File, guess_encoding, note_guess
from tfdialog.data.formats.dispatch import is_plain_line, read_tables
from tfdialog.data.formats.json_rows import cells_of
from tfdialog.data.formats.mail import opens_mail
from tfdialog.data.options import NO_OPTIONS, ReadOptions
from tfdialog.data.records import Shape
from tfdialog.data.sources import Data, Source, locate
from tfdialog.data.tables.attributes import label_of
from tfdialog.data.tables.columns import Columns, has_text, turns_column
from tfdialog.data.tables.layout import Layout
from tfdialog.data.tables.nested import text_of
from tfdialog.data.tables.table import Cells, ReadContext, Table, clean_text, parse_json
from tfdialog.data.tables.turns import RecordReader, TurnReader
from tfdialog.errors import InputError

_CONTEXT_TURNS = 64
"""A row of a dialog table is given at most this many turns, its own included."""
_STDIN = "standard input"


@dataclass(frozen=True, slots=True)
class Row:
    """One row to answer.

    Attributes:
        cells: Every column, as it was written.
        place: The file and the row, for messages.
        text: The text as it was written, below its subject. A row whose text is blank is still a row.
        label: The row's labels as `join_labels` gives them, or "" if it is unlabelled or was rejected.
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
        text_column: The one of `columns` that holds the texts, unless several do or the rows hold turns.
        label_column: The one that holds the labels, if any does.
        verdict_columns: Those in which a labelling tool recorded whether each label was accepted.
        notes: What was left out or looks wrong. It is complete once the rows have been gone through.

    >>> rows = read_rows([{"id": 7, "Message": "hi"}])
    >>> rows.columns, rows.text_column, rows.label_column
    (['id', 'Message'], 'Message', None)
    """

    def __init__(self, source: Data, options: ReadOptions, shape: Shape, live: bool) -> None:
        self._source, self._options = _open(source, options, live)
        self._given, self._shape = options, shape
        self.notes: list[str] = []
        self.text_column: str | None = None
        self.label_column: str | None = None
        self.verdict_columns: set[str] = set()
        names: dict[str, None] = {}
        for layout in self._layouts(_row_by_row(self._options)):
            names.update(dict.fromkeys(layout.table.columns))
            self.verdict_columns.update(layout.verdicts.columns)
            if layout.table.columns and not layout.turns:
                text, label = _text_and_label(layout.columns)
                self.text_column = self.text_column or (text[0] if len(text) == 1 else None)
                self.label_column = self.label_column or label
        self.columns = list(names)

    def __iter__(self) -> Iterator[Row]:
        context, used_roles = _row_by_row(self._options), {"text", "label"}
        for layout in self._layouts(context):
            if layout.turns:
                yield from _dialog_rows(layout, context, used_roles)
            elif layout.table.columns:
                yield from self._flat_rows(layout, context, used_roles)
        for role, column in self._given.named_roles():
            if role not in used_roles:
                context.notes.add(f"--column {role}={column} has no effect on the answers to these rows.")
        if self._given.label_separator and not self.label_column:
            context.notes.add("--label-separator has no effect, since these rows have no label column.")
        self.notes = context.notes.lines()

    def _layouts(self, context: ReadContext) -> Iterator[Layout]:
        return (
            Layout(table, context, tickets=self._shape == "texts") for table in self._source.tables(context)
        )

    def _flat_rows(self, layout: Layout, context: ReadContext, used_roles: set[str]) -> Iterator[Row]:
        (text, label), separator = _text_and_label(layout.columns), self._options.label_delimiter()
        histories = self._histories(layout, used_roles) if self._shape == "dialogs" else {}
        layout.columns.note_prose([*text, layout.columns.first("reply") or ""], context.notes)
        for number, place, cells in layout.rows:
            words = text_of(cells, text, place)
            history: tuple[str, ...] = ()
            if number in histories and words.strip():
                turns, index = histories[number]
                history = tuple(turns[max(0, index + 1 - _CONTEXT_TURNS) : index + 1])
            elif self._shape == "dialogs":
                lines = words.splitlines() if len(text) == 1 else [words]  # a ticket is one turn
                history = tuple(filter(None, map(clean_text, lines)))
            accepted = layout.labelled(cells) if layout.verdicts.accepts(cells) else {}
            yield Row(cells, place, words, label_of(accepted.get(label or ""), separator), history)

    def _histories(self, layout: Layout, used_roles: set[str]) -> dict[int, tuple[list[str], int]]:
        """For each row number, its dialog's texts and its index there. Later rows can be earlier turns."""
        columns = layout.columns
        has_ids = columns.candidates("id") or columns.is_given("parent_id")
        is_threaded = columns.optional("parent_id") and has_ids
        if layout.table.live or not (columns.optional("dialog_id") or is_threaded):
            return {}
        context = _row_by_row(self._options)
        table = next(table for table in self._source.tables(context) if table.name == layout.table.name)
        again = Layout(table, context, filtered=False)  # a row that --where leaves out is still history
        reader = TurnReader(columns, context)
        reader.roles.pop("split", None)
        used_roles |= {"dialog_id", "private", *reader.roles}
        histories = {}
        for _, records in RecordReader(context).grouped(again, reader):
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
        source: The data, or `-` for standard input.
        shape: With "dialogs" each row has a `context`: its list of turns, the lines of its text, or the
            turns of its dialog so far.
        live: Whether to give plain lines and JSON Lines on standard input as they arrive. They can then
            be gone through once, and `columns` are those of the first line.

    >>> table = [{"dialog_id": 1, "text": "Tea?"}, {"dialog_id": 1, "text": "Yes."}]
    >>> [row.context for row in read_rows(table, shape="dialogs")]
    [('Tea?',), ('Tea?', 'Yes.')]
    """
    return Rows(source, options, shape, live)


def read_table(source: Data, options: ReadOptions = NO_OPTIONS) -> Iterator[Row]:
    """The rows of a table that need have no text column. They have only their `cells` and `place`.

    >>> [row.cells for row in read_table([{"item": 1, "verdict": "A"}])]
    [{'item': '1', 'verdict': 'A'}]
    """
    opened, options = _open(source, options)
    context = _row_by_row(options)
    for table in opened.tables(context):
        yield from (Row(cells, place) for _, place, cells in Layout(table, context).rows)


def _open(source: Data, given: ReadOptions, live: bool = False) -> tuple["Source | _Stdin", ReadOptions]:
    """A source whose tables can be asked for several times, and the options to read it with."""
    if isinstance(source, str | os.PathLike) and str(source) == "-":
        return _Stdin(given, live), given
    found = locate(source)
    return found, found.reading(given)


def _row_by_row(options: ReadOptions) -> ReadContext:
    return ReadContext(options, "texts", row_by_row=True)


def _text_and_label(columns: Columns) -> tuple[list[str], str | None]:
    """The text's columns and the label column. Where several could be the label, none is taken."""
    text = columns.texts()
    labels = [columns.required("label")] if columns.is_given("label") else columns.candidates("label")
    return text, labels[0] if len(labels) == 1 else None


def _dialog_rows(layout: Layout, context: ReadContext, used_roles: set[str]) -> Iterator[Row]:
    """Rows that each hold a list of turns. Of a thread, the last branch is answered."""
    records = RecordReader(context)
    for number, place, cells in layout.rows:
        paths = records.ordering.arrange(records.listed(cells.get(layout.turns), number, place))
        texts = tuple(turn.text for path in paths[-1:] for record in path for turn in record.turns)
        yield Row(cells, place, texts[-1] if texts else "", context=texts)
    used_roles |= {"turns", "private", *records.roles}


class _Stdin:
    """Standard input as a table.

    If `live`, plain lines and JSON Lines are given as they arrive, and can be gone through only once. All
    else is read from a copy.
    """

    def __init__(self, options: ReadOptions, live: bool) -> None:
        self._stream = sys.stdin.buffer
        self._first_line = first = self._stream.readline(MAX_LINE)
        self._is_json: bool | None = None
        # NUL and the byte order mark are signs of UTF-16, which cannot be cut into lines as bytes.
        if live and first.endswith(b"\n") and not re.search(rb"\0|^\xff\xfe|^\xfe\xff", first):
            self._is_json = _is_json_row(_decode(first, options.encoding or guess_encoding([first])), options)
        if self._is_json is None:
            cleanup = contextlib.ExitStack()
            weakref.finalize(self, cleanup.close)
            path = cleanup.enter_context(scratch_folder(Path(tempfile.gettempdir()), "tfdialog")) / "input"
            with path.open("wb") as copy:
                copy.write(first)
                shutil.copyfileobj(self._stream, copy)
            self._copy = replace(File.at(path, options.encoding), name=_STDIN)

    def tables(self, context: ReadContext) -> Iterator[Table]:
        if self._is_json is None:
            return read_tables([self._copy], context)
        rows = self._arriving_rows(context)
        first = next(rows)
        return iter([Table(_STDIN, list(first[1]), itertools.chain([first], rows), live=True)])

    def _arriving_rows(self, context: ReadContext) -> Iterator[tuple[int, Cells]]:
        """The rows as they arrive. The encoding of each line is guessed from the lines so far."""
        sample, guess = b"", "utf-8"
        later_lines = iter(lambda: self._stream.readline(MAX_LINE + 1), b"")
        for number, raw in enumerate(itertools.chain([self._first_line], later_lines), 1):
            if len(raw) > MAX_LINE:
                raise InputError(f"{_STDIN}, line {number}: over the limit of {MAX_LINE:,} characters.")
            if not context.options.encoding and not raw.isascii():
                if len(sample) < ENCODING_SAMPLE:
                    guess = guess_encoding([sample := sample + raw])
                note_guess(guess, _STDIN, context.notes)
            line = _decode(raw, context.options.encoding or guess)
            if not self._is_json:
                yield number, {"text": line}
            elif line.strip():
                yield number, cells_of(parse_json(line, _STDIN, number))


def _decode(line: bytes, encoding: str) -> str:
    """A line without its end. A bad byte is replaced, so that the stream goes on."""
    return line.decode(encoding, "replace").lstrip("\ufeff").rstrip("\r\n")


def _is_json_row(line: str, options: ReadOptions) -> bool | None:
    """True for a row of JSON Lines, False for a plain text, and None if lines do not stand by themselves."""
    if not line.strip() or any(mark in line for mark in "\r\x1f\t") or opens_mail(line):
        return None
    if line.lstrip()[0] not in "{[":
        return False if is_plain_line(line, options) else None
    try:
        cells = parse_json(line, _STDIN, 1)
    except InputError:  # the first line of a longer document, or text that opens with a bracket
        return None
    if not isinstance(cells, dict):
        return None
    columns = Columns(list(cells), options, _STDIN)
    needs_other_rows = columns.candidates("dialog_id") or columns.candidates("parent_id")
    is_row = has_text(cells, options) and not needs_other_rows
    return True if is_row or turns_column(cells, _STDIN, options) else None
