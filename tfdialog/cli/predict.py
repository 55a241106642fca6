"""`tfdialog predict`"""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from tfdialog.cli.options import read_options
from tfdialog.cli.quiet import import_tensorflow
from tfdialog.cli.shared import (
    PATH,
    attribute_option,
    beam_engine,
    beam_option,
    check_output,
    decoding_option,
    force_option,
    warn,
)
from tfdialog.cli.terminal import printable
from tfdialog.data import ReadOptions, open_corpus, read_rows
from tfdialog.data.tables.table import as_json
from tfdialog.inference.answering import Request, answer_rows, write_answers
from tfdialog.inference.batches import Engine, in_process, streaming
from tfdialog.progress import track
from tfdialog.runs.folder import find_saved_model, reading_for


@click.command()
@click.argument("run", type=PATH)
@click.argument("source", metavar="[FILE|-]", default="-")
@click.option(
    "--out", metavar="FILE", type=PATH, help="A .csv, .tsv, .xlsx or .jsonl: input columns, then answers."
)
@force_option
@click.option(
    "--explain", is_flag=True, help="Intent: show which words were kept, and the opinion after each."
)
@click.option("--suggest", is_flag=True, help="Chat: give up to three approved replies, and write none.")
@attribute_option
@decoding_option
@beam_option
@read_options
def command(
    run: Path,
    source: str,
    out: Path | None,
    force: bool,
    explain: bool,
    suggest: bool,
    attributes: dict[str, str],
    options: dict[str, str],
    beam: str | None,
    reading: ReadOptions,
) -> None:
    """Answer every row of FILE, or of standard input, in order: one JSON object a row.

    RUN is a run, or any folder that tfdialog exported.

    For a chat model or a tagger, a row's context is its list of turns or the lines of its text. In a table
    with a dialog_id, it is the dialog up to and including that row. With --attribute or --option, a chat
    model also gives its scored candidates. One with approved replies gives the best of them, or a blank
    reply if it abstains. It writes freely only with --option.

    On standard input, plain lines and JSON Lines are answered as they arrive. In a sheet, an answer whose
    name is taken gets `predicted_` before it.
    """
    saved_model, reading = find_saved_model(run), reading_for(run, reading)
    if source != "-":
        open_corpus(source)  # a missing file need not wait for TensorFlow
    check_output(out, source, force)
    import_tensorflow()
    request = Request.checked(saved_model, attributes, options, explain, suggest)
    live = source == "-" and not out and beam is None
    rows = read_rows(
        source, reading, "texts" if request.description["kind"] == "intent" else "dialogs", live=live
    )
    engine: Engine = streaming if live else in_process
    on_terminal = sys.stdout.isatty()
    asked = rows if live or (on_terminal and not out) else track(rows, "rows")
    answered = answer_rows(request, asked, engine if beam is None else beam_engine(beam, out))
    if out:
        click.echo(f"Wrote {write_answers(out, rows, answered, force):,} rows to {out}.")
    else:
        for row in answered:
            answer = row["answer"]
            click.echo(highlighted(row["text"], answer) if explain and on_terminal else as_json(answer))
    warn(rows.notes)


def highlighted(text: str, explanation: Mapping[str, Any]) -> str:
    """The label, and the text with its kept words marked and its masked words dimmed."""
    pieces, done = [], 0
    for begin, end, keep in zip(explanation["begin"], explanation["end"], explanation["keep"], strict=True):
        word = click.style(printable(text[begin:end]), bold=bool(keep), reverse=bool(keep), dim=not keep)
        pieces += [printable(text[done:begin]), word]
        done = end
    label = click.style(printable(explanation["label"]), fg="cyan")
    return f"{label}\t{''.join(pieces)}{printable(text[done:])}"
