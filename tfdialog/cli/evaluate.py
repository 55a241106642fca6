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

_ABOUT_UNKNOWN_LABELS = ("accuracy_on_known", "abstained_on_unknown")


@click.command()
@click.argument("run", type=PATH)
@click.argument("data")
@click.option("--split", type=click.Choice(["train", "validation", "test"]), help="The part of DATA to use.")
@click.option("--vectors", metavar="FILE", type=PATH, help="Word vectors, for chat's embedding metrics.")
@click.option("--json", "wants_json", is_flag=True, help="Print one JSON object.")
@read_options
def command(run: Path, wants_json: bool, reading: ReadOptions, **flags: Any) -> None:
    """Measure RUN's published model on DATA: all of a single file, or the test part of a corpus.

    A corpus with no test part gives its validation part. Labels are folded and computed as in training, and a
    warning counts the examples that the model trained on.

    For a classifier it also shows where the errors are. With --json, the keys are:

    \b
    classes               each class's precision, recall, f1 and examples
    confusions            the 20 commonest errors
    unknown_labels        the count of each label that the model lacks; accuracy counts them as errors
    accuracy_on_known     the accuracy on the other rows
    abstained_on_unknown  the share of those unknown rows on which an intent model abstained
    """
    result = Run(run).evaluate(**flags, **msgspec.structs.asdict(reading))
    if wants_json:
        click.echo(as_json(result))
        return
    for number, table in enumerate(table for table in _tables(result) if table.rows):
        if number:
            click.echo()
        print_table(table)


def _tables(result: dict[str, Any]) -> list[Table]:
    """The classes come with the worst F1 first, and those with no examples last."""
    classes, confusions = result.pop("classes", {}), result.pop("confusions", [])
    if not (unknown := result.pop("unknown_labels", {})):
        result = {name: value for name, value in result.items() if name not in _ABOUT_UNKNOWN_LABELS}
    worst_first = sorted(classes, key=lambda label: (not classes[label]["examples"], classes[label]["f1"]))
    return [
        Table(["metric", "value"], list(result.items())),
        Table(["label that the model lacks", "examples"], list(unknown.items())),
        Table(
            ["class", "precision", "recall", "F1", "examples"],
            [[label, *classes[label].values()] for label in worst_first],
        ),
        Table(["true label", "taken for", "times"], [list(row.values()) for row in confusions]),
    ]
