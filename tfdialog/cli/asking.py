"""The commands that ask a published model: `predict` for a file, and `chat` for a conversation."""

import contextlib
import dataclasses
import importlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from tfdialog.cli.options import PATH, beam_option, check_output, force_option, pairs_option, read_options
from tfdialog.cli.printing import printable, warn
from tfdialog.data.corpus import open_corpus
from tfdialog.data.options import ReadOptions
from tfdialog.data.records import Shape
from tfdialog.data.rows import read_rows
from tfdialog.data.tables.table import as_json
from tfdialog.errors import InputError
from tfdialog.inference.answering import ChatSession, Request, write_answers
from tfdialog.inference.batches import engine_for, streaming
from tfdialog.inference.predictor import load_published
from tfdialog.pairs import join_pairs
from tfdialog.progress import track
from tfdialog.runs.folder import find_saved_model, reading_for
from tfdialog.settings.parsing import assignments
from tfdialog.startup import leave_cores_for_two_batches

_CHAT_HELP = """\
Type a turn. An empty line lets the model speak.
  /set NAME=VALUE   force an attribute or set a decoding option; NAME= frees it
  /reset            start a new conversation
  /help             show this
  /quit             end, as does Ctrl-D"""

_SHADES = (None, 230, 229, 227, 220)  # from none to a deep yellow, among a terminal's 256 colours

attribute_option = pairs_option("--attribute", "attributes", "NAME=VALUE", "Force a reply's attribute.")
decoding_option = pairs_option("--option", "options", "NAME=VALUE", "Set decoding, such as temperature=0.8.")


@click.command()
@click.argument("run", type=PATH)
@click.argument("source", metavar="[FILE|-]", default="-")
@click.option(
    "--out", metavar="FILE", type=PATH, help="A .csv, .tsv, .xlsx or .jsonl: input columns, then answers."
)
@force_option
@click.option(
    "--all-columns", is_flag=True, help="Give a sheet every output, such as each label's probability."
)
@click.option(
    "--explain",
    is_flag=True,
    help="Intent: show each word's weight, whether it was kept, and the opinion after it.",
)
@click.option("--suggest", is_flag=True, help="Chat: give up to three approved replies, and write none.")
@attribute_option
@decoding_option
@beam_option
@read_options
def predict_command(
    run: Path,
    source: str,
    out: Path | None,
    force: bool,
    all_columns: bool,
    beam: str | None,
    reading: ReadOptions,
    **asked: Any,
) -> None:
    """Answer every row of FILE, or of standard input, in order: one JSON object a row.

    RUN is a run, or any folder that tfdialog exported.

    For a chat model or a tagger, a row's context is its list of turns or the lines of its text. In a table
    with a dialog_id, it is the dialog up to and including that row. With --attribute or --option, a chat
    model also gives its scored candidates. One with approved replies gives the best of them, or a blank
    reply if it abstains. It writes freely only with --option.

    On standard input, plain lines and JSON Lines are answered as they arrive. JSON holds every output.

    A sheet gains the answer, its confidence and any reason to abstain. A column whose name is taken gets
    `predicted_` before it. Ctrl-C keeps the finished rows beside --out, as in answers.unfinished.csv,
    except with --beam.
    """
    find_saved_model(run)  # a missing model or file need not wait for TensorFlow
    if source != "-":
        open_corpus(source)
    check_output(out, source, force)
    live, on_terminal = source == "-" and not out and beam is None, sys.stdout.isatty()
    if not live:
        leave_cores_for_two_batches()
    request = Request.checked(load_published(run), **asked)
    shape: Shape = "texts" if request.description["kind"] == "intent" else "dialogs"
    rows = read_rows(source, reading_for(run, reading), shape, live=live)
    engine = streaming if live else engine_for(beam, out)
    if out:
        brief = not (all_columns or asked["explain"] or out.suffix.lower() == ".jsonl")
        count = write_answers(out, dataclasses.replace(request, brief=brief), rows, engine, force)
        click.echo(f"Wrote {count:,} rows to {out}.")
    else:
        highlights = asked["explain"] and on_terminal
        for row in request.answer_rows(rows if live or on_terminal else track(rows, "rows"), engine):
            click.echo(highlighted(row["text"], row["answer"]) if highlights else as_json(row["answer"]))
    warn(rows.notes)


def highlighted(text: str, explanation: Mapping[str, Any]) -> str:
    """A line for each label, with each kept word shaded by its weight for it. Masked words are dimmed."""
    # An export of an earlier release gives no weights, so all its kept words get the full shade.
    first = {explanation["label"] or "(no label)": explanation.get("weight") or explanation["keep"]}
    by_label = explanation.get("label_weights") or first
    return "\n".join(_shaded(text, explanation, label, weights) for label, weights in by_label.items())


def _shaded(text: str, explanation: Mapping[str, Any], label: str, weights: Sequence[float]) -> str:
    pieces, done = [], 0
    heaviest = max([*weights, 1e-9])
    words = zip(explanation["begin"], explanation["end"], explanation["keep"], weights, strict=True)
    for begin, end, keep, weight in words:
        shade = _SHADES[round(max(weight, 0) / heaviest * (len(_SHADES) - 1))]
        word = click.style(printable(text[begin:end]), fg=shade and "black", bg=shade, dim=not keep)
        pieces += [printable(text[done:begin]), word]
        done = end
    label = click.style(printable(label), fg="cyan")
    return f"{label}\t{''.join(pieces)}{printable(text[done:])}"


@click.command()
@click.argument("run", type=PATH)
@attribute_option
@decoding_option
def chat_command(run: Path, attributes: dict[str, str], options: dict[str, str]) -> None:
    """Talk to RUN's chat model. Each line of standard input is a turn, and gets a line in reply.

    A model with approved replies gives the best of them, or a blank line if it abstains. It writes freely
    only while a decoding option is set. An empty line lets the model speak. These lines are commands:

    \b
    /set NAME=VALUE  force an attribute or set a decoding option; NAME= frees it
    /reset           start a new conversation
    /help            list the attributes and options
    /quit            end
    """
    session = ChatSession(run, attributes, options)
    interactive = sys.stdin.isatty()
    if interactive:
        _print_help(session)
    piped_lines = (raw.decode("utf-8-sig", "replace").strip() for raw in sys.stdin.buffer)
    for line in _typed_lines() if interactive else piped_lines:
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
            _print_help(session)
        else:
            answer = session.reply(line)
            click.echo(_annotated(answer) if interactive else printable(answer["reply"]))


def _annotated(answer: Mapping[str, Any]) -> str:
    """A reply for a terminal, followed by its attributes and the reason why it is cut or blank."""
    cut = "  (cut at max_length)" if answer.get("reply_cut") else ""  # earlier exports do not say
    silent = f"(silent: {answer['abstain_reason']})" if answer.get("abstain") else ""
    remarks = click.style(f"  {printable(join_pairs(answer['attributes']))}{cut}{silent}", dim=True)
    return f"bot> {printable(answer['reply'])}{remarks}"


def _typed_lines() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        importlib.import_module("readline")  # gives `input` its line editing and history
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            yield input("you> ").strip()
    click.echo()


def _print_help(session: ChatSession) -> None:
    click.echo(_CHAT_HELP, err=True)
    described = session.description
    for name, values in (described["attributes"] | described.get("context_attributes", {})).items():
        click.echo(printable(f"Values of {name}: {', '.join(values)}"), err=True)
    click.echo(f"Options: {', '.join(described['defaults'])}, seed", err=True)
