"""The flags of every command that reads data."""

import functools
from collections.abc import Callable
from typing import Any

import click

from tfdialog.data.options import ROLES, ReadOptions

encoding_option = click.option(
    "--encoding", default="", metavar="NAME", help="The text's encoding, if the guess is wrong."
)
separator_option = click.option(
    "--separator", default="", metavar="CHARACTER", help="What separates a table's cells, such as ; or tab."
)


def read_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the reading flags to a command, which gets them as `reading: ReadOptions`."""

    @click.option(
        "--column",
        multiple=True,
        metavar="ROLE=NAME",
        help=f"Give a column its role: {', '.join(ROLES)}. A blank NAME turns the role off. A column that "
        "a run was trained with need not be named again. Repeatable.",
    )
    @click.option(
        "--where",
        multiple=True,
        metavar="COLUMN=VALUE",
        help="Read only such rows. If repeated, a row must match each column, with any of its values.",
    )
    @click.option("--no-header", is_flag=True, help="The first row is data. Columns are numbered from 1.")
    @click.option("--no-quoting", is_flag=True, help="Quotes are plain text, and a line is a row.")
    @encoding_option
    @separator_option
    @functools.wraps(command)
    def with_reading(*args: Any, **kwargs: Any) -> Any:
        flags = {name: kwargs.pop(name) for name in ReadOptions.__struct_fields__}
        return command(*args, reading=ReadOptions(**flags), **kwargs)

    return with_reading
