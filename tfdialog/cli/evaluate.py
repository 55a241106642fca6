"""`tfdialog evaluate`"""

from pathlib import Path
from typing import Any

import click
import msgspec

from tfdialog.api.run import Run
from tfdialog.cli.options import read_options
from tfdialog.cli.shared import PATH, print_table
from tfdialog.data import ReadOptions
from tfdialog.data.tables.table import as_json
from tfdialog.reports.blocks import Table


@click.command()
@click.argument("run", type=PATH)
@click.argument("data")
@click.option("--split", type=click.Choice(["train", "validation", "test"]), help="The part of DATA to use.")
@click.option("--vectors", metavar="FILE", type=PATH, help="Word vectors, for chat's embedding metrics.")
@click.option("--json", "wants_json", is_flag=True, help="Print one JSON object.")
@read_options
def command(run: Path, wants_json: bool, reading: ReadOptions, **flags: Any) -> None:
    """Measure RUN's published model on DATA: all of a single file, or the test part of a corpus."""
    metrics = Run(run).evaluate(**flags, **msgspec.structs.asdict(reading))
    if wants_json:
        click.echo(as_json(metrics))
    else:
        print_table(Table(["metric", "value"], list(metrics.items())))
