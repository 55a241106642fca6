"""The commands that make, measure and withdraw a run's versions."""

from pathlib import Path
from typing import Any

import click
import msgspec

from tfdialog.api.run import Run
from tfdialog.api.training import train
from tfdialog.cli.options import PATH, json_option, pairs_option, read_options
from tfdialog.cli.printing import print_table, printable
from tfdialog.data.options import ReadOptions
from tfdialog.data.tables.table import as_json
from tfdialog.kinds import KINDS
from tfdialog.pipeline.cluster import Cluster
from tfdialog.recipes import run_recipe
from tfdialog.reports.page import Table, distinct_parts
from tfdialog.runs.folder import RunFolder

replies_option = click.option(
    "--replies",
    metavar="SHEET",
    help="Chat: the replies that it may give, `mined` or `none`. `train` then leaves out the decoder.",
)
out_of_scope_option = click.option(
    "--out-of-scope", metavar="LABEL", help="Intent: rows with this label belong to no class."
)


@click.command()
@click.argument("kind", type=click.Choice(list(KINDS)))
@click.argument("data")
@click.option("--out", required=True, metavar="RUN", type=PATH, help="The run's folder.")
@click.option("--validation", metavar="FILE", help="Validation data, instead of a part of DATA.")
@click.option("--test", metavar="FILE", help="Test data, instead of a part of DATA.")
@click.option("--vectors", metavar="FILE", help="Word vectors, as GloVe or word2vec text.")
@click.option(
    "--encoder",
    metavar="NAME",
    help="A sentence encoder: minilm, multilingual, a model hub name, a folder or none. "
    "The default for intent, and for chat with --reply-as, is auto, which picks by the texts' language.",
)
@click.option(
    "--unlabelled", metavar="FILE", help="Intent: texts to learn from, with --encoder or --teacher."
)
@click.option("--teacher", metavar="RUN", help="Intent: learn this run's opinions of the unlabelled texts.")
@click.option("--init-from", metavar="RUN", help="Train this run's published model further.")
@out_of_scope_option
@click.option("--reply-as", metavar="SPEAKER", help="Chat: learn only this speaker's replies.")
@click.option(
    "--placeholders",
    is_flag=True,
    default=None,
    help="Chat: write facts as placeholders, such as {amount}. This is the default with --reply-as.",
)
@click.option("--no-placeholders", is_flag=True, help="Chat: write facts as the training data states them.")
@replies_option
@pairs_option("--set", "set", "KEY=VALUE", "Change a setting, such as fit.epochs=3.")
@read_options
def train_command(reading: ReadOptions, **flags: Any) -> None:
    """Train a model on DATA, evaluate it, and publish it as RUN's next version.

    DATA is a file, a folder, a zip, or a data set's name such as dailydialog or clinc150. Run again,
    the command resumes where it was stopped and skips what has not changed. The run keeps its approved
    replies, its renamed and dropped labels, its `answers` settings, its `bless` thresholds and the traffic
    of `export`.
    """
    run = train(**flags, **msgspec.structs.asdict(reading))
    if Cluster.current().is_chief:
        _print_run(run)


@click.command()
@click.argument("recipe", metavar="RECIPE.toml", type=PATH)
@click.option("--out", required=True, metavar="DIR", type=PATH, help="Gets a folder for each step.")
@pairs_option("--set", "changes", "[STEP.]KEY=VALUE", "Change a setting or source, in one step or in all.")
@click.option("--only", multiple=True, metavar="STEP", help="Run just this step and those that it uses.")
def run_command(recipe: Path, out: Path, changes: dict[str, str], only: tuple[str, ...]) -> None:
    """Run a recipe's steps in order, and print the tables of their results.

    Run again, the command resumes where it was stopped and skips what has not changed.
    """
    for table in run_recipe(recipe, out, changes, only):
        if table.caption:
            click.echo(printable(table.caption))
        print_table(table)
        click.echo()
    click.echo(f"Summary: {out / 'summary.html'}")


@click.command()
@click.argument("run", type=PATH)
@click.argument("data")
@click.option("--split", type=click.Choice(["train", "validation", "test"]), help="The part of DATA to use.")
@click.option("--vectors", metavar="FILE", type=PATH, help="Word vectors, for chat's embedding metrics.")
@out_of_scope_option
@json_option
@read_options
def evaluate_command(run: Path, wants_json: bool, reading: ReadOptions, **flags: Any) -> None:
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
    for number, table in enumerate(table for table in _evaluation_tables(result) if table.rows):
        if number:
            click.echo()
        print_table(table)


@click.command()
@click.argument("run", type=PATH)
@click.option(
    "--rename", metavar="OLD=NEW", multiple=True, help="Intent: rename a label, or merge it into NEW."
)
@click.option("--drop-label", metavar="NAME", multiple=True, help="Intent: remove a label.")
@replies_option
@click.option(
    "--validation",
    metavar="FILE",
    help="Intent: a labelled random sample of live traffic, to fit the threshold to and judge by. The run "
    "keeps it until it is given another, or `none`.",
)
@out_of_scope_option
@pairs_option("--set", "set", "KEY=VALUE", "Change an `answers` or `bless` setting.")
@read_options
def export_command(run: Path, reading: ReadOptions, **flags: Any) -> None:
    """Publish RUN's weights again with new labels, replies, thresholds or decoding, without training.

    The new version is evaluated and blessed like any other. This needs the run's artifacts/ folder, but not
    its data. With no flags, it replaces a damaged SavedModel.
    """
    _print_run(Run(run).export(**flags, **msgspec.structs.asdict(reading)))


@click.command()
@click.argument("run", type=PATH)
def rollback_command(run: Path) -> None:
    """Withdraw RUN's newest version. Commands and running servers go back to the one before it.

    The withdrawn version's number is not used again.
    """
    withdrawn, published = RunFolder.open(run).rollback()
    click.echo(f"Withdrew version {withdrawn.number}. Version {published.number} is published.")


def _print_run(run: Run) -> None:
    report = run.report
    parts: dict[str, Any] = {name: report[name] for name in ("validation", "test") if name in report}
    parts = {heading: parts[name] for heading, name in distinct_parts(parts).items()}
    names = dict.fromkeys(name for metrics in parts.values() for name in metrics)
    print_table(Table(["metric", *parts], [[name, *(m.get(name) for m in parts.values())] for name in names]))
    state = "Published" if run.is_new else "Nothing changed. Still published:"
    click.echo(f"{state} version {run.version} in {run.folder}. Report: {run.folder / 'report.html'}")


def _evaluation_tables(result: dict[str, Any]) -> list[Table]:
    """The classes come with the worst F1 first, and those with no examples last."""
    classes, confusions = result.pop("classes", {}), result.pop("confusions", [])
    if not (unknown := result.pop("unknown_labels", {})):
        for name in ("accuracy_on_known", "abstained_on_unknown"):
            result.pop(name, None)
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
