"""Flags and printing that several commands share."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click
import rich.console
import rich.table
import rich.text

from tfdialog.api.run import Run
from tfdialog.cli.quiet import import_tensorflow
from tfdialog.cli.terminal import printable
from tfdialog.data.sheets.edits import check_replaceable
from tfdialog.errors import InputError
from tfdialog.inference.batches import Engine, with_beam
from tfdialog.reports.blocks import Table, distinct_parts
from tfdialog.reports.page import shown
from tfdialog.settings.parsing import assignments

PATH = click.Path(path_type=Path)
_UNLIMITED_WIDTH = 10_000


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


attribute_option = pairs_option("--attribute", "attributes", "NAME=VALUE", "Force a reply's attribute.")
decoding_option = pairs_option("--option", "options", "NAME=VALUE", "Set decoding, such as temperature=0.8.")
replies_option = click.option(
    "--replies", metavar="SHEET", help="Chat: the replies that it may give, `mined` or `none`."
)
force_option = click.option(
    "--force", is_flag=True, help="Replace --out even if a person may have edited it."
)
beam_option = click.option(
    "--beam",
    metavar="FLAGS",
    help="Work on shards with Apache Beam, given its flags, such as "
    "'--direct_num_workers=4 --direct_running_mode=multi_processing'.",
)


def beam_engine(flags: str, out: Path | None) -> Engine:
    """The shards go beside the output, where Beam's workers must be able to reach them."""
    scratch = out.parent if out else Path.cwd()
    return functools.partial(with_beam, options=flags, scratch=scratch, setup=import_tensorflow)


def check_output(out: Path | None, source: str, force: bool) -> None:
    """Refuses a sheet that could not be written, or that would replace the input or a person's work."""
    if out and out.exists() and Path(source).exists() and out.samefile(source):
        raise InputError(f"--out names the input, {source}. Choose another file.")
    check_replaceable(out, force)


def print_table(table: Table) -> None:
    console = rich.console.Console(highlight=False)
    if not console.is_terminal:
        console.width = _UNLIMITED_WIDTH
    grid = rich.table.Table(box=None, pad_edge=False)
    for index, name in enumerate(table.columns):
        grid.add_column(rich.text.Text(name), justify="right" if index else "left", overflow="fold")
    for row in table.rows:
        grid.add_row(*(rich.text.Text(printable(shown(cell))) for cell in row))
    console.print(grid)


def print_run(run: Run) -> None:
    report = run.report
    parts: dict[str, Any] = {name: report[name] for name in ("validation", "test") if name in report}
    parts = {heading: parts[name] for heading, name in distinct_parts(parts).items()}
    names = dict.fromkeys(name for metrics in parts.values() for name in metrics)
    print_table(Table(["metric", *parts], [[name, *(m.get(name) for m in parts.values())] for name in names]))
    state = "Published" if run.is_new else "Nothing changed. Still published:"
    click.echo(f"{state} version {run.version} in {run.folder}. Report: {run.folder / 'report.html'}")


def warn(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(f"warning: {note}", err=True)
