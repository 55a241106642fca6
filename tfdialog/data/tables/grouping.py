"""Gathering the rows of a table into dialogs, wherever in the file they lie, and ordering each dialog."""

import itertools
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

import msgspec

from tfdialog.data.notes import Notes
from tfdialog.data.records import MAX_TURNS
from tfdialog.data.tables.internal_notes import InternalNotes
from tfdialog.data.tables.layout import Layout
from tfdialog.data.tables.ordering import Ordering
from tfdialog.data.tables.table import Cells, Table, clean_text
from tfdialog.data.tables.threads import is_threaded, reply_paths
from tfdialog.data.tables.turns import TurnReader, TurnRecord
from tfdialog.errors import InputError

_DECODER = msgspec.json.Decoder(TurnRecord)


def group_rows(
    layout: Layout,
    reader: TurnReader,
    labels_of: Callable[[Cells, str], dict[str, str]],
    notes: Notes,
    internal: InternalNotes,
) -> Iterator[tuple[str, list[TurnRecord]]]:
    """The id and the ordered records of each dialog in a flat table.

    Without a dialog_id column, the rows form threads if they name their parents. If not, they are one long
    conversation, which is cut into pieces.
    """
    table, dialog_id = layout.table, layout.columns.optional("dialog_id")
    has_parents = "parent_id" in reader.roles

    def records() -> Iterator[tuple[str, TurnRecord]]:
        for number, cells in layout.rows:
            place = table.place(number)
            record = reader.read(cells, labels_of(cells, place), number, place)
            name = clean_text(cells.get(dialog_id)) if dialog_id else ""
            if not record.turns:
                notes.count("Rows without text, skipped", place)
            elif dialog_id and not name:
                raise InputError(
                    f"{place}: {dialog_id} is blank, so the row belongs to no dialog. "
                    "Fill it in on every row."
                )
            if record.turns or has_parents:  # a deleted turn still links its parent with its answers
                yield name, record

    for name, group in _group_on_disk(records(), table.name):
        internal.blank_out(group, table)
        if dialog_id:
            yield from ((name, path) for path in arrange(group, reader.ordering, table, notes))
        elif has_parents and not layout.columns.is_turned_off("dialog_id"):
            for path in reply_paths(group, table):
                notes.count(
                    "Turns that answer none and have no answer", table.place(path[0].number), len(path) == 1
                )
                yield path[0].id, path
        else:
            for path in arrange(group, reader.ordering, table, notes):
                starts = enumerate(range(0, len(path), MAX_TURNS))
                yield from ((str(piece), path[start : start + MAX_TURNS]) for piece, start in starts)


def arrange(
    records: list[TurnRecord], ordering: Ordering, table: Table, notes: Notes
) -> list[list[TurnRecord]]:
    """One dialog's records in order: one list, or one for each branch if they form a thread."""
    if is_threaded(records):
        return list(reply_paths(records, table))
    if not (records := [record for record in records if record.turns]):
        return []
    if all(record.position for record in records):
        records = ordering.sort(
            records, lambda record: record.position or (0, 0), table.place(records[0].number)
        )
    elif any(record.position for record in records):
        notes.count(
            "Dialogs in which some turns have no order, kept as listed", table.place(records[0].number)
        )
    for above, record in itertools.pairwise(records):
        if record.position and record.position == above.position and record.number != above.number:
            notes.count("Turns with the same order as another, kept in row order", table.place(record.number))
        if record.time is not None and above.time is not None and record.time < above.time:
            notes.count(
                "Turns dated before the turn above them (--column order=NAME sorts by time)",
                table.place(record.number),
            )
    return [records]


def _group_on_disk(
    named: Iterable[tuple[str, TurnRecord]], source: str
) -> Iterator[tuple[str, list[TurnRecord]]]:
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
