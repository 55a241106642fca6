"""The `tfdialog` command: finds the subcommand, and turns failures into a message and an exit status."""

import importlib
from collections.abc import Sequence
from typing import Any

import click

from tfdialog import startup
from tfdialog.errors import InputError, RunFailure

COMMANDS = {
    "demo": "Train two small models, serve them and show their answers.",
    "train": "Train, evaluate and publish one model.",
    "run": "Run a recipe of several steps, or an experiment.",
    "evaluate": "Measure a run's published model on data.",
    "predict": "Answer every row of a file.",
    "chat": "Talk to a chat model.",
    "replies": "List the common replies of a chat model's data, for approval.",
    "annotate": "Label the turns of a corpus with taggers.",
    "triage": "List the rows that most need a person's label.",
    "compare": "Write and tally blind A/B sheets for two chat models.",
    "data": "Show what is read from a corpus.",
    "export": "Publish new thresholds or decoding, without training.",
    "rollback": "Withdraw the newest published version.",
    "serve": "Serve models over TF Serving's REST and gRPC protocols.",
    "deploy": "Write a deployment for stock TF Serving.",
    "devices": "Compare a model's answers and speed on the CPU and the GPU.",
}
_MODULES = {
    "training": ("train", "run", "evaluate", "export", "rollback"),
    "asking": ("predict", "chat"),
    "labelling": ("replies", "annotate", "triage", "compare"),
    "data": ("data",),
    "serving": ("demo", "serve", "deploy", "devices"),
}
"""The module that holds each command's `NAME_command`. It is imported only when one of them is used."""


class _BadInput(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module, names in _MODULES.items():
            if cmd_name in names:
                return getattr(importlib.import_module(f"tfdialog.cli.{module}"), f"{cmd_name}_command")
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise _BadInput(str(error)) from None
        except BrokenPipeError:  # click ends quietly, as `| head` expects
            raise
        except (RunFailure, OSError) as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="tfdialog")
def cli() -> None:
    """Train small, steerable, explainable conversation models on your own data, and serve them.

    DATA is a file, a folder, a zip or a data set's name. RUN is the --out folder of `train`, and stands for
    its published version. Use only runs and recipes that you trust, since they can run code.

    Results go to stdout, and progress and warnings to stderr. The exit status is 2 for bad input or a damaged
    file, and the run is then as it was. It is 1 for any other failure, such as a model that was not blessed,
    a loss that is not finite, a full disk or a run in use.
    """
    startup.quiet = True


def main(args: Sequence[str] | None = None) -> None:
    """Runs the command line, and exits with 0 when done, 2 for bad input and 1 otherwise."""
    cli.main(args, prog_name="tfdialog")
