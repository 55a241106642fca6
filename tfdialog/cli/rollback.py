"""`tfdialog rollback`"""

from pathlib import Path

import click

from tfdialog.cli.shared import PATH
from tfdialog.runs.folder import RunFolder


@click.command()
@click.argument("run", type=PATH)
def command(run: Path) -> None:
    """Withdraw RUN's newest version. Commands and running servers go back to the one before it.

    The withdrawn version's number is not used again.
    """
    withdrawn, published = RunFolder.open(run).rollback()
    click.echo(f"Withdrew version {withdrawn.number}. Version {published.number} is published.")
