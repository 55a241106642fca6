"""`tfdialog annotate`"""

from pathlib import Path

import click

from tfdialog.cli.options import read_options
from tfdialog.cli.shared import PATH, beam_engine, beam_option, check_output, force_option, pairs_option
from tfdialog.data import ReadOptions
from tfdialog.errors import InputError
from tfdialog.inference.batches import in_process
from tfdialog.runs.recipe import AnnotateStep
from tfdialog.tagger.annotator import annotate


@click.command()
@click.argument("data")
@pairs_option("--tagger", "taggers", "NAME=RUN", "Add the attribute NAME, with this tagger's labels.")
@click.option("--out", required=True, metavar="FILE", type=PATH, help="A .jsonl, .csv, .tsv or .xlsx file.")
@force_option
@click.option("--merge-speakers", is_flag=True, help="First join a speaker's consecutive turns.")
@beam_option
@read_options
def command(
    data: str,
    taggers: dict[str, str],
    out: Path,
    force: bool,
    merge_speakers: bool,
    beam: str | None,
    reading: ReadOptions,
) -> None:
    """Label every turn of DATA with taggers, so that it can train a steerable chat model.

    Each turn's `model_labelled` names the labels that a tagger gave it, with their confidence.

    A turn keeps the labels that it came with, so a partly labelled corpus is filled in. The output keeps the
    corpus's parts in `split`, and has a dialog on each line of JSON, or a turn in each row of a sheet.
    """
    if not taggers:
        raise InputError("Name at least one tagger: --tagger NAME=RUN.")
    check_output(out, data, force)
    step = AnnotateStep(taggers, data, reading, merge_speakers=merge_speakers)
    count = annotate(step, out, in_process if beam is None else beam_engine(beam, out), force)
    click.echo(f"Wrote {count:,} dialogs to {out}.")
