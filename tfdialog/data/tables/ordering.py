"""Putting the turns of a dialog in order: by numbers, by times, or by who answers whom."""

import itertools
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import dateutil.parser
import msgspec

from tfdialog.data.records import Turn
from tfdialog.data.tables.table import Notes, clean_text
from tfdialog.errors import InputError

Position = tuple[float, float]
"""A turn's place if dates put the day first, and its place if they put the month first."""

DATE = r"\d{1,4}[-/.] ?\d{1,2}[-/.] ?\d{1,4}|\d{1,2}[ -]\w{3,9}\.?[ -]\d{2,4}|[^\W\d]{3,9} \d{1,2}, \d{4}"
_TIME = re.compile(rf"{DATE}|\d:\d\d|^\d{{9,}}([.,]\d+)?$")  # the last is Unix time
_YEAR_LAST = re.compile(r"(?<![\d:])(\d\d?)([-/.]) ?(\d\d?)\2 ?\d\d")
_CLOCK = re.compile(r"\d\d?:\d\d[\d:.]* ?([ap]\.?m\.?)?", re.IGNORECASE)
_CLOCK_SPAN = 6 * 3600
"""Times of day that lie further apart may have midnight or noon between them, and so give no order."""
_DAY = 24 * 3600
_DAY_FIRST, _MONTH_FIRST = 0, 1
_THREAD_ADVICE = "To ignore who answers whom, add --column parent_id="


class TurnRecord(msgspec.Struct, array_like=True):
    """One turn, or a message and its reply, with what places it among the others."""

    number: int
    """The number of the row that holds it."""
    place: str
    turns: tuple[Turn, ...]
    split: str = ""
    position: Position | None = None
    time: Position | None = None
    """When it was said, which gives the order where no column does."""
    id: str = ""
    parent_id: str = ""
    marks: list[str] = []
    """The columns that mark it as an internal note."""


def is_time(text: str) -> bool:
    return bool(_TIME.search(text))


def number_or_iso_time(cell: Any) -> float | None:
    """A number, or an ISO 8601 time in seconds."""
    text = clean_text(cell)
    with suppress(ValueError):
        if math.isfinite(number := float(text.replace(",", "."))):
            return number
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text).timestamp()
    return None


class Ordering:
    """The order of one table's turns, from cells in the spellings that people's programs write.

    A date such as 13/02/2024 settles how all the others are read. It is an error if a dialog's order depends
    on whether 01/02 is in January, and no other date settles that.
    """

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._conventions = {_DAY_FIRST, _MONTH_FIRST}

    def position(self, cell: Any) -> Position | None:
        if (number := number_or_iso_time(cell)) is not None:
            return number, number
        if not is_time(text := clean_text(cell)):
            return None
        if date := _YEAR_LAST.search(text):
            if int(date[1]) > 12 or date[2] == ".":
                self._conventions.discard(_MONTH_FIRST)
            elif int(date[3]) > 12:
                self._conventions.discard(_DAY_FIRST)
        try:
            with warnings.catch_warnings(action="ignore"):  # of time zones that it does not know
                day_first = dateutil.parser.parse(text, dayfirst=bool(date)).timestamp()
                return day_first, dateutil.parser.parse(text).timestamp() if date else day_first
        except (ValueError, OverflowError):
            return None

    def time(self, cell: str, is_stamp: bool) -> Position | None:
        """As `position`, for a column that only its name marks as a time. A time of day is negative.

        A small number may be a flag or a duration, and so counts only if the column `is_stamp`.
        """
        if not (position := self.position(cell)):
            return None
        if _CLOCK.fullmatch(cell):
            clock = datetime.fromtimestamp(position[0])
            seconds = clock.hour * 3600 + clock.minute * 60 + clock.second - _DAY
            return seconds, seconds
        return position if is_stamp or position[0] > 10_000 else None

    def arrange(self, records: list[TurnRecord]) -> list[list[TurnRecord]]:
        """One dialog's records in order: one list, or one for each branch if they form a thread."""
        if _is_threaded(records):
            return list(reply_paths(records))
        if not (records := [record for record in records if record.turns]):
            return []
        positions, times = ([getattr(record, name) for record in records] for name in ("position", "time"))
        if all(positions):
            records = self._sorted(records, positions)
        elif all(times) and (min(times)[0] >= 0 or max(times)[0] - min(times)[0] < _CLOCK_SPAN):
            if not any(self._ascend(times)):
                self._notes.count(
                    "Dialogs whose turns were put in the order of their times", records[0].place
                )
                step = -1 if any(self._ascend(times[::-1])) else 1  # newest first also orders equal times
                records = self._sorted(records[::step], times[::step])
        elif any(positions) or (any(times) and not any(self._ascend(list(filter(None, times))))):
            self._notes.count("Dialogs in which some turns have no order, kept as listed", records[0].place)
        for above, record in itertools.pairwise(records):
            if record.position and record.position == above.position and record.number != above.number:
                self._notes.count("Turns with the same order as another, kept in row order", record.place)
        return [records]

    def _readings(self, positions: list[Position]) -> list[list[float]]:
        """The positions under each way of reading dates that is still possible."""
        conventions = self._conventions or (_DAY_FIRST, _MONTH_FIRST)
        return [[position[convention] for position in positions] for convention in conventions]

    def _ascend(self, positions: list[Position]) -> list[bool]:
        return [reading == sorted(reading) for reading in self._readings(positions)]

    def _sorted(self, records: list[TurnRecord], positions: list[Position]) -> list[TurnRecord]:
        """Records by their positions. Equal ones keep the order that they came in."""
        orders = [sorted(range(len(records)), key=keys.__getitem__) for keys in self._readings(positions)]
        if orders[0] != orders[-1]:
            raise InputError(
                f"{records[0].place}: the order of this dialog's turns depends on whether its dates give the "
                "day or the month first. Write them as 2024-05-31 14:30, or add --column order= to keep the "
                "rows' order."
            )
        return [records[index] for index in orders[0]]


def _is_threaded(records: Sequence[TurnRecord]) -> bool:
    """Whether most turns of a dialog name a parent. In a chat, only the few that quote another do."""
    parents = [record.parent_id for record in records if record.parent_id]
    return 2 * len(parents) >= len(records) and not {record.id for record in records}.isdisjoint(parents)


def reply_paths(records: Sequence[TurnRecord]) -> Iterator[list[TurnRecord]]:
    """Each path from a turn that answers none to a turn that none answers. Blank turns can lie on it."""
    index_of: dict[str, int] = {}
    for index, record in enumerate(records):
        if record.id and index_of.setdefault(record.id, index) != index:
            raise InputError(f"{record.place}: an earlier turn has the id {record.id!r}. {_THREAD_ADVICE}")
    parents = [None if item.parent_id == item.id else index_of.get(item.parent_id) for item in records]
    answered: set[int] = set()
    for record, parent in zip(records, parents, strict=True):
        while record.turns and parent is not None and parent not in answered:
            answered.add(parent)
            parent = parents[parent]
    unreached = {index for index, record in enumerate(records) if record.turns}
    for leaf in sorted(unreached - answered):
        path = [leaf]
        while (parent := parents[path[-1]]) is not None and len(path) <= len(records):
            path.append(parent)
        if parent is not None:
            break
        unreached.difference_update(path)
        yield [records[index] for index in reversed(path)]
    if unreached:
        place = records[min(unreached)].place
        raise InputError(f"{place}: the chain of replies runs in a circle. {_THREAD_ADVICE}")
