"""The usual ways of keeping a table, or dialogs, in JSON."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from tfdialog.data.formats.grid import MAX_COLUMNS
from tfdialog.data.formats.json_text import json_lines
from tfdialog.data.notes import format_names
from tfdialog.data.sources.files import File
from tfdialog.data.sources.split_names import SPLIT_NAMES
from tfdialog.data.tables.columns import header_score, turns_column
from tfdialog.data.tables.table import Cells, ReadContext, Table
from tfdialog.errors import InputError

_WRAPPERS = {"data", "dialogs", "dialogues", "rows", "records", "examples", "items"}


def read_json_lines(file: File) -> list[Table]:
    return [items_table(file.name, partial(json_lines, file), file.split, "line")]


def read_json_document(document: Any, file: File, context: ReadContext) -> list[Table]:
    parts = {file.split: document} if isinstance(document, list) else _rows_by_split(document, file, context)
    return tables_by_split(parts, file)


def tables_by_split(parts: dict[str, list[Any]], file: File) -> list[Table]:
    """A table for the items of each split. The split "" leaves the choice open."""
    return [
        items_table(
            file.name if len(parts) == 1 else f"{file.name}, {split}", partial(enumerate, items, 1), split
        )
        for split, items in parts.items()
    ]


def items_table(
    name: str, items: Callable[[], Iterable[tuple[int, Any]]], split: str, unit: str = "item"
) -> Table:
    """Goes through the numbered items twice, since any of them may bring a new column."""
    columns: Cells = {}
    for _, item in items():
        columns.update(cells_of(item))
        if len(columns) > MAX_COLUMNS:
            raise InputError(f"{name} is over the limit of {MAX_COLUMNS:,} columns.")
    return Table(name, list(columns), ((number, cells_of(item)) for number, item in items()), split, unit)


def cells_of(item: Any) -> Cells:
    """An object is a row, a list is a dialog's turns, and any other value is a text."""
    if isinstance(item, dict):  # a blank key is what becomes of a spreadsheet's unnamed column
        return {name or "column 1": cell for name, cell in item.items()} if "" in item else item
    return {"turns" if isinstance(item, list) else "text": item}


def _rows_by_split(document: Any, file: File, context: ReadContext) -> dict[str, list[Any]]:
    if not isinstance(document, dict):
        raise InputError(f"{file.name} holds a single value, where a list or an object is expected.")
    lists = {name: value for name, value in document.items() if isinstance(value, list)}
    if not (lists and lists.keys() <= SPLIT_NAMES.keys()):
        return {file.split: _rows(document, lists, file, context)}
    parts: dict[str, list[Any]] = {}
    for name, items in lists.items():
        parts.setdefault(SPLIT_NAMES[name], []).extend(items)
    return parts


def _rows(document: Cells, lists: dict[str, list[Any]], file: File, context: ReadContext) -> list[Any]:
    """The rows of an object, of which `lists` are the members that are lists."""
    options = context.options
    firsts = {name: items[0] for name, items in lists.items() if items and isinstance(items[0], dict)}
    if len(lists) == 1:
        ((name, items),) = lists.items()
        if name in _WRAPPERS or turns_column(firsts.get(name, {}), file.name, options):
            return items
    if rows := _rows_of_columns(document, file, context):
        return rows
    texts = [name for name, value in document.items() if isinstance(value, str)]
    if turns_column(document, file.name, options) or header_score(texts, options):
        return [document]
    if context.shape == "texts" and len(lists) == len(document) and all(map(_is_flat, lists.values())):
        return [{"text": text, "label": name} for name, items in lists.items() for text in items]
    if len({isinstance(value, list | dict) for value in document.values() if value is not None}) < 2:
        return [{"id": name, **cells_of(item)} for name, item in document.items()]
    # Single values beside lists or objects describe the file, and are not rows.
    with_text = [name for name, first in firsts.items() if header_score(list(first), options)]
    if len(with_text) == 1:
        return lists[with_text[0]]
    raise InputError(
        f"{file.name} is an object with the keys {format_names(list(document))}, which is no known format. "
        'Convert it to a list of rows, such as [{"text": "Hello", "label": "greet"}] '
        'or [{"turns": ["Hello", "Hi"]}].'
    )


def _is_flat(values: Iterable[Any]) -> bool:
    return not any(isinstance(value, list | dict) for value in values)


def _rows_of_columns(document: Cells, file: File, context: ReadContext) -> list[Cells]:
    """The rows of an object that holds columns: lists, or objects keyed by row as pandas writes them."""
    columns = {
        name: dict(enumerate(cells)) if isinstance(cells, list) else cells for name, cells in document.items()
    }
    if not all(isinstance(cells, dict) and _is_flat(cells.values()) for cells in columns.values()):
        return []
    # One known name can be that of a class, as in {"question": [...], "greeting": [...]}.
    known = header_score(list(columns), context.options)
    if not (known > 1 or (known and ("text" in columns or "text" in context.options.roles()))):
        return []
    first = next(iter(columns.values()))
    if any(cells.keys() != first.keys() for cells in columns.values()):
        raise InputError(f"{file.name}: the columns {format_names(list(columns))} are not of one length.")
    return [{name: cells[row] for name, cells in columns.items()} for row in first]
