"""Reading turns from records, and gathering them into dialogs.

A record is a table's row, or an item in a list of turns.
"""

import itertools
import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any

import msgspec

from tfdialog.data.records import MAX_TURNS, MODEL_LABELLED, Turn
from tfdialog.data.tables.columns import Columns, attribute_name
from tfdialog.data.tables.internal_notes import InternalNotes, NoteMarks, is_system_notice
from tfdialog.data.tables.layout import Layout
from tfdialog.data.tables.nested import fields_at, names_of, text_of
from tfdialog.data.tables.ordering import Ordering, Position, TurnRecord, reply_paths
from tfdialog.data.tables.splits import split_of
from tfdialog.data.tables.table import Cells, ReadContext, as_text, clean_text, is_flat
from tfdialog.errors import InputError

_TIME_COLUMNS = (
    "timestamp timestamp_ms sent_at created_at created created_on created_time created_date created_utc "
    "created_date_time create_time creation_time creation_date date_created sys_created_on sent sent_date "
    "date_sent posted_at posted received_at received published_at create_at datetime ts date time"
)
_DELETED = ("[deleted]", "[removed]")
_ID_DECORATION = re.compile(r"^t[13]_|\.0$")  # Reddit's prefixes, and what pandas adds in a column with gaps
_MESSAGE_KEYS = (("role", "content"), ("from", "value"))  # OpenAI's and ShareGPT's
_UNSPOKEN = ("system", "developer", "tool", "function")
_MAX_READERS = 1_000
_DECODER = msgspec.json.Decoder(TurnRecord)

_NamedRecords = Iterator[tuple[str, list[TurnRecord]]]
Labeller = Callable[[Cells, "TurnReader", str], dict[str, str]]
"""Gives the labels of a record, from its cells, its reader and its place."""


class TurnReader:
    """Reads the records that have the given columns, so that each role means the same in every format.

    The items of lists are in order unless they say otherwise, and all their readers share `list_ordering`.
    The rows of a flat table have none.

    Attributes:
        roles: The column of each role that the records have.
        used: The columns that are read, or that repeat one which is, and so are no attributes.
        passes: Whether an item of a list passes --where.
    """

    def __init__(self, columns: Columns, context: ReadContext, list_ordering: Ordering | None = None) -> None:
        self.columns, self._context, nested = columns, context, list_ordering is not None
        self.ordering = list_ordering or Ordering(context.notes)
        self.passes = columns.row_filter(strict=False)
        self._order_is_optional = nested and not columns.is_given("order")
        find = columns.find if nested else columns.optional
        roles = {role: find(role) for role in ("text", "speaker", "reply", "split")}
        roles["order"] = columns.first("order") if self._order_is_optional else columns.optional("order")
        if columns.is_given("parent_id"):
            roles |= {"parent_id": find("parent_id"), "id": find("id") if nested else columns.required("id")}
        elif columns.first("parent_id") and columns.first("id"):
            roles |= {role: columns.first(role) for role in ("parent_id", "id")}
        holds_text = is_flat(cells.get(roles["reply"] or "") for cells in columns.samples)
        if not (holds_text or columns.is_given("reply")):  # an `output` can be a tool's result
            roles["reply"] = None
        if roles["reply"] and roles["speaker"]:
            # A record is either one speaker's turn, or a message with another's answer.
            is_turn = nested or columns.is_given("speaker") or _speakers_change(columns, roles["speaker"])
            roles["reply" if is_turn and not columns.is_given("reply") else "speaker"] = None
        self.roles = {role: column for role, column in roles.items() if column}
        self._marks = NoteMarks(columns, context)
        self._texts = columns.texts(with_subject=False) if "text" in self.roles else []
        is_ordered = columns.is_given("order") or columns.is_turned_off("order")
        self._times = [] if is_ordered else list(filter(None, map(columns.named, _TIME_COLUMNS.split())))
        self.used = [*self.roles.values(), *columns.twins(self._texts), *self._times]

    def read(self, cells: Cells, number: int, place: str, label: Labeller | None) -> TurnRecord:
        """One record. Its `turns` are empty if it has no text."""
        found = {role: cells.get(column) for role, column in self.roles.items()}
        record = TurnRecord(number, place, ())
        if is_system_notice(cells):
            self._context.notes.count("System notices, skipped", place)
        else:
            record.turns = self._turns(found, cells, label(cells, self, place) if label else {}, place)
        if "parent_id" in found:
            record.id = _ID_DECORATION.sub("", clean_text(found.get("id")))
            record.parent_id = _ID_DECORATION.sub("", clean_text(found["parent_id"]))
        if record.turns:
            record.marks = self._marks.of(cells, place)
            record.split = split_of(found.get("split"), place)
            record.position = self._position(found["order"], place) if "order" in found else None
            if self._times and not record.position:
                record.time = self._time(cells)
        return record

    def _time(self, cells: Cells) -> Position | None:
        """The time in the first column that holds one. A date can have its time of day beside it."""
        written = {name.lower(): clean_text(cells.get(name)) for name in self._times}
        if "date" in written and "time" in written:
            written = {"both": f"{written['date']} {written['time']}", **written}
        times = (self.ordering.time(cell, "stamp" in name) for name, cell in written.items())
        return next(filter(None, times), None)

    def _turns(self, found: Cells, cells: Cells, labels: dict[str, str], place: str) -> tuple[Turn, ...]:
        text = clean_text(text_of(cells, self._texts, place))
        if "parent_id" in found and text in _DELETED:
            text = ""
        if "reply" not in found:
            turn = Turn(text, labels, ", ".join(names_of(found.get("speaker"), place)))
            return (_with_confidences(turn, cells, place),) if text else ()
        # A chat model is steered by the answer's attributes, and a tagger learns those of the message.
        text_labels, reply_labels = ({}, labels) if self._context.shape == "dialogs" else (labels, {})
        message = Turn(text, text_labels, attribute_name(self.roles.get("text", "text")))
        answer = clean_text(text_of(cells, [self.roles["reply"]], place))
        reply = Turn(answer, reply_labels, attribute_name(self.roles["reply"]))
        return tuple(turn for turn in (message, reply) if turn.text)

    def _position(self, cell: Any, place: str) -> Position | None:
        position = self.ordering.position(cell)
        if position is None and not self._order_is_optional:
            raise InputError(
                f"{place}: the order {clean_text(cell)[:40]!r} is neither a number nor a time such as "
                "2024-05-31 14:30. To take turns in the order of the rows, add --column order="
            )
        return position


class RecordReader:
    """Gathers the records of each dialog, from a list or from a flat table, less the internal notes.

    Attributes:
        internal: The internal notes that were left out.
        ordering: The order of the items in lists.
        text_key: The key under which an item that is a bare string is read.
        keys: Every key that an item of a list had.
        roles: Every role that one of those keys played.
    """

    def __init__(self, context: ReadContext) -> None:
        self._context, self._notes = context, context.notes
        self._readers: dict[tuple[str, ...], TurnReader] = {}
        self._first_columns: Columns | None = None
        self.text_key = context.options.roles().get("text", ["text"])[0]
        self._paths = context.options.paths()
        self.internal, self.ordering = InternalNotes(context), Ordering(context.notes)
        self.keys: dict[str, None] = {}
        self.roles: set[str] = set()

    def listed(self, items: Any, number: int, place: str, label: Labeller | None = None) -> list[TurnRecord]:
        """The records of the list of turns in row `number`, as they are listed."""
        if not isinstance(items, list):
            if clean_text(items):
                raise InputError(f"{place}: the turns must be a list.")
            return []
        records = []
        for item in items:
            if isinstance(item, list):
                raise InputError(
                    f"{place}: a turn must be a string or an object, not a list. "
                    'Write each dialog as {"turns": ["Hello", "Hi"]}.'
                )
            cells = item if isinstance(item, dict) else {self.text_key: item}
            if self._paths:
                cells = cells | fields_at(cells, self._paths)
            if isinstance(cells.get("labels"), dict):
                cells = {**cells["labels"], **cells}
            if any(body in cells and cells.get(role) in _UNSPOKEN for role, body in _MESSAGE_KEYS):
                self._notes.count("System and tool messages, skipped", place)
            elif not (reader := self._reader(cells, place)).passes(cells):
                self._notes.count("Turns left out by --where", place)
            else:
                records.append(reader.read(cells, number, place, label))
                if not (records[-1].turns or self._context.row_by_row or is_system_notice(cells)):
                    self._notes.count("Turns without text, skipped", place)
        if self._first_columns and "text" not in self.roles:
            raise self._first_columns.missing("text")
        self.internal.blank_out(records)
        return records

    def _reader(self, cells: Cells, place: str) -> TurnReader:
        """Items that have the same keys share one reader."""
        keys = tuple(cells)
        if keys not in self._readers:
            if len(self._readers) > _MAX_READERS:
                self._readers.clear()
            columns = Columns(keys, self._context.options, place, [cells])
            self._readers[keys] = TurnReader(columns, self._context, self.ordering)
            self._first_columns = self._first_columns or columns
            self.keys.update(dict.fromkeys(keys))
            self.roles.update(self._readers[keys].roles)
        return self._readers[keys]

    def grouped(self, layout: Layout, reader: TurnReader, label: Labeller | None = None) -> _NamedRecords:
        """The id and the ordered records of each dialog in a flat table, wherever its rows lie.

        Without a dialog_id column, the rows form threads if they name their parents. If not, they are one
        long conversation, which is cut into pieces.
        """
        dialog_id, has_parents = layout.columns.optional("dialog_id"), "parent_id" in reader.roles

        def records() -> Iterator[tuple[str, TurnRecord]]:
            for number, place, cells in layout.rows:
                record = reader.read(cells, number, place, label)
                name = clean_text(cells.get(dialog_id)) if dialog_id else ""
                if not record.turns:
                    self._notes.count("Rows without text, skipped", place, not is_system_notice(cells))
                elif dialog_id and not name:
                    cause = f"{dialog_id} is blank, so the row belongs to no dialog"
                    raise InputError(f"{place}: {cause}. Fill it in on every row.")
                if record.turns or has_parents:  # a deleted turn still links its parent with its answers
                    yield name, record

        for name, group in _group_on_disk(records(), layout.table.name):
            self.internal.blank_out(group)
            if dialog_id:
                yield from ((name, path) for path in reader.ordering.arrange(group))
            elif has_parents and not layout.columns.is_turned_off("dialog_id"):
                for path in reply_paths(group):
                    if len(path) == 1:
                        self._notes.count("Turns that answer none and have no answer", path[0].place)
                    yield path[0].id, path
            else:
                for path in reader.ordering.arrange(group):
                    for piece, start in enumerate(range(0, len(path), MAX_TURNS)):
                        yield str(piece), path[start : start + MAX_TURNS]


def _group_on_disk(named: Iterable[tuple[str, TurnRecord]], source: str) -> _NamedRecords:
    """The records of each name, in the order of the names' first rows. One group is in memory at a time."""
    indices: dict[str, int] = {}
    rows = ((indices.setdefault(name, len(indices)), msgspec.json.encode(record)) for name, record in named)
    with closing(sqlite3.connect("")) as database:
        try:
            database.execute("create table records (dialog, record)")
            database.executemany("insert into records values (?, ?)", rows)
            ordered = database.execute("select dialog, record from records order by dialog, rowid")
        except sqlite3.OperationalError as error:
            raise OSError(f"{source} could not be sorted in the temporary folder: {error}.") from None
        for name, (_, group) in zip(indices, itertools.groupby(ordered, lambda row: row[0]), strict=True):
            yield name, [_DECODER.decode(record) for _, record in group]


def _speakers_change(columns: Columns, speaker: str) -> bool:
    """Whether a dialog among the first rows has several speakers, rather than one who asks."""
    dialog_id = columns.first("dialog_id") or ""
    speakers = defaultdict(set)
    for cells in columns.samples:
        speakers[clean_text(cells.get(dialog_id))].add(clean_text(cells.get(speaker)))
    return any(len(names) > 1 for names in speakers.values())


def _with_confidences(turn: Turn, cells: Cells, place: str) -> Turn:
    """`turn` with the confidences that `annotate` wrote beside it: an object, or its JSON in a sheet."""
    if not (cell := cells.get(MODEL_LABELLED)):
        return turn
    try:
        confidences = msgspec.json.decode(as_text(cell), type=dict[str, float], strict=False)
    except msgspec.DecodeError:
        advice = 'must be blank, or confidences such as {"act": 0.9}'
        raise InputError(f"{place}: {MODEL_LABELLED} {advice}.") from None
    return msgspec.structs.replace(turn, model_labelled=confidences).with_labels(turn.labels)
