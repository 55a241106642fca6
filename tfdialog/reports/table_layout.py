"""How much room a table needs. With less, the page lists each row's cells under their columns' names."""

import math
from typing import NamedTuple

from tfdialog.reports.blocks import Cell, Marked, Table

_LONG_CELL = 16  # characters. A longer cell may break anywhere, so that an address cannot widen its column
_LONG_CELL_WIDTHS = (13, 22)
_PADDING = 1.5
_MOST_LEVEL_HEADINGS = 12
_WIDTH_STEP = 2


class Layout(NamedTuple):
    """`width` is in characters. `turned` headings run upwards, as those of a confusion matrix must."""

    width: int
    turned: bool


def shown(value: Cell) -> str:
    """A cell as people read it: four significant digits, and thousands apart."""
    if value is None:
        return "–"
    if isinstance(value, Marked):
        return "".join(text for text, _ in value.pieces)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and abs(value) < 1000:
        return f"{value:.4g}"
    return f"{value:,.0f}" if isinstance(value, int | float) else str(value)


def is_long(value: Cell) -> bool:
    return len(shown(value)) > _LONG_CELL


def layout(table: Table) -> Layout:
    """Widths are rounded up, since the page has a set of rules for each one."""
    turned = len(table.columns) > _MOST_LEVEL_HEADINGS
    width = 0.0
    for place, heading in enumerate(table.columns):
        cells = [cell for row in table.rows for cell in row[place : place + 1]]
        width += _PADDING + max(
            [3 if turned else _longest_word(heading.replace("_", "_ ")), *map(_width, cells)]
        )
    return Layout(_WIDTH_STEP * math.ceil(width / _WIDTH_STEP), turned)


def _width(cell: Cell) -> int:
    if not is_long(cell):
        return _longest_word(shown(cell))
    least, most = _LONG_CELL_WIDTHS
    return min(max(_longest_word(shown(cell).replace("_", "_ ")), least), most)


def _longest_word(text: str) -> int:
    return max(map(len, text.split()), default=0)
