"""A folder with a file of texts for each label, such as `refund.txt` and `hours.txt`."""

import re
from collections.abc import Callable, Iterator

from tfdialog.data.sources.files import File
from tfdialog.data.sources.split_names import split_named
from tfdialog.data.tables.columns import Columns
from tfdialog.data.tables.table import ReadContext, Table

Reader = Callable[[File, ReadContext], list[Table]]


def read_label_folder(files: list[File], context: ReadContext, read: Reader) -> Iterator[Table] | None:
    """The tables that `read` gives, labelled by their files' names. None for any other kind of folder."""
    if context.row_by_row or context.shape == "dialogs" or "label" in context.options.roles():
        return None
    folders = {tuple(part for part in file.path.parent.parts if not split_named(part)) for file in files}
    # `part1.txt` and `part2.txt` are pieces of one whole, as are `en_train.txt` and `en_test.txt`.
    names = {re.sub(r"[\d\W_]+|train|test|dev|valid", "", file.stem.lower()) for file in files}
    if len(folders) != 1 or len(names) < 2 or any(split_named(file.stem) for file in files):
        return None
    trial = ReadContext(context.options, "texts")
    for table in (table for file in files for table in read(file, trial)):
        if len(table.columns) != 1 or not Columns(table.columns, context.options, table.name).find("text"):
            return None
    context.notes.add("Each file's name is taken as the label of its texts.")
    as_texts = ReadContext(context.options, "texts", notes=context.notes, used_flags=context.used_flags)
    return (_labelled(table, file) for file in files for table in read(file, as_texts))


def _labelled(table: Table, file: File) -> Table:
    rows = ((number, {**cells, "label": file.stem}) for number, cells in table.rows)
    return Table(table.name, [*table.columns, "label"], rows, file.strict_split, table.unit)
