"""`tfdialog chat`"""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from tfdialog.cli.quiet import import_tensorflow
from tfdialog.cli.shared import PATH, attribute_option, decoding_option
from tfdialog.cli.terminal import printable
from tfdialog.errors import InputError
from tfdialog.inference.conversation import ChatSession
from tfdialog.pairs import join_pairs
from tfdialog.runs.folder import find_saved_model
from tfdialog.settings.parsing import assignments

_HELP = """\
Type a turn. An empty line lets the model speak.
  /set NAME=VALUE   force an attribute or set a decoding option; NAME= frees it
  /reset            start a new conversation
  /help             show this
  /quit             end, as does Ctrl-D"""


@click.command()
@click.argument("run", type=PATH)
@attribute_option
@decoding_option
def command(run: Path, attributes: dict[str, str], options: dict[str, str]) -> None:
    """Talk to RUN's chat model. Each line of standard input is a turn, and gets a line in reply.

    A model with approved replies gives the best of them, or a blank line if it abstains. It writes freely
    only while a decoding option is set. An empty line lets the model speak. These lines are commands:

    \b
    /set NAME=VALUE  force an attribute or set a decoding option; NAME= frees it
    /reset           start a new conversation
    /help            list the attributes and options
    /quit            end
    """
    saved_model = find_saved_model(run)
    import_tensorflow()
    session = ChatSession(saved_model, attributes, options)
    interactive = sys.stdin.isatty()
    if interactive:
        _help(session)
    for line in (
        _typed_lines()
        if interactive
        else (raw.decode("utf-8-sig", "replace").strip() for raw in sys.stdin.buffer)
    ):
        word, _, rest = line.partition(" ")
        if word == "/quit":
            break
        if word == "/reset":
            session.turns.clear()
        elif word == "/set":
            try:
                session.steer(assignments(rest.split(";"), "/set"))
            except InputError as error:
                if not interactive:
                    raise
                click.echo(printable(str(error)), err=True)
        elif word == "/help" or (interactive and word.startswith("/") and word[1:].isalpha()):
            _help(session)
        else:
            answer = session.reply(line)
            cut = "  (cut at max_length)" if answer.get("reply_cut") else ""  # earlier exports do not say
            silent = f"(silent: {answer['abstain_reason']})" if answer.get("abstain") else ""
            chosen = click.style(f"  {printable(join_pairs(answer['attributes']))}{cut}{silent}", dim=True)
            click.echo(
                f"bot> {printable(answer['reply'])}{chosen}" if interactive else printable(answer["reply"])
            )


def _typed_lines() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        importlib.import_module("readline")  # gives `input` its line editing and history
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            yield input("you> ").strip()
    click.echo()


def _help(session: ChatSession) -> None:
    click.echo(_HELP, err=True)
    described = session.description
    for name, values in (described["attributes"] | described.get("context_attributes", {})).items():
        click.echo(printable(f"Values of {name}: {', '.join(values)}"), err=True)
    click.echo(f"Options: {', '.join(session.description['defaults'])}, seed", err=True)
