"""`tfdialog train`"""

from typing import Any

import click
import msgspec

from tfdialog.api.training import train
from tfdialog.cli.options import read_options
from tfdialog.cli.shared import PATH, pairs_option, print_run, replies_option
from tfdialog.data import ReadOptions
from tfdialog.kinds import KINDS
from tfdialog.pipeline.cluster import Cluster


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
    help="A sentence encoder: minilm, multilingual, a model hub name or a folder.",
)
@click.option(
    "--unlabelled", metavar="FILE", help="Intent: texts to learn from, with --encoder or --teacher."
)
@click.option("--teacher", metavar="RUN", help="Intent: learn this run's opinions of the unlabelled texts.")
@click.option("--init-from", metavar="RUN", help="Train this run's published model further.")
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
def command(reading: ReadOptions, **flags: Any) -> None:
    """Train a model on DATA, evaluate it, and publish it as RUN's next version.

    DATA is a file, a folder, a zip, or a data set's name such as dailydialog or clinc150. Run again,
    the command resumes where it was stopped and skips what has not changed. The run keeps its approved
    replies, its renamed and dropped labels, its `answers` settings and its `bless` thresholds.
    """
    run = train(**flags, **msgspec.structs.asdict(reading))
    if Cluster.current().is_chief:
        print_run(run)
