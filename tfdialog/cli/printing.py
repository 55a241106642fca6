"""Printing tables, warnings and users' text on a terminal."""

import re
from collections.abc import Iterable

import click

from tfdialog.reports.page import Table

_BREAKS = re.compile(r"[\t-\r]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_UNLIMITED_WIDTH = 10_000


def printable(text: str) -> str:
    """`text` on one line, with a mark for each control character that a terminal would obey."""
    return _CONTROL.sub("\ufffd", _BREAKS.sub(" ", text))


def print_table(table: Table) -> None:
    import rich.console  # These are slow to load, and most commands print no table.
    import rich.table
    import rich.text

    from tfdialog.reports.page import shown

    console = rich.console.Console(highlight=False)
    if not console.is_terminal:
        console.width = _UNLIMITED_WIDTH
    grid = rich.table.Table(box=None, pad_edge=False)
    for index, name in enumerate(table.columns):
        grid.add_column(rich.text.Text(name), justify="right" if index else "left", overflow="fold")
    for row in table.rows:
        grid.add_row(*(rich.text.Text(printable(shown(cell))) for cell in row))
    console.print(grid)


def warn(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(f"warning: {note}", err=True)
