"""`tfdialog triage`"""

from pathlib import Path

import click

from tfdialog.cli.options import read_options
from tfdialog.cli.quiet import import_tensorflow
from tfdialog.cli.shared import PATH, check_output, warn
from tfdialog.data import ReadOptions, read_rows, write_sheet
from tfdialog.data.tables.table import as_json
from tfdialog.errors import InputError
from tfdialog.inference.triage import collapse, rank, sheet
from tfdialog.runs.folder import find_saved_model, reading_for


@click.command()
@click.argument("run", type=PATH)
@click.argument("source", metavar="FILE")
@click.option("--out", metavar="FILE", type=PATH, help="A .csv, .tsv, .xlsx or .jsonl sheet to fill in.")
@click.option("--limit", metavar="N", type=click.IntRange(min=1), help="Only the N most pressing rows.")
@read_options
def command(run: Path, source: str, out: Path | None, limit: int | None, reading: ReadOptions) -> None:
    """List the rows of FILE that most need a person's label, by an intent model's RUN.

    Unlabelled rows are ranked by uncertainty, and labelled ones by how likely the label is wrong.
    Duplicates are listed once, with a count. Once filled in, the sheet can be trained on.
    """
    saved_model, reading = find_saved_model(run), reading_for(run, reading)
    if out:
        check_output(out, source)
    rows = read_rows(source, reading, "texts")
    cases, blank = collapse(rows)
    if not cases:
        raise InputError(f"{source} holds no text to rank.")
    import_tensorflow()
    from tfdialog.inference.predictor import Predictor

    model = Predictor(saved_model)
    if (kind := model.description["kind"]) != "intent":
        raise InputError(f"Triage needs an intent model, but {run} is a {kind} model.")
    ranked = rank(cases, model.predict)[:limit]
    # The sheet has a header, under which columns that were only numbered must be found again.
    roles = {rows.text_column or "": "text", rows.label_column or "": "label"} if reading.no_header else {}
    columns, cells = sheet(ranked, rows.columns, rows.label_column, roles)
    if out:
        click.echo(f"Wrote {write_sheet(out, columns, cells):,} rows to {out}.")
    else:
        for row in cells:
            click.echo(as_json(row))
    warn([*rows.notes, *([f"Left out {blank:,} rows that have no text."] if blank else [])])
