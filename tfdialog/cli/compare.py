"""`tfdialog compare`"""

from pathlib import Path

import click

from tfdialog.chat import comparison
from tfdialog.cli.options import encoding_option, read_options, separator_option
from tfdialog.cli.shared import PATH, check_output, print_table
from tfdialog.data import ReadOptions
from tfdialog.data.tables.table import as_json
from tfdialog.reports.blocks import Table


@click.group()
def command() -> None:
    """Let people judge two chat models blind: write a sheet, then tally the filled copies."""


@command.command()
@click.argument("first", type=PATH)
@click.argument("second", type=PATH)
@click.argument("data")
@click.option("--out", required=True, metavar="FILE", type=PATH, help="A new .xlsx, .csv or .tsv file.")
@click.option(
    "--force", is_flag=True, help="Replace the sheet and its key. Old copies can then not be tallied."
)
@click.option(
    "--items", default=200, show_default=True, type=click.IntRange(min=1), help="Contexts to judge."
)
@click.option("--seed", default=0, show_default=True, help="Seed of the sample and of the sides.")
@read_options
def sheet(
    first: Path, second: Path, data: str, out: Path, force: bool, items: int, seed: int, reading: ReadOptions
) -> None:
    """Write the replies of the runs FIRST and SECOND to contexts from DATA, shuffled as A and B.

    The contexts come from the test part. Each run is A in half of the rows, and only the key file beside the
    sheet says in which. Each judge fills a copy's columns `relevance` and `diversity` with A, B or tie.
    """
    check_output(out, data, force)
    count = comparison.write_comparison((first, second), data, reading, out, items, seed, force)
    click.echo(
        f"Wrote {count} items to {out}. Give each judge a copy, to fill in with A, B or tie:\n"
        "  relevance: which reply fits the context better?\n"
        "  diversity: which reply is more interesting, and less generic?\n"
        f"Keep {comparison.key_path(out)} from the judges: `tfdialog compare tally` needs it."
    )


@command.command()
@click.argument("key", type=PATH)
@click.argument("sheets", metavar="SHEET...", nargs=-1, required=True, type=PATH)
@click.option("--json", "wants_json", is_flag=True, help="Print one JSON object.")
@encoding_option
@separator_option
def tally(key: Path, sheets: tuple[Path, ...], wants_json: bool, encoding: str, separator: str) -> None:
    """Count the first run's wins, losses and ties in the judges' filled sheets.

    KEY is the .key.json file beside the blank sheet. Rows may be sorted, and blank cells are counted apart.
    `p_value` is a two-sided sign test over the items, each of which goes to the run that more judges
    preferred.
    """
    result = comparison.tally(key, sheets, ReadOptions(encoding=encoding, separator=separator))
    if wants_json:
        click.echo(as_json(result))
        return
    click.echo(f"{result['first']} against {result['second']}; judges: {result['judges']}")
    columns = list(result[comparison.CRITERIA[0]])
    print_table(
        Table(["criterion", *columns], [[name, *result[name].values()] for name in comparison.CRITERIA])
    )
