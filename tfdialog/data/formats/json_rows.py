"""The usual ways of keeping a table, or dialogs, in JSON and JSON Lines."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

import msgspec

from tfdialog.data.files import HEAD_SIZE, File
from tfdialog.data.formats.delimited import MAX_COLUMNS
from tfdialog.data.tables.columns import has_text, header_score, turns_column
from tfdialog.data.tables.splits import SPLIT_NAMES
from tfdialog.data.tables.table import Cells, ReadContext, Table, format_names, is_flat, parse_json
from tfdialog.errors import InputError

T = TypeVar("T")

_WRAPPERS = {"data", "dialogs", "dialogues", "rows", "records", "examples", "items"}
_NOT_TEXT = re.compile(r'null|true|false|[\s,.:"{}\[\]+-]+')
_ROW_ON_EACH_LINE = re.compile(r"\s*[{\[][^\r\n]*[}\]][ \t]*[\r\n]\s*[{\[]")


def require_text(file: File) -> None:
    """Refuses a long file that begins with nothing but punctuation or numbers, without parsing all of it."""
    if len(file.head) > HEAD_SIZE / 2:
        content = _NOT_TEXT.sub("", file.head)
        if len(content) < 100 or content.isdecimal():
            raise InputError(f"{file.name} has no texts in its first {len(file.head):,} characters.")


def json_lines(file: File) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            yield number, parse_json(line.rstrip(), file.name, number)


def convert(value: Any, form: type[T], file: File, format_name: str) -> T:
    """Parsed JSON as the type `form`, or an error that says where it departs from it."""
    try:
        return msgspec.convert(value, form)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{file.name} is not in the form of {format_name}: {error}.") from None


def read_json_lines(file: File, context: ReadContext) -> list[Table]:
    one_line = len(file.head.strip().splitlines()) == 1 and not file.head.lstrip().startswith("[")
    if _ROW_ON_EACH_LINE.match(file.head) or (file.suffix in (".jsonl", ".ndjson") and one_line):
        return [items_table(file.name, partial(json_lines, file), file.split, "line")]
    return []


def read_json_document(document: Any, file: File, context: ReadContext) -> list[Table]:
    if isinstance(document, list):
        return tables_by_split({file.split: document}, file)
    if not isinstance(document, dict):
        raise InputError(f"{file.name} holds a single value, where a list or an object is expected.")
    lists = {name: value for name, value in document.items() if isinstance(value, list)}
    if not (lists and lists.keys() <= SPLIT_NAMES.keys()):
        return tables_by_split({file.split: _rows(document, lists, file, context)}, file)
    parts: dict[str, list[Any]] = {}
    for name, items in lists.items():
        parts.setdefault(SPLIT_NAMES[name], []).extend(items)
    return tables_by_split(parts, file)


def tables_by_split(parts: dict[str, list[Any]], file: File) -> list[Table]:
    """A table for the items of each split. The split "" leaves the choice open."""
    names = {split: file.name if len(parts) == 1 else f"{file.name}, {split}" for split in parts}
    return [items_table(names[split], partial(enumerate, items, 1), split) for split, items in parts.items()]


def items_table(name: str, items: Callable[[], Iterable[Any]], split: str, unit: str = "item") -> Table:
    """A table of numbered items. It goes through them twice, since any of them may bring a new column."""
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
    if turns_column(document, file.name, options) or has_text(document, options):
        return [document]
    if context.shape == "texts" and len(lists) == len(document) and all(map(is_flat, lists.values())):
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


def _rows_of_columns(document: Cells, file: File, context: ReadContext) -> list[Cells]:
    """The rows of an object that holds columns: lists, or objects keyed by row as pandas writes them."""
    columns = {name: dict(enumerate(x)) if isinstance(x, list) else x for name, x in document.items()}
    if not all(isinstance(cells, dict) and is_flat(cells.values()) for cells in columns.values()):
        return []
    # One known name can be that of a class, as in {"question": [...], "greeting": [...]}.
    known = header_score(list(columns), context.options)
    if not (known > 1 or (known and ("text" in columns or "text" in context.options.roles()))):
        return []
    first = next(iter(columns.values()))
    if any(cells.keys() != first.keys() for cells in columns.values()):
        raise InputError(f"{file.name}: the columns {format_names(list(columns))} are not of one length.")
    return [{name: cells[row] for name, cells in columns.items()} for row in first]
