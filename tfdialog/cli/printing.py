"""Printing tables, warnings and users' text on a terminal."""

import re
from collections.abc import Iterable

import click

from tfdialog.reports.page import Table

_BREAKS = re.compile(r"[\t-\r]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_FIGURE = re.compile(r"\S*\d\.\d\S*")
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
    rows = [[printable(shown(cell)) for cell in row] for row in table.rows]
    for index, name in enumerate(table.columns):
        # A narrow terminal folds names and texts, but a figure that was folded would read as two.
        figures = [word for row in rows for word in _FIGURE.findall(row[index])]
        narrowest = max(map(len, figures), default=None)
        grid.add_column(
            rich.text.Text(name), justify="right" if index else "left", overflow="fold", min_width=narrowest
        )
    for row in rows:
        grid.add_row(*map(rich.text.Text, row))
    console.print(grid, crop=False)


def warn(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(f"warning: {note}", err=True)
