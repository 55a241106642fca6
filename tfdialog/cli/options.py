"""The flags that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tfdialog.data.options import ROLES, ReadOptions
from tfdialog.data.sheets import check_replaceable
from tfdialog.errors import InputError
from tfdialog.settings.parsing import assignments

PATH = click.Path(path_type=Path)

json_option = click.option("--json", "wants_json", is_flag=True, help="Print one JSON object.")
force_option = click.option(
    "--force", is_flag=True, help="Replace --out even if a person may have edited it."
)
beam_option = click.option(
    "--beam",
    metavar="FLAGS",
    help="Work on shards with Apache Beam, given its flags, such as "
    "'--direct_num_workers=4 --direct_running_mode=multi_processing'.",
)
encoding_option = click.option(
    "--encoding", default="", metavar="NAME", help="The text's encoding, if the guess is wrong."
)
separator_option = click.option(
    "--separator", default="", metavar="CHARACTER", help="What separates a table's cells, such as ; or tab."
)


def pairs_option(flag: str, name: str, metavar: str, text: str) -> Callable[[Any], Any]:
    """A repeated `NAME=VALUE` flag, which the command gets as a dict."""
    return click.option(
        flag,
        name,
        multiple=True,
        metavar=metavar,
        callback=lambda _context, _parameter, pairs: assignments(pairs, flag),
        help=f"{text} Can be repeated.",
    )


def read_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the reading flags to a command, which gets them as `reading: ReadOptions`."""

    @click.option(
        "--column",
        multiple=True,
        metavar="ROLE=NAME",
        help=f"Give a column its role: {', '.join(ROLES)}. A blank NAME turns the role off, and a "
        "dotted NAME reaches a nested field. Several `text` columns are joined. A column that a run was "
        "trained with need not be named again. Repeatable.",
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
    @click.option(
        "--label-separator",
        default="",
        metavar="CHARACTER",
        help="What separates the labels in a cell that holds several, such as |. A run remembers it.",
    )
    @functools.wraps(command)
    def with_reading(*args: Any, **kwargs: Any) -> Any:
        flags = {name: kwargs.pop(name) for name in ReadOptions.__struct_fields__}
        return command(*args, reading=ReadOptions(**flags), **kwargs)

    return with_reading


def check_output(out: Path | None, source: str, force: bool) -> None:
    """Refuses a sheet that could not be written, or that would replace the input or a person's work."""
    if out and out.exists() and Path(source).exists() and out.samefile(source):
        raise InputError(f"--out names the input, {source}. Choose another file.")
    check_replaceable(out, force)
