"""The commands that write sheets of labels, or sheets for people to approve, label or judge."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from tfdialog.api.run import Run
from tfdialog.chat.comparison import CRITERIA, key_path, tally, write_comparison
from tfdialog.cli import options
from tfdialog.cli.options import PATH, check_output, force_option, read_options
from tfdialog.cli.printing import print_table, warn
from tfdialog.data.options import ReadOptions
from tfdialog.data.rows import read_rows
from tfdialog.data.sheets import write_output
from tfdialog.data.tables.table import as_json
from tfdialog.errors import InputError
from tfdialog.inference.batches import engine_for
from tfdialog.inference.predictor import cached_predictor
from tfdialog.intent.triage import ADDED, Case, collapse, forget_foreign_labels, random_sample, sheet
from tfdialog.reports.page import Table
from tfdialog.runs.folder import find_saved_model, reading_for
from tfdialog.runs.recipe import AnnotateStep
from tfdialog.tagger.annotator import annotate

_GROUPS_SHOWN = 5


@click.command()
@click.argument("run", type=PATH)
@click.option("--out", metavar="SHEET", type=PATH, help="A .csv, .tsv, .xlsx or .jsonl sheet to edit.")
@force_option
def replies_command(run: Path, out: Path | None, force: bool) -> None:
    """List the common replies in the training data of a chat model's RUN, with placeholders for their facts.

    Once edited, the sheet is published with `tfdialog export RUN --replies SHEET`.
    """
    rows = Run(run).replies(out, force=force)
    if out:
        click.echo(f"Wrote {len(rows):,} replies to {out}.")
    else:
        for row in rows:
            click.echo(as_json(row))


@click.command()
@click.argument("data")
@options.pairs_option("--tagger", "taggers", "NAME=RUN", "Add the attribute NAME, with this tagger's labels.")
@click.option("--out", required=True, metavar="FILE", type=PATH, help="A .jsonl, .csv, .tsv or .xlsx file.")
@force_option
@click.option("--merge-speakers", is_flag=True, help="First join a speaker's consecutive turns.")
@options.beam_option
@read_options
def annotate_command(
    data: str, taggers: dict[str, str], out: Path, force: bool, beam: str | None, **step: Any
) -> None:
    """Label every turn of DATA with taggers, so that it can train a steerable chat model.

    Each turn's `model_labelled` names the labels that a tagger gave it, with their confidence.

    A turn keeps the labels that it came with, so a partly labelled corpus is filled in. The output keeps the
    corpus's parts in `split`, and has a dialog on each line of JSON, or a turn in each row of a sheet.
    """
    if not taggers:
        raise InputError("Name at least one tagger: --tagger NAME=RUN.")
    check_output(out, data, force)
    count = annotate(AnnotateStep(taggers, data, **step), out, engine_for(beam, out), force)
    click.echo(f"Wrote {count:,} dialogs to {out}.")


@click.command()
@click.argument("run", type=PATH)
@click.argument("source", metavar="FILE")
@click.option("--out", metavar="FILE", type=PATH, help="A .csv, .tsv, .xlsx or .jsonl sheet to fill in.")
@force_option
@click.option("--limit", metavar="N", type=click.IntRange(min=1), help="Only the N most pressing rows.")
@click.option(
    "--sample",
    metavar="N",
    type=click.IntRange(min=1),
    help="N random rows instead, for export --validation.",
)
@read_options
def triage_command(
    run: Path,
    source: str,
    out: Path | None,
    force: bool,
    limit: int | None,
    sample: int | None,
    reading: ReadOptions,
) -> None:
    """List the rows of FILE that most need a person's label, by an intent model's RUN.

    Unlabelled rows are ranked by uncertainty, with unlike texts first, and labelled ones by how likely the
    label is wrong. Unfamiliar rows that resemble each other share a group, which may be a new intent.
    Duplicates are listed once, with a count. Once filled in, the sheet can be trained on.

    The sheet has your columns, a blank `label` if you had none, and these:

    \b
    suggestion  the model's label, or its list of labels
    priority    from 1 down to 0; for a labelled row, above 0.5 where the model disagrees
    reason      why the model abstains, or what is wrong with the row's label
    count       how many rows have this text and label, apart from case and spacing
    kept_words  the words that the model read
    group       the typical words of the unfamiliar rows that this one resembles
    scope       `in` if an unlabelled row likely belongs to a class, which its label would mend, else `out`

    A ranked sheet is no fair test of the model. With --sample, the rows are drawn at random, repeats and
    all, and the sheet holds none of the model's guesses, which would sway whoever labels it.
    """
    if limit and sample:
        raise InputError("Give --limit or --sample, not both.")
    saved_model, reading = find_saved_model(run), reading_for(run, reading)
    check_output(out, source, force)
    rows = read_rows(source, reading, "texts")
    cases, blank = (random_sample(rows, sample), 0) if sample else collapse(rows)
    if not cases:
        raise InputError(f"{source} holds no text to rank.")
    model = cached_predictor(str(saved_model.resolve()))
    if (kind := model.description["kind"]) != "intent":
        raise InputError(f"Triage needs an intent model, but {run} is a {kind} model.")
    from tfdialog.intent.triage import rank

    if not model.description.get("multi_label"):
        forget_foreign_labels(cases, model.description["labels"], rows.label_column in rows.columns)
    ranked = cases if sample else rank(cases, model)
    # The sheet gets a header, so columns that were only numbered are named after their roles.
    roles = {rows.text_column or "": "text", rows.label_column or "": "label"} if reading.no_header else {}
    # Columns of earlier verdicts are left out, since they would overrule the label that a person now gives.
    own = [name for name in rows.columns if name not in rows.verdict_columns]
    label_column = rows.label_column if rows.label_column in own else None
    columns, cells = sheet(ranked[:limit], own, label_column, roles, () if sample else ADDED)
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


@click.group()
def compare_command() -> None:
    """Let people judge two chat models blind: write a sheet, then tally the filled copies."""


@compare_command.command()
@click.argument("first", type=PATH)
@click.argument("second", type=PATH)
@click.argument("data")
@click.option("--out", required=True, metavar="FILE", type=PATH, help="A new .xlsx, .csv or .tsv file.")
@click.option(
    "--force", is_flag=True, help="Replace the sheet and its key. Old copies can then not be tallied."
)
@click.option(
    "--items", default=200, show_default=True, type=click.IntRange(min=1), help="Contexts to judge."
)
@click.option("--seed", default=0, show_default=True, help="Seed of the sample and of the sides.")
@read_options
def sheet_command(
    first: Path, second: Path, data: str, out: Path, force: bool, items: int, seed: int, reading: ReadOptions
) -> None:
    """Write the replies of the runs FIRST and SECOND to contexts from DATA, shuffled as A and B.

    The contexts come from the test part. Each run is A in half of the rows, and only the key file beside the
    sheet says in which. Each judge fills a copy's columns `relevance` and `diversity` with A, B or tie.
    """
    check_output(out, data, force)
    count = write_comparison((first, second), data, reading, out, items, seed, force)
    click.echo(
        f"Wrote {count} items to {out}. Give each judge a copy, to fill in with A, B or tie:\n"
        "  relevance: which reply fits the context better?\n"
        "  diversity: which reply is more interesting, and less generic?\n"
        f"Keep {key_path(out)} from the judges: `tfdialog compare tally` needs it."
    )


@compare_command.command()
@click.argument("key", type=PATH)
@click.argument("sheets", metavar="SHEET...", nargs=-1, required=True, type=PATH)
@options.json_option
@options.encoding_option
@options.separator_option
def tally_command(key: Path, sheets: tuple[Path, ...], wants_json: bool, **reading: Any) -> None:
    """Count the first run's wins, losses and ties in the judges' filled sheets.

    KEY is the .key.json file beside the blank sheet. Rows may be sorted, and blank cells are counted apart.
    `p_value` is a two-sided sign test over the items, each of which goes to the run that more judges
    preferred.
    """
    result = tally(key, sheets, ReadOptions(**reading))
    if wants_json:
        click.echo(as_json(result))
        return
    click.echo(f"{result['first']} against {result['second']}; judges: {result['judges']}")
    columns = list(result[CRITERIA[0]])
    print_table(Table(["criterion", *columns], [[name, *result[name].values()] for name in CRITERIA]))
