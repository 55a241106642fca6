"""Putting turns in order by numbers or by times, in the spellings that people's programs write.

It is an error if a dialog's order depends on whether 01/02 is in January, and no other date settles that.
"""

import math
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar

import dateutil.parser

from tfdialog.data.tables.table import clean_text
from tfdialog.errors import InputError

T = TypeVar("T")

Position = tuple[float, float]
"""A turn's place if dates put the day first, and its place if they put the month first."""

DATE = r"\d{1,4}[-/.] ?\d{1,2}[-/.] ?\d{1,4}|\d{1,2}[ -]\w{3,9}\.?[ -]\d{2,4}|[^\W\d]{3,9} \d{1,2}, \d{4}"
_TIME = re.compile(rf"{DATE}|\d:\d\d|^\d{{9,}}([.,]\d+)?$")  # the last is Unix time
_YEAR_LAST = re.compile(r"(?<![\d:])(\d\d?)([-/.]) ?(\d\d?)\2 ?\d\d")
_DAY_FIRST, _MONTH_FIRST = 0, 1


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
    """Reads the order cells of one table. A date such as 13/02/2024 settles how all the others are read."""

    def __init__(self) -> None:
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

    def sort(self, items: Sequence[T], position: Callable[[T], Position], place: str) -> list[T]:
        """`items` in order. Equal ones keep the order that they came in."""
        orders = [
            sorted(range(len(items)), key=[position(item)[convention] for item in items].__getitem__)
            for convention in self._conventions or (_DAY_FIRST, _MONTH_FIRST)
        ]
        if orders[0] != orders[-1]:
            raise InputError(
                f"{place}: the order of this dialog's turns depends on whether its dates give the day or the "
                "month first. Write them as 2024-05-31 14:30, or add --column order= to keep the rows' order."
            )
        return [items[index] for index in orders[0]]
