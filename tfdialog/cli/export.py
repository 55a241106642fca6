"""`tfdialog export`"""

from pathlib import Path
from typing import Any

import click

from tfdialog.api.run import Run
from tfdialog.cli.shared import PATH, pairs_option, print_run


@click.command()
@click.argument("run", type=PATH)
@pairs_option("--set", "set", "KEY=VALUE", "Change an `answers` or `bless` setting.")
def command(run: Path, **flags: Any) -> None:
    """Publish RUN's weights again with new thresholds or decoding, without training."""
    print_run(Run(run).export(**flags))
