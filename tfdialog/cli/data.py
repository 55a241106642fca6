"""`tfdialog data`: what is read from a corpus."""

import click
import msgspec

from tfdialog.cli.options import read_options
from tfdialog.cli.terminal import printable
from tfdialog.data import Dialog, ReadOptions, SplitProfile, dialog_json, open_corpus, profile
from tfdialog.data.tables.table import as_json
from tfdialog.progress import say

_VALUES = 12
_TURNS = 4


@click.group("data")
def command() -> None:
    """Show what is read from a corpus."""


@command.command()
@click.argument("data")
@click.option("--json", "wants_json", is_flag=True, help="Print one JSON object.")
@read_options
def show(data: str, wants_json: bool, reading: ReadOptions) -> None:
    """Show the counts, labels and first rows of DATA: a file, a folder, a zip or a named set."""
    corpus = open_corpus(data, reading)
    found = profile(corpus.splits)
    first = next(iter(corpus.splits.values()))[: 5 if corpus.shape == "texts" else 2]
    entry = corpus.source.entry
    if wants_json:
        result = {"shape": corpus.shape, **msgspec.to_builtins(found), "notes": corpus.notes}
        click.echo(as_json({**result, "first": [dialog_json(dialog) for dialog in first]}))
        return
    lines = [f"{data}: {corpus.shape}" + (f" ({entry.credit}; {entry.terms})" if entry else ""), ""]
    width = max(map(len, found.splits))
    for name, part in found.splits.items():
        count = _several(part.dialogs, corpus.shape[:-1]) + (
            f", {part.turns:,} turns" if corpus.shape == "dialogs" else ""
        )
        lines.append(
            f"{name:<{width}}  {count}; words: median {part.words['median']:g}, longest {part.words['max']:g}"
        )
    lines += _labels(*next(iter(found.splits.items())))
    lines += ["", f"First {corpus.shape}:"]
    for dialog in first:
        lines += _turns(dialog) + ([""] if corpus.shape == "dialogs" else [])
    click.echo("\n".join(map(printable, lines)).rstrip())
    for note in (*corpus.notes, *found.warnings):
        say(printable(f"Note: {note}"))


def _several(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _labels(split: str, part: SplitProfile) -> list[str]:
    lines = []
    for name, counts in part.labels.items():
        unlabelled = f", {part.unlabelled[name]:,} unlabelled" if part.unlabelled[name] else ""
        lines += ["", f"{name} in {split}: {_several(len(counts), 'value')}{unlabelled}"]
        lines += [f"{count:>9,}  {value}" for value, count in list(counts.items())[:_VALUES]]
        if len(counts) > _VALUES:
            lines.append(f"{'':>9}  and {len(counts) - _VALUES:,} more")
    return lines


def _turns(dialog: Dialog) -> list[str]:
    lines = []
    for turn in dialog.turns[:_TURNS]:
        text = turn.text if len(turn.text) <= 80 else f"{turn.text[:77]}..."
        labels = ", ".join(f"{name}={value}" for name, value in turn.labels.items())
        lines.append(f"  {turn.speaker and f'{turn.speaker}: '}{text}{labels and f'  [{labels}]'}")
    if len(dialog.turns) > _TURNS:
        lines.append(f"  and {len(dialog.turns) - _TURNS:,} more")
    return lines
