"""`tfdialog data`: what is read from a corpus."""

import click
import msgspec

from tfdialog.cli.options import json_option, read_options
from tfdialog.cli.printing import printable
from tfdialog.data.corpus import open_corpus
from tfdialog.data.options import ReadOptions
from tfdialog.data.profiling import SplitProfile, profile
from tfdialog.data.records import Dialog, dialog_json, label_cell
from tfdialog.data.tables.table import as_json
from tfdialog.kinds import KINDS, part_of
from tfdialog.progress import say

_VALUES_SHOWN = 12
_TURNS_SHOWN = 4
_OTHER_KIND = {
    "texts": "A chat model needs dialogs: --kind chat shows what it would read.",
    "dialogs": "An intent model needs labelled texts: --kind intent shows what it would read.",
}


@click.group()
def data_command() -> None:
    """Show what is read from a corpus."""


@data_command.command()
@click.argument("data")
@click.option("--kind", type=click.Choice(list(KINDS)), help="Read it as `train KIND` would.")
@json_option
@read_options
def show(data: str, kind: str | None, wants_json: bool, reading: ReadOptions) -> None:
    """Show the counts, labels and first rows of DATA: a file, a folder, a zip or a named set.

    Notes count the rows that were left out, and warn of duplicates, conflicting labels, small classes and
    overlap between the parts.
    """
    corpus = open_corpus(data, reading, part_of(kind, "settings").shape if kind else None)
    found = profile(corpus.splits)
    first = next(iter(corpus.splits.values()))[: 5 if corpus.shape == "texts" else 2]
    if wants_json:
        result = {"shape": corpus.shape, **msgspec.to_builtins(found), "notes": corpus.notes}
        click.echo(as_json({**result, "first": [dialog_json(dialog) for dialog in first]}))
        return
    lines = [f"{data}: {corpus.shape}", ""]
    if entry := corpus.source.entry:
        lines = [f"{data}: {corpus.shape} ({entry.credit}; {entry.terms})", entry.about, ""]
    width = max(map(len, found.splits))
    for name, part in found.splits.items():
        turns = f", {part.turns:,} turns" if corpus.shape == "dialogs" else ""
        words = f"words: median {part.words['median']:g}, longest {part.words['max']:g}"
        lines.append(f"{name:<{width}}  {_count_of(part.dialogs, corpus.shape[:-1])}{turns}; {words}")
    lines += _label_lines(*next(iter(found.splits.items())))
    lines += ["", f"First {corpus.shape}:"]
    for dialog in first:
        lines += _turn_lines(dialog) + ([""] if corpus.shape == "dialogs" else [])
    click.echo("\n".join(map(printable, lines)).rstrip())
    for note in (*corpus.notes, *found.warnings):
        say(printable(f"Note: {note}"))
    if not kind:
        say(f"This is the data read as {corpus.shape}. {_OTHER_KIND[corpus.shape]}")


def _count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _label_lines(split: str, part: SplitProfile) -> list[str]:
    lines = []
    for name, counts in part.labels.items():
        unlabelled = f", {part.unlabelled[name]:,} unlabelled" if part.unlabelled[name] else ""
        lines += ["", f"{name} in {split}: {_count_of(len(counts), 'value')}{unlabelled}"]
        if part.several_labels or part.no_label:
            lines[-1] += (
                f"; several labels a text: {part.several_labels:,} have more than one, {part.no_label:,} none"
            )
        lines += [f"{count:>9,}  {value}" for value, count in list(counts.items())[:_VALUES_SHOWN]]
        if len(counts) > _VALUES_SHOWN:
            lines.append(f"{'':>9}  and {len(counts) - _VALUES_SHOWN:,} more")
    return lines


def _turn_lines(dialog: Dialog) -> list[str]:
    lines = []
    for turn in dialog.turns[:_TURNS_SHOWN]:
        text = " ".join(turn.text.split())
        text = text if len(text) <= 80 else f"{text[:77]}..."
        labels = ", ".join(f"{name}={label_cell(value)}" for name, value in turn.labels.items())
        lines.append(f"  {turn.speaker and f'{turn.speaker}: '}{text}{labels and f'  [{labels}]'}")
    if len(dialog.turns) > _TURNS_SHOWN:
        lines.append(f"  and {len(dialog.turns) - _TURNS_SHOWN:,} more")
    return lines
