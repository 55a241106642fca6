"""`tfdialog triage`"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from tfdialog.cli.options import read_options
from tfdialog.cli.quiet import import_tensorflow
from tfdialog.cli.shared import PATH, check_output, force_option, warn
from tfdialog.data import ReadOptions, read_rows
from tfdialog.data.sheets.edits import write_output
from tfdialog.data.tables.table import as_json
from tfdialog.errors import InputError
from tfdialog.intent.triage import Case, collapse, sheet
from tfdialog.runs.folder import find_saved_model, reading_for

_GROUPS_SHOWN = 5


@click.command()
@click.argument("run", type=PATH)
@click.argument("source", metavar="FILE")
@click.option("--out", metavar="FILE", type=PATH, help="A .csv, .tsv, .xlsx or .jsonl sheet to fill in.")
@force_option
@click.option("--limit", metavar="N", type=click.IntRange(min=1), help="Only the N most pressing rows.")
@read_options
def command(
    run: Path, source: str, out: Path | None, force: bool, limit: int | None, reading: ReadOptions
) -> None:
    """List the rows of FILE that most need a person's label, by an intent model's RUN.

    Unlabelled rows are ranked by uncertainty, with unlike texts first, and labelled ones by how likely the
    label is wrong. Unfamiliar rows that resemble each other share a group, which may be a new intent.
    Duplicates are listed once, with a count. Once filled in, the sheet can be trained on.

    The sheet has your columns, a blank `label` if you had none, and these:

    \b
    suggestion  the model's label
    priority    from 1 down to 0; for a labelled row, above 0.5 where the model disagrees
    reason      why the model abstains, or what is wrong with the row's label
    count       how many rows have this text and label, apart from case and spacing
    kept_words  the words that the model read
    group       the typical words of the unfamiliar rows that this one resembles
    """
    saved_model, reading = find_saved_model(run), reading_for(run, reading)
    check_output(out, source, force)
    rows = read_rows(source, reading, "texts")
    cases, blank = collapse(rows)
    if not cases:
        raise InputError(f"{source} holds no text to rank.")
    import_tensorflow()
    from tfdialog.inference.predictor import Predictor
    from tfdialog.intent.backlog import rank

    model = Predictor(saved_model)
    if (kind := model.description["kind"]) != "intent":
        raise InputError(f"Triage needs an intent model, but {run} is a {kind} model.")
    ranked = rank(cases, model)
    # The sheet has a header, under which columns that were only numbered must be found again.
    roles = {rows.text_column or "": "text", rows.label_column or "": "label"} if reading.no_header else {}
    # An earlier verdict would overrule the label that a person now gives.
    own = [name for name in rows.columns if name not in rows.verdict_columns]
    columns, cells = sheet(
        ranked[:limit], own, rows.label_column if rows.label_column in own else None, roles
    )
    if out:
        click.echo(f"Wrote {write_output(out, columns, cells, force):,} rows to {out}.")
    else:
        for row in cells:
            click.echo(as_json({name: row[name] for name in columns if name in row}))
    _show_groups(ranked, limit)
    warn([*rows.notes, *([f"Left out {blank:,} rows that have no text."] if blank else [])])


def _show_groups(ranked: Sequence[Case], limit: int | None) -> None:
    sizes, listed = (Counter(case.group for case in part if case.group) for part in (ranked, ranked[:limit]))
    if sizes:
        click.echo("The largest groups of unfamiliar rows:", err=True)
    for name, size in sizes.most_common(_GROUPS_SHOWN):
        cut = f" ({listed[name]:,} within --limit)" if listed[name] < size else ""
        click.echo(f"{size:>7,}  {name}{cut}", err=True)
