"""`tfdialog replies`"""

from pathlib import Path

import click

from tfdialog.api.run import Run
from tfdialog.cli.shared import PATH, force_option
from tfdialog.data.tables.table import as_json


@click.command()
@click.argument("run", type=PATH)
@click.option("--out", metavar="SHEET", type=PATH, help="A .csv, .tsv, .xlsx or .jsonl sheet to edit.")
@force_option
def command(run: Path, out: Path | None, force: bool) -> None:
    """List the common replies in the training data of a chat model's RUN, with placeholders for their facts.

    Once edited, the sheet is published with `tfdialog export RUN --replies SHEET`.
    """
    rows = Run(run).replies(out, force=force)
    if out:
        click.echo(f"Wrote {len(rows):,} replies to {out}.")
    else:
        for row in rows:
            click.echo(as_json(row))
