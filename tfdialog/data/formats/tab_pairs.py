"""Text without a header in which each line is a message, a tab and its answer."""

from collections.abc import Iterator, Sequence

from tfdialog.data.formats.plain import head_lines, numbered_lines, unquoted
from tfdialog.data.sources.files import File
from tfdialog.data.tables.table import Cells, ReadContext, Table
from tfdialog.errors import InputError

_ADVICE = "Add --no-header, and give columns by number, such as --column text=1 --column reply=2"


def read_tab_pairs(file: File, context: ReadContext) -> list[Table]:
    """No table if the lines are plain text, or if labelled texts are wanted."""
    rows = [line.strip().split("\t") for line in head_lines(file)]
    if sum(len(row) > 1 for row in rows) < 0.8 * len(rows):
        return []
    pairs = [row for row in rows if len(row) == 2]
    if context.shape != "texts" and len(pairs) >= 0.8 * len(rows):
        columns = list(zip(*pairs, strict=True))
        # Where no model says what it needs, a column of single words is likelier to hold labels.
        has_sentences = all(any(" " in cell or not cell.isascii() for cell in column) for column in columns)
        if not any(map(_holds_categories, columns)) and (context.shape or has_sentences):
            return [Table(file.name, ["text", "reply"], _pairs(file), file.split)]
    if context.shape == "dialogs":
        raise InputError(
            f"{file.name} has columns separated by tabs, but no header that names them. {_ADVICE}."
        )
    context.notes.count(
        "Files with tabs but no known header, read as one text a line (see --column and --no-header)",
        file.name,
    )
    return []


def _holds_categories(cells: Sequence[str]) -> bool:
    """Whether a column holds numbers, or a few short values such as labels or speakers."""
    repeats = len(set(cells)) <= len(cells) / 2 and all(len(cell.split()) <= 2 for cell in cells)
    return repeats or all(cell.strip().isdecimal() for cell in cells)


def _pairs(file: File) -> Iterator[tuple[int, Cells]]:
    for number, line in numbered_lines(file):
        text, _, reply = line.rstrip().partition("\t")
        if "\t" in reply.lstrip():
            raise InputError(
                f"{file.name}, line {number}: more than one tab, between a message and its answer."
            )
        if line.strip():
            yield number, {"text": unquoted(text.strip()), "reply": unquoted(reply.strip())}
