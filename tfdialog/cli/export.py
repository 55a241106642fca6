"""`tfdialog export`"""

from pathlib import Path
from typing import Any

import click

from tfdialog.api.run import Run
from tfdialog.cli.shared import PATH, pairs_option, print_run, replies_option


@click.command()
@click.argument("run", type=PATH)
@click.option(
    "--rename", metavar="OLD=NEW", multiple=True, help="Intent: rename a label, or merge it into NEW."
)
@click.option("--drop-label", metavar="NAME", multiple=True, help="Intent: remove a label.")
@replies_option
@pairs_option("--set", "set", "KEY=VALUE", "Change an `answers` or `bless` setting.")
def command(run: Path, **flags: Any) -> None:
    """Publish RUN's weights again with new labels, replies, thresholds or decoding, without training.

    The new version is evaluated and blessed like any other. This needs the run's artifacts/ folder, but not
    its data. With no flags, it replaces a damaged SavedModel.
    """
    print_run(Run(run).export(**flags))
