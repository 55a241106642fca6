"""Gathering the rows of a table into dialogs, wherever in the file they lie."""

import itertools
import math
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from tfdialog.data.notes import Notes
from tfdialog.data.records import Dialog, Turn
from tfdialog.data.tables.table import Table, clean_text
from tfdialog.errors import InputError

TIME_COLUMNS = ("timestamp", "time", "created_at", "sent_at", "datetime", "date")


class TurnRow(NamedTuple):
    number: int
    dialog: str
    split: str
    position: float
    time: float | None
    """Only to warn by, where the order is that of the rows."""
    turn: Turn


def moment(cell: Any) -> float | None:
    """A number, or an ISO time in seconds."""
    text = clean_text(cell)
    with suppress(ValueError):
        if math.isfinite(number := float(text.replace(",", "."))):
            return number
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text).timestamp()
    return None


def order_of(cell: Any, place: str) -> float:
    if (position := moment(cell)) is None:
        raise InputError(
            f"{place}: the order {clean_text(cell)[:40]!r} is neither a number nor a time such as "
            "2024-05-31 14:30. To take turns in the order of the rows, add --column order="
        )
    return position


def dialog_name(cell: Any, place: str, column: str) -> str:
    if not (name := clean_text(cell)):
        raise InputError(
            f"{place}: {column} is blank, so the row belongs to no dialog. "
            "Fill it in on every row, without merged cells."
        )
    return name


def gather(rows: Iterable[TurnRow], table: Table, notes: Notes) -> Iterator[tuple[str, Dialog]]:
    """Each dialog with its split, in the order of their first rows. The turns are sorted on disk."""
    dialogs: dict[str, tuple[int, str]] = {}

    def records() -> Iterator[tuple[Any, ...]]:
        for row in rows:
            index, split = dialogs.setdefault(row.dialog, (len(dialogs), row.split))
            if row.split not in ("", split):
                raise InputError(
                    f"{table.place(row.number)}: dialog {row.dialog!r} is in {row.split} here, "
                    f"but began in {split or 'no split'}."
                )
            yield index, row.position, row.number, row.time, msgspec.json.encode(row.turn)

    with closing(sqlite3.connect("")) as database:
        try:
            database.execute("create table turns (dialog, position, number, time, turn)")
            database.executemany("insert into turns values (?, ?, ?, ?, ?)", records())
            ordered = database.execute("select * from turns order by dialog, position, number")
        except sqlite3.OperationalError as error:
            raise OSError(f"{table.name} could not be sorted in the temporary folder: {error}.") from None
        groups = itertools.groupby(ordered, lambda record: record[0])
        for (name, (_, split)), (_, group) in zip(dialogs.items(), groups, strict=True):
            _, positions, numbers, times, turns = zip(*group, strict=True)
            for i in range(1, len(turns)):
                if positions[i] == positions[i - 1]:
                    notes.count(
                        "Turns with the same order as another, kept in row order", table.place(numbers[i])
                    )
                if None not in times[i - 1 : i + 1] and times[i] < times[i - 1]:
                    notes.count(
                        "Turns dated before the turn above them (--column order=NAME sorts by time)",
                        table.place(numbers[i]),
                    )
            dialog = Dialog(tuple(msgspec.json.decode(turn, type=Turn) for turn in turns), name)
            yield split or table.split or "train", dialog
