"""`tfdialog train`"""

from pathlib import Path

import click

from tfdialog.cli.options import read_options
from tfdialog.cli.quiet import import_tensorflow
from tfdialog.cli.shared import PATH, pairs_option, print_outcome
from tfdialog.data import ReadOptions
from tfdialog.errors import InputError
from tfdialog.kinds import KINDS
from tfdialog.pipeline.training import run_step
from tfdialog.runs.steps import TrainStep


@click.command()
@click.argument("kind", type=click.Choice(list(KINDS)))
@click.argument("data")
@click.option("--out", required=True, metavar="RUN", type=PATH, help="The run's folder.")
@click.option("--validation", default="", metavar="FILE", help="Validation data, instead of a part of DATA.")
@click.option("--test", default="", metavar="FILE", help="Test data, instead of a part of DATA.")
@click.option("--vectors", default="", metavar="FILE", help="Word vectors, as GloVe or word2vec text.")
@click.option("--init-from", default="", metavar="RUN", help="Train this run's published model further.")
@click.option("--reply-as", metavar="SPEAKER", help="Chat: learn only this speaker's replies.")
@pairs_option("--set", "settings", "KEY=VALUE", "Change a setting, such as fit.epochs=3.")
@read_options
def command(
    kind: str,
    data: str,
    out: Path,
    validation: str,
    test: str,
    vectors: str,
    init_from: str,
    reply_as: str | None,
    settings: dict[str, str],
    reading: ReadOptions,
) -> None:
    """Train a model on DATA, evaluate it, and publish it as RUN's next version.

    DATA is a file, a folder, a zip, or a data set's name such as dailydialog or clinc150. Run again,
    the command resumes where it was stopped and skips what has not changed.
    """
    if reply_as is not None:
        if kind != "chat":
            raise InputError("--reply-as is for chat models.")
        settings["data.reply_as"] = reply_as
    step = TrainStep(kind, data, validation, test, vectors, init_from, reading, dict(settings))
    if outcome := run_step(step, out, before_tensorflow=import_tensorflow):
        print_outcome(outcome)
